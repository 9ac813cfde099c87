import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kubereduce_api import names
from kubereduce_api.status import JobStatus
from tests.support.cluster.commands import run
from tests.support.waiting import wait_until

if TYPE_CHECKING:
    from tests.support.cluster.namespace import Namespace


class Job:
    """A MapReduceJob on the cluster."""

    def __init__(self, namespace: "Namespace", manifest: dict) -> None:
        self.namespace = namespace
        self.manifest = manifest
        self.name = manifest["metadata"]["name"]
        self.output = manifest["spec"]["output"]["path"].rstrip("/")

    def get(self) -> dict:
        return self.namespace.get("mrj", self.name)

    def status(self) -> JobStatus:
        return JobStatus.model_validate(self.get().get("status", {}))

    def wait_for(self, condition: Callable[[JobStatus], object], what: str, timeout: float = 120) -> JobStatus:
        """Fails at once if the job ends without meeting the condition."""

        def reached() -> JobStatus | None:
            status = self.status()
            if condition(status):
                return status
            assert not status.finished, f"waited for {what}, but {self.name} {status.phase}: {status.message}"
            return None

        return wait_until(reached, f"{what} ({self.name})", timeout)

    def wait(self, phase: str = "Succeeded", timeout: float = 120) -> JobStatus:
        return self.wait_for(lambda status: status.phase == phase, f"the phase {phase}", timeout)

    def pods(self, role: str | None = None) -> list[dict]:
        selector = f"{names.JOB_LABEL}={self.name}" + (f",{names.ROLE_LABEL}={role}" if role else "")
        return self.namespace.get("pods", "-l", selector)["items"]

    def patch(self, **spec: object) -> None:
        self.namespace.kubectl("patch", "mrj", self.name, "--type=merge", "-p", json.dumps({"spec": spec}))

    def delete(self) -> None:
        self.namespace.kubectl("delete", "mrj", self.name)

    def files(self) -> dict[str, bytes]:
        """Everything in the output folder, by its name there."""
        fs = self.namespace.bucket.store.fs
        folder = f"{self.output.removeprefix('s3://')}/"
        return {path.removeprefix(folder): fs.cat_file(path) for path in sorted(fs.find(folder))}

    def parts(self) -> dict[str, bytes]:
        return _parts(self.files())

    def run_locally(self, *flags: str) -> dict[str, bytes]:
        """Runs the same manifest on the same input with `kubereduce run`, and returns what `files` would."""
        with tempfile.TemporaryDirectory() as folder:
            manifest, output = Path(folder, "job.json"), Path(folder, "out")
            manifest.write_text(json.dumps(self.manifest))
            env = os.environ | self.namespace.bucket.store.env
            run(sys.executable, "-m", "kubereduce", "run", manifest, "-o", output, *flags, env=env)
            return {str(p.relative_to(output)): p.read_bytes() for p in sorted(output.rglob("*")) if p.is_file()}

    def assert_same_as_local(self, *flags: str) -> None:
        """Compares names, parts and counters. `flags`, such as --set params.pause=0, go to `kubereduce run`."""
        here, there = self.run_locally(*flags), self.files()
        assert there.keys() == here.keys()
        assert _parts(there) == _parts(here)
        assert json.loads(there["_SUCCESS"])["counters"] == json.loads(here["_SUCCESS"])["counters"]


def _parts(files: dict[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in files.items() if name.startswith("part-")}
