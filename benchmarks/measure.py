"""Times a whole process, and samples the memory of everything that it starts."""

import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.workloads import CHECKOUT


class NoResult(Exception):
    """The run failed, or went past a limit."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    memory: int


@dataclass
class Run:
    seconds: float = 0
    peak_memory: int = 0
    shuffled: int | None = None
    notes: dict[str, object] = field(default_factory=dict)


def resident(processes: Iterable[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


@contextmanager
def measuring(memory_now: Callable[[], int]) -> Iterator[Run]:
    """Times the block. Samples thin out as it goes on, so that they take next to nothing from it."""
    run, started, ended = Run(), time.perf_counter(), threading.Event()

    def sample() -> None:
        while not ended.wait(min(0.5, 0.05 + (time.perf_counter() - started) / 10)):
            run.peak_memory = max(run.peak_memory, memory_now())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield run
    finally:
        run.seconds = time.perf_counter() - started
        ended.set()
        sampler.join()


class Family:
    """A process and every descendant seen, including those that outlive their parents."""

    def __init__(self, root: psutil.Process, limits: Limits) -> None:
        self._root, self._members, self._limits = root, {root}, limits
        self._deadline = time.monotonic() + limits.seconds
        self.stopped_for: str | None = None

    def check(self) -> int:
        """Returns the family's memory, and ends the family if it is past a limit."""
        with suppress(psutil.Error):
            self._members.update(self._root.children(recursive=True))
        memory = resident(self._members)
        if memory > self._limits.memory:
            self.stopped_for = f"over {self._limits.memory / 2**30:g} GiB"
        elif time.monotonic() > self._deadline:
            self.stopped_for = f"over {self._limits.seconds:g} s"
        if self.stopped_for:
            self.kill()
        return memory

    def kill(self) -> None:
        for member in self._members:
            with suppress(psutil.Error):
                member.kill()


def run_process(command: list[object], folder: Path, limits: Limits, env: dict[str, str]) -> tuple[Run, str]:
    """Also returns what the process printed. Files take its output, since a pipe would wait for its orphans."""
    stdout, stderr = folder / "stdout", folder / "stderr"
    family: Family | None = None
    try:
        with (
            stdout.open("w") as out,
            stderr.open("w") as err,
            measuring(lambda: family.check() if family else 0) as run,
        ):
            arguments = list(map(str, command))
            process = subprocess.Popen(
                arguments, stdin=subprocess.DEVNULL, stdout=out, stderr=err, env=env, cwd=CHECKOUT
            )
            family = Family(psutil.Process(process.pid), limits)
            process.wait()
    finally:
        if family:
            family.kill()
    if family.stopped_for:
        raise NoResult(family.stopped_for)
    if process.returncode:
        raise NoResult(f"failed\n{stderr.read_text(errors='replace')[-3000:]}")
    return run, stdout.read_text()
