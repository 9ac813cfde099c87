"""What a failed attempt leads to, by its cause."""

from collections import Counter
from random import Random

from kubereduce_api.limits import MIB
from kubereduce_api.reasons import Reason
from kubereduce_api.tasks import AttemptRef, Failure
from kubereduce_operator.scheduler.ledger import JobFailure, TaskLedger
from kubereduce_operator.scheduler.pods import PodSize
from kubereduce_operator.scheduler.settings import Settings
from kubereduce_operator.scheduler.stages import Hold, StageTasks

MAX_REPAIRS = 3
FATAL = frozenset({Reason.BAD_INPUT, Reason.INVALID_JOB, Reason.OUTPUT_EXISTS, Reason.STORAGE_DENIED})
FREE = frozenset({Reason.WORKER_LOST, Reason.STORAGE_UNAVAILABLE, Reason.POD_CANNOT_START, Reason.SCRATCH_DAMAGED})
"""These are not the task's fault, and use none of its attempts."""

_MAX_DELAY_SECONDS = 20
_AVOID_WORKER_SECONDS = 10


def describe(failure: Failure) -> str:
    """The failure in one piece of text, with its place in the input."""
    place = [failure.path, None if failure.offset is None else f"offset {failure.offset}"]
    place.append(failure.key and f"key {failure.key}")
    return f"{failure.message} ({', '.join(filter(None, place))})" if any(place) else failure.message


class Retries:
    def __init__(self, ledger: TaskLedger, settings: Settings, seed: str) -> None:
        self._ledger = ledger
        self._settings = settings
        self._random = Random(seed)
        self._repairs: Counter[tuple[str, int]] = Counter()
        self._stuck_since: dict[bool, float] = {}
        """When trouble began with no task finishing since: for pods that cannot start, and for everything else."""
        self._setbacks = 0

    def note_progress(self) -> None:
        self._stuck_since.clear()
        self._setbacks = 0

    def charge(self, tasks: StageTasks, ref: AttemptRef, failure: Failure, max_attempts: int) -> None:
        """Uses up one of the task's attempts."""
        used = tasks.failures[ref.index] = tasks.failures.get(ref.index, 0) + 1
        if used >= max_attempts and ref.index not in tasks.live:
            times = "" if used == 1 else f" {used} times"
            raise JobFailure(failure.reason, f"{ref.task} failed{times}: {describe(failure)}")

    def elsewhere(self, tasks: StageTasks, index: int, worker: str, now: float) -> None:
        """Lets another worker make the second attempt. After that, the task is the likelier culprit."""
        if self._settings.replaceable_workers and tasks.failures[index] == 1:
            tasks.hold(index, Hold(now + _AVOID_WORKER_SECONDS, worker))

    def ride_out(self, tasks: StageTasks, index: int, failure: Failure, now: float) -> None:
        self.check_patience(failure.reason, failure.message, now)
        if failure.reason in (Reason.STORAGE_UNAVAILABLE, Reason.POD_CANNOT_START):
            self._setbacks += 1
            longest = min(_MAX_DELAY_SECONDS, self._setbacks)
            tasks.hold(index, Hold(now + self._random.uniform(longest / 2, longest)))

    def check_patience(self, reason: Reason, message: str, now: float, *, is_working: bool = False) -> None:
        """Fails the job if this kind of trouble has lasted too long with no task finishing."""
        cannot_start = reason is Reason.POD_CANNOT_START
        waited = now - self._stuck_since.setdefault(cannot_start, now)
        has_results = any(tasks.remaining < tasks.stage.tasks for tasks in self._ledger.stages[1:])
        if cannot_start and not has_results and waited >= self._settings.pod_start_seconds:
            raise JobFailure(reason, message)
        if waited >= self._settings.patience_seconds and not is_working:
            raise JobFailure(
                reason, f"no task has finished for {waited / 60:.0f} min: {message}" if waited > 60 else message
            )

    def raise_memory(self, tasks: StageTasks, ref: AttemptRef, had: int, size: PodSize) -> int:
        """Returns the memory that the task now needs of a pod."""
        had = max(had, size.memory)
        if had >= size.max_memory and ref.index not in tasks.live:
            advice = f"raise {tasks.role}.resources or {tasks.role}.maxMemory, or hold less in memory"
            raise JobFailure(Reason.OUT_OF_MEMORY, f"{ref.task} ran out of memory in a pod of {had // MIB}Mi: {advice}")
        tasks.memory[ref.index] = max(min(2 * had, size.max_memory), tasks.memory.get(ref.index, 0))
        return tasks.memory[ref.index]

    def repair(self, reader: StageTasks, damaged: list[AttemptRef]) -> list[AttemptRef]:
        """Has the damaged winners run again, and returns them. The others have been dealt with already."""
        earlier = self._ledger.stages[: self._ledger.stages.index(reader)]
        winners = {
            (ref.stage, ref.index): ref
            for ref in damaged
            if (tasks := self._ledger.find(ref)) and tasks in earlier and tasks.winners[ref.index] == ref.attempt
        }
        self._repairs.update(winners.keys())
        for task, ref in winners.items():
            if self._repairs[task] > MAX_REPAIRS:
                advice = "check that nothing else deletes or changes the job's scratch folder"
                message = f"the output of {ref.task} was missing or corrupt {self._repairs[task]} times: {advice}"
                raise JobFailure(Reason.SCRATCH_DAMAGED, message)
        if winners:
            self._ledger.reopen(list(winners.values()))
        return list(winners.values())
