"""Progress while a job runs: a bar for each stage on a terminal, and plain lines anywhere else."""

import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Self

from kubereduce.terminal.reports import headline_of
from kubereduce.terminal.text import answer, say
from kubereduce_api.status import PODS_READY, JobStatus, Phase, StageStatus
from kubereduce_api.tasks import AttemptRef

_SECONDS_BETWEEN_LINES = 5


class Display:
    """Shows what the job prints, and no progress."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, status: JobStatus, fractions: Mapping[str, float] | None = None) -> None:
        """`fractions` has each stage's progress with running attempts included, where that is known."""

    def job_printed(self, attempt: AttemptRef | None, stream: str, line: str) -> None:
        with suppress(OSError, ValueError):  # a closed pipe is no reason to fail a task
            self.write(f"[{attempt}] {line}" if attempt else line, stream)

    def write(self, line: str, stream: str = "stderr") -> None:
        (answer if stream == "stdout" else say)(line)


class Lines(Display):
    def __init__(self) -> None:
        self._told: set[str] = set()
        self._last_line = time.monotonic()

    def update(self, status: JobStatus, fractions: Mapping[str, float] | None = None) -> None:
        self._tell_news(status)
        for stage in status.stages:
            done = stage.succeeded / stage.tasks if stage.tasks else 1.0
            self._show_stage(stage, max(done, (fractions or {}).get(stage.name, 0)))

    def _show_stage(self, stage: StageStatus, fraction: float) -> None:
        if stage.succeeded == stage.tasks:
            self._tell(f"{stage.name}: {stage.tasks}/{stage.tasks} tasks done")
        elif stage.running and time.monotonic() > self._last_line + _SECONDS_BETWEEN_LINES:
            self._tell(f"{stage.name}: {stage.succeeded}/{stage.tasks} tasks done, {fraction:.0%}")

    def _tell_news(self, status: JobStatus) -> None:
        if status.finished:
            return
        pods = status.condition(PODS_READY)
        if pods and pods.status == "False":
            self._tell(f"{pods.reason}: {pods.message}")
        if status.phase == Phase.SUSPENDED:
            self._tell("The job is suspended: set spec.suspend to false to go on.")
        for failure in status.failures:
            self._tell(headline_of(failure), once_for=f"{failure.reason} {failure.message}")

    def _tell(self, line: str, once_for: str | None = None) -> None:
        if (once_for or line) not in self._told:
            self._told.add(once_for or line)
            self._last_line = time.monotonic()
            self.write(line)


def progress_display(allow_bars: bool = True) -> Display:
    if allow_bars and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from kubereduce.terminal.bars import Bars

        return Bars()
    return Lines()
