"""The small objects that say who owns a scratch folder or an output, and how far publishing has got."""

import os
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from kubereduce_api.model import Model
from kubereduce_api.reasons import Reason
from kubereduce_api.redaction import redact
from kubereduce_api.tasks import Job
from kubereduce_worker.attempt.attempt import Attempt
from kubereduce_worker.attempt.scratch import TMP
from kubereduce_worker.errors import TaskError
from kubereduce_worker.storage import Store, join, local_path

CLAIM = f"{TMP}/_claim"
# In the job's scratch folder:
OWNER = "_owner"
JOURNAL = "_publishing"
PUBLISHED = "_published"


class Owner(Model):
    uid: str
    name: str
    namespace: str | None = None
    """None for a job on somebody's own machine."""
    new_folders: list[str] = []  # noqa: RUF012
    """The local folders that were made for the job, deepest first."""

    @classmethod
    def of(cls, job: Job) -> "Owner":
        return cls(uid=job.uid, name=job.name, namespace=job.namespace)

    def __str__(self) -> str:
        who = f"job {self.namespace}/{self.name}" if self.namespace else f"local job {self.name}"
        return f"{who} (uid {self.uid})"


def read_owner(url: str, store: Store) -> Owner | None:
    with suppress(FileNotFoundError):
        try:
            return Owner.model_validate_json(store.read(url))
        except ValidationError:
            return Owner(uid="unknown", name="unknown")
    return None


def mark_scratch(attempt: Attempt) -> None:
    """The job's first write. It lasts until clean-up, so its absence tells a stale attempt that the job is over."""
    url = join(attempt.destination.root, OWNER)
    owner = Owner.of(attempt.job)
    owner.new_folders = _missing_folders(url)
    attempt.store.create(url, owner.model_dump_json().encode())


def check_writable(attempt: Attempt) -> None:
    """With scratch elsewhere, nothing else would write to the output until all the work was done."""
    url = join(attempt.job.spec.output.path, f"{TMP}/_probe-{attempt.job.uid}")
    new_folders = _missing_folders(url)
    attempt.store.write(url, b"")
    attempt.store.delete([url])
    remove_if_empty(*new_folders)


def remove_if_empty(*folders: str) -> None:
    for path in filter(None, map(local_path, folders)):
        with suppress(OSError):
            os.rmdir(path)


def _missing_folders(url: str) -> list[str]:
    path = local_path(url)
    return [str(folder) for folder in Path(os.path.abspath(path)).parents if not os.path.exists(folder)] if path else []


class Claim:
    """One job at a time may change an output: the one whose uid is in OUTPUT/_tmp/_claim."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._store = attempt.store
        self._output = attempt.job.spec.output.path
        self._url = join(self._output, CLAIM)

    @property
    def is_ours(self) -> bool:
        holder = read_owner(self._url, self._store)
        return holder is not None and holder.uid == self._attempt.job.uid

    def refuse_if_foreign(self) -> None:
        holder = read_owner(self._url, self._store)
        if holder and holder.uid != self._attempt.job.uid:
            raise TaskError(
                Reason.OUTPUT_EXISTS,
                f"{self._output} is being written by {holder}. Choose another output.path, "
                f"or, if that job is gone, run: kubereduce clean {redact(self._output)}",
            )

    def take(self) -> None:
        while not self.is_ours:
            self.refuse_if_foreign()
            self.check_lease()
            self._store.create(self._url, Owner.of(self._attempt.job).model_dump_json().encode())

    def check(self) -> None:
        """Comes just before every change. The lease is checked last, as reading the claim may take any time."""
        if not self.is_ours:
            raise TaskError(Reason.WORKER_LOST, f"this attempt no longer holds the claim on {self._output}")
        self.check_lease()

    def check_lease(self) -> None:
        if not self._attempt.pulse.holds_lease:
            raise TaskError(Reason.WORKER_LOST, "this worker's lease has lapsed, so it leaves the output to another")

    def release(self) -> None:
        if self.is_ours:
            self.check_lease()
            self._store.delete([self._url])

    def withdraw(self) -> None:
        """For a job that will never publish again. No lease is needed, since no attempt of it can want the claim."""
        if self.is_ours:
            self._store.delete([self._url])
