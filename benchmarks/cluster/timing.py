"""Times objects from `kubectl apply` to their end. The nodes share this host, so pods' processes can be sampled."""

import json
import subprocess
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import NoResult, Run, measuring, resident
from tests.support.cluster import Namespace
from tests.support.tools import find
from tests.support.waiting import wait_until


def container_of(pid: int) -> str | None:
    with suppress(OSError):
        return next((line for line in Path(f"/proc/{pid}/cgroup").read_text().split() if "kubepods" in line), None)
    return None


class NewContainers:
    """The containers that start from now on."""

    def __init__(self) -> None:
        self._older = set(psutil.pids())
        self.largest = 0

    def memory(self) -> int:
        containers = defaultdict(list)
        for pid in set(psutil.pids()) - self._older:
            with suppress(psutil.Error):
                if container := container_of(pid):
                    containers[container].append(psutil.Process(pid))
        sizes = list(map(resident, containers.values()))
        self.largest = max([self.largest, *sizes])
        return sum(sizes)


def apply_and_wait(namespace: Namespace, objects: list[dict], end_field: str, seconds: float) -> Run:
    """Waits until `end_field` is set on all the objects, which are of one kind."""
    waiting = {item["metadata"]["name"] for item in objects}
    template = f'jsonpath={{.metadata.name}} {{{end_field}}}{{"\\n"}}'
    command = [find("kubectl"), "-n", namespace.name, "get", objects[0]["kind"], "--watch", "-o", template]
    containers = NewContainers()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        timer = threading.Timer(seconds, watch.kill)
        timer.start()
        try:
            with measuring(containers.memory) as run:
                namespace.kubectl("apply", "-f", "-", stdin="\n".join(map(json.dumps, objects)))
                while waiting and (line := watch.stdout.readline()):
                    name, _, ended = line.strip().partition(" ")
                    waiting -= {name} if ended else set()
        finally:
            timer.cancel()
            watch.kill()
    if waiting:
        raise NoResult(f"over {seconds:g} s\n{namespace.dump()}")
    run.notes["largest pod"] = f"{containers.largest / 1e6:,.0f} MB"
    return run


def clear(namespace: Namespace) -> None:
    """So that nothing of one run overlaps the next."""
    namespace.kubectl("delete", "mrj,pods", "--all", "--now", "--wait=false")
    wait_until(lambda: not namespace.get("pods")["items"], "the pods to go", timeout=180)
