"""A job's figures: stages, bytes, counters and workers."""

from dataclasses import dataclass
from typing import NamedTuple

from kubereduce_api.reasons import Reason
from kubereduce_api.status import StageStatus, from_timestamp
from kubereduce_operator.scheduler import AttemptRecord
from kubereduce_operator.ui.source import ShownJob
from kubereduce_operator.ui.views.tally import Tally

MAX_FAILED_WORKERS = 50
_WORKER_REASONS = (Reason.WORKER_LOST, Reason.OUT_OF_MEMORY, Reason.OUT_OF_DISK, Reason.POD_CANNOT_START)


class Figure(NamedTuple):
    counted: int = 0
    provisional: int = 0
    """From attempts that may yet fail or lose."""

    @property
    def total(self) -> int:
        return self.counted + self.provisional


@dataclass
class StageRow:
    status: StageStatus
    read: Figure
    written: Figure
    started: float | None = None
    seconds: float | None = None
    bytes_a_second: float | None = None
    seconds_left: float | None = None


class Volumes(NamedTuple):
    input: Figure
    intermediate: Figure
    output: Figure


class FailedWorker(NamedTuple):
    name: str
    node: str | None
    problem: str
    tasks: list[str]


class Workers(NamedTuple):
    present: int | None
    failed: int
    latest_failed: list[FailedWorker]


def elapsed(job: ShownJob, now: float) -> float | None:
    start, end = job.status.start_time, job.status.completion_time
    return (from_timestamp(end) if end else now) - from_timestamp(start) if start else None


def counters(job: ShownJob) -> dict[str, Figure]:
    counted = job.status.counters
    provisional = job.scheduler.history.provisional_counters() if job.scheduler else {}
    return {name: Figure(counted.get(name, 0), provisional.get(name, 0)) for name in sorted({*counted, *provisional})}


def stages(job: ShownJob, tally: Tally, figures: dict[str, Figure], now: float) -> list[StageRow]:
    rows = []
    for status in job.status.stages:
        read, written = (figures.get(f"{status.name}.{way}_bytes", Figure()) for way in ("input", "output"))
        row = StageRow(status, read, written)
        if status.name in tally.stages:
            _time_from_history(row, tally, None if job.status.finished else now)
        else:
            _time_from_status(row, job.status.completion_time)
        rows.append(row)
    return rows


def _time_from_history(row: StageRow, tally: Tally, now: float | None) -> None:
    """Rates count only what the history holds, since it starts afresh when another operator takes over."""
    status, seen = row.status, tally.stages[row.status.name]
    going_until = now if status.succeeded < status.tasks else None
    row.started, row.seconds = seen.started, max(0.001, (going_until or seen.ended) - seen.started)
    row.bytes_a_second = (seen.input_bytes + row.read.provisional) / row.seconds
    running = [attempt for attempt in tally.running if attempt.stage == status.name]
    if going_until and running:
        row.seconds_left = _seconds_left(status, running, seen.succeeded, row.seconds, going_until)


def _seconds_left(
    status: StageStatus, running: list[AttemptRecord], won: int, spent: float, now: float
) -> float | None:
    """At the stage's pace so far, unless one task will take longer than that by itself."""
    furthest = {attempt.index: attempt for attempt in sorted(running, key=lambda attempt: attempt.fraction)}.values()
    under_way = sum(attempt.fraction for attempt in furthest)
    if not won + under_way:
        return None
    at_pace = (status.tasks - status.succeeded - under_way) * spent / (won + under_way)
    return max([0, at_pace, *((now - a.started) * (1 / a.fraction - 1) for a in furthest if a.fraction)])


def _time_from_status(row: StageRow, job_ended: str | None) -> None:
    start, end = row.status.start_time, row.status.completion_time or job_ended
    if start and end:
        row.started, row.seconds = from_timestamp(start), from_timestamp(end) - from_timestamp(start)
        row.bytes_a_second = row.read.total / row.seconds if row.seconds else None


def volumes(rows: list[StageRow]) -> Volumes:
    if not rows:
        return Volumes(Figure(), Figure(), Figure())
    between = [row.written for row in rows[:-1]]
    intermediate = Figure(sum(each.counted for each in between), sum(each.provisional for each in between))
    return Volumes(rows[0].read, intermediate, rows[-1].written)


def workers(job: ShownJob) -> Workers:
    known = list(job.scheduler.history.workers.values()) if job.scheduler else []
    failed = {w.name: FailedWorker(w.name, w.node, w.problem, w.lost_tasks) for w in known if w.problem}
    recalled: dict[str, FailedWorker] = {}
    for failure in job.status.failures:
        if failure.pod and failure.pod not in failed and failure.reason in _WORKER_REASONS:
            worker = recalled.setdefault(failure.pod, FailedWorker(failure.pod, failure.node, failure.message, []))
            worker.tasks.extend(filter(None, [failure.task]))
    oldest_first = [*recalled.values(), *failed.values()]
    present = sum(worker.left is None for worker in known) if job.scheduler and not job.status.finished else None
    return Workers(present, len(oldest_first), oldest_first[::-1][:MAX_FAILED_WORKERS])
