"""The chart, installed once for all tests."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.cluster.commands import get, helm, kubectl
from tests.support.tools import ROOT
from tests.support.waiting import wait_until

CHART = ROOT / "charts/kubereduce"
IMAGE_SOURCES = ["Dockerfile", "constraints.txt", "pyproject.toml", "api", "client", "operator", "worker"]
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}


def fingerprint(*paths: Path) -> str:
    files = sorted(file for path in paths for file in [path, *path.rglob("*")] if file.is_file())
    digest = hashlib.sha256()
    for file in files:
        if "__pycache__" not in file.parts:
            digest.update(file.name.encode() + file.read_bytes())
    return f"src-{digest.hexdigest()[:12]}"


def current_image() -> str:
    """The name of an image of the checkout as it is now."""
    return f"localhost/kubereduce:{fingerprint(*(ROOT / source for source in IMAGE_SOURCES))}"


class Release:
    name = "kubereduce"
    namespace = "kubereduce"
    service_account = "job-runner"
    """An account that jobs may use, besides `default`."""

    def values(self) -> dict:
        """What the release was installed with. Empty unless it is in good order."""
        status = json.loads(helm("status", self.name, "-n", self.namespace, "-o", "json", check=False) or "{}")
        return status["config"] if status.get("info", {}).get("status") == "deployed" else {}

    @property
    def image(self) -> str | None:
        image = self.values().get("image")
        return image and f"{image['repository']}:{image['tag']}"

    def install(self, image: str) -> None:
        """Does nothing if this image and chart are installed already."""
        repository, _, tag = image.rpartition(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "allowedServiceAccounts": ["default", self.service_account],
            "podAnnotations": {"chart": fingerprint(CHART)},
        }
        if values != self.values():
            metadata = {"name": self.namespace, "labels": RESTRICTED}
            kubectl("apply", "-f", "-", stdin={"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
            self.upgrade(values)

    def upgrade(self, values: dict) -> None:
        """Replaces all values, and returns once the old replicas are gone."""
        flags = ["--install", "--reset-values", "--history-max=2", "--wait", "--timeout=2m", "--values=-"]
        helm("upgrade", self.name, CHART, "-n", self.namespace, *flags, stdin=values)
        wait_until(lambda: len(self.pods()) == values.get("replicaCount", 1), "the old replicas to go")

    @contextmanager
    def changed(self, **values: object) -> Iterator[None]:
        """Upgrades with these top-level values for the length of a `with` block."""
        before = self.values()
        try:
            self.upgrade(before | values)
            yield
        finally:
            self.upgrade(before)

    def pods(self) -> list[dict]:
        return get("pods", "-n", self.namespace, "-l", "app.kubernetes.io/component=operator")["items"]

    def leader(self) -> str:
        """The name of the pod that holds the Lease."""
        return get("lease", self.name, "-n", self.namespace)["spec"].get("holderIdentity", "")

    def logs(self, lines: int = 60) -> str:
        selector = "app.kubernetes.io/component=operator"
        return kubectl("logs", "-n", self.namespace, "-l", selector, "--prefix", f"--tail={lines}", check=False)
