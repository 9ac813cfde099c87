"""Every attempt and worker that this scheduler has seen, for the status page. It lives in memory only."""

from collections import Counter, deque
from dataclasses import dataclass, field
from typing import Literal

from kubereduce_api.reasons import Reason
from kubereduce_api.tasks import AttemptId, AttemptRef, Failure
from kubereduce_operator.scheduler.pods import Role

MAX_ATTEMPTS_KEPT = 250_000
MAX_FAILURES_KEPT = 200

Kind = Literal["first", "retry", "backup", "repair"]
State = Literal["running", "succeeded", "failed", "lost", "cancelled"]


@dataclass(slots=True, eq=False)
class AttemptRecord:
    stage: str
    index: int
    attempt: AttemptId
    worker: str
    node: str | None
    kind: Kind
    started: float
    advanced: float
    """When `fraction` last rose."""
    ended: float | None = None
    state: State = "running"
    fraction: float = 0.0
    input_bytes: int = 0
    output_bytes: int = 0
    counters: dict[str, int] | None = None
    """Provisional, and dropped when the attempt ends."""
    reason: Reason | None = None
    failure: Failure | None = None
    """Kept for the latest failures only."""

    @property
    def task(self) -> str:
        return f"{self.stage}-{self.index}"

    @property
    def id(self) -> str:
        return f"{self.task}.{self.attempt}"

    @property
    def ref(self) -> AttemptRef:
        return AttemptRef(stage=self.stage, index=self.index, attempt=self.attempt)


@dataclass(slots=True, eq=False)
class WorkerRecord:
    name: str
    role: Role | None
    node: str | None
    memory: int
    slots: int
    joined: float
    left: float | None = None
    problem: str | None = None
    """Why the worker was lost or replaced."""
    reason: Reason | None = None
    """Set if it was lost."""
    lost_tasks: list[str] = field(default_factory=list)


class History:
    def __init__(self) -> None:
        self.attempts: deque[AttemptRecord] = deque(maxlen=MAX_ATTEMPTS_KEPT)
        """In the order in which they started."""
        self.ended: deque[AttemptRecord] = deque(maxlen=MAX_ATTEMPTS_KEPT)
        """In the order in which they ended."""
        self.ended_count = 0
        """Includes those that `ended` has dropped."""
        self.workers: dict[str, WorkerRecord] = {}
        self._running: dict[AttemptRecord, None] = {}
        self._explained: deque[AttemptRecord] = deque()

    def running(self) -> list[AttemptRecord]:
        return list(self._running)

    def provisional_counters(self) -> dict[str, int]:
        """What unfinished tasks would add to the totals, going by the attempt that has come furthest."""
        ordered = sorted(self._running, key=lambda record: record.fraction)
        furthest = {(record.stage, record.index): record for record in ordered if record.kind != "repair"}
        totals: Counter[str] = Counter()
        for record in furthest.values():
            totals.update(record.counters)
        return dict(totals)

    def begin(self, record: AttemptRecord) -> None:
        self.attempts.append(record)
        self._running[record] = None

    def end(self, record: AttemptRecord, state: State, now: float, failure: Failure | None = None) -> None:
        del self._running[record]
        record.ended, record.state, record.counters = now, state, None
        self.ended.append(record)
        self.ended_count += 1
        if failure:
            record.reason, record.failure = failure.reason, failure
            self._explained.append(record)
            if len(self._explained) > MAX_FAILURES_KEPT:
                self._explained.popleft().failure = None
