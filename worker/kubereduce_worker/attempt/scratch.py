"""The layout of a job's scratch folder. Every object is named after the attempt that wrote it, and never changes."""

from kubereduce_api.tasks import AttemptRef, Job

TMP = "_tmp"


def scratch_root(job: Job) -> str:
    """The only folder that is ever deleted recursively."""
    parent = job.spec.storage.scratch or f"{job.spec.output.path.rstrip('/')}/{TMP}"
    return f"{parent.rstrip('/')}/{job.uid}"


class Scratch:
    """URLs of the objects under one root."""

    def __init__(self, root: str) -> None:
        self.root = root

    def data(self, ref: AttemptRef) -> str:
        """What the attempt leaves for the next stage: a plan, a sample, a shuffle object, pairs or a part."""
        return f"{self.root}/{ref.stage}/{ref}"

    def extra(self, ref: AttemptRef, name: str) -> str:
        """A further object of the attempt: frozen code, a schema, `_side/NAME` or `_skipped/TASK.jsonl`."""
        return f"{self.extras}/{ref}/{name}"

    @property
    def extras(self) -> str:
        return f"{self.root}/extras"
