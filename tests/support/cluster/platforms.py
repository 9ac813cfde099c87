"""All that differs between kinds of cluster. Each has a kubeconfig of its own, so no test can reach a real one."""

import os
import shutil
import sys
from pathlib import Path

from tests.support.cluster.commands import run, succeeds
from tests.support.tools import ROOT, TESTBED_DIR, find

VARIABLE = "TEST_CLUSTER"
TESTBED = ROOT / "tests/testbed/testbed"
PROFILE = "kubereduce-test"


class Testbed:
    name = "testbed"
    kubeconfig = TESTBED_DIR / "state/admin.conf"
    enter = (str(TESTBED), "exec")

    def can_run(self) -> bool:
        has_installers = all(map(shutil.which, ["apt-get", "micromamba"]))
        has_cgroup_v1 = os.access("/sys/fs/cgroup/cpu", os.W_OK)
        return has_installers and has_cgroup_v1 and succeeds("unshare", "--net", "--mount", "true")

    def up(self) -> None:
        run(TESTBED, "up")

    def down(self) -> None:
        run(TESTBED, "down")

    def build(self, tag: str, context: Path) -> None:
        run(TESTBED, "build", tag, context)

    def host(self) -> str:
        return "10.200.0.1"


class Kind:
    name = "kind"
    network = "kind"
    kubeconfig = ROOT / ".venv/kind.kubeconfig"
    enter = ()

    def can_run(self) -> bool:
        # Pods reach the tests' servers through the Docker bridge, which only a Linux host is on.
        return sys.platform == "linux" and bool(find(self.name)) and succeeds("docker", "info")

    def up(self) -> None:
        nodes = [{"role": "control-plane"}, {"role": "worker"}, {"role": "worker"}]
        config = {"apiVersion": "kind.x-k8s.io/v1alpha4", "kind": "Cluster", "nodes": nodes}
        run("kind", "create", "cluster", "--name", PROFILE, "--wait", "5m", "--config", "-", stdin=config)

    def down(self) -> None:
        run("kind", "delete", "cluster", "--name", PROFILE)

    def build(self, tag: str, context: Path) -> None:
        run("docker", "build", "--tag", tag, context)
        self.load(tag)

    def load(self, tag: str) -> None:
        run("kind", "load", "docker-image", "--name", PROFILE, tag)

    def host(self) -> str:
        gateways = run("docker", "network", "inspect", self.network, "-f", "{{range .IPAM.Config}}{{.Gateway}} {{end}}")
        return next(address for address in gateways.split() if "." in address)


class Minikube(Kind):
    name = "minikube"
    network = PROFILE
    kubeconfig = ROOT / ".venv/minikube.kubeconfig"

    def up(self) -> None:
        run("minikube", "start", "-p", PROFILE, "--driver=docker", "--container-runtime=containerd", "--nodes=2")

    def down(self) -> None:
        run("minikube", "delete", "-p", PROFILE)

    def load(self, tag: str) -> None:
        run("minikube", "image", "load", "-p", PROFILE, tag)


Platform = Testbed | Kind
PLATFORMS: dict[str, Platform] = {platform.name: platform for platform in (Kind(), Testbed(), Minikube())}


def choose() -> Platform | None:
    """The one that TEST_CLUSTER names, or else the first that can run here."""
    named = os.environ.get(VARIABLE)
    return next((p for name, p in PLATFORMS.items() if named in (name, None, "") and p.can_run()), None)


def is_up(platform: Platform) -> bool:
    return succeeds(*platform.enter, "kubectl", "--kubeconfig", platform.kubeconfig, "get", "--raw", "/readyz")
