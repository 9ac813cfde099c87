"""Keeps the records that an attempt skips, and finds those that would crash its process."""

import json
import mmap
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from kubereduce_api.tasks import SKIPPED_RECORDS
from kubereduce_worker.attempt.attempt import Attempt
from kubereduce_worker.attempt.blame import clean, ending
from kubereduce_worker.attempt.context import TaskContext
from kubereduce_worker.errors import TaskError


class SkippedRecords:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._path = attempt.workdir / "skipped.jsonl"
        self.limit = attempt.job.spec.max_skipped

    def skip(self, error: TaskError, record: Any) -> None:
        """Raises `error` unless one more record may be skipped."""
        if self._attempt.counters.get(SKIPPED_RECORDS, 0) == self.limit:
            if self.limit:
                error.message += (
                    f" ({self.limit} records were skipped already, which is all that skipBadRecords.max allows)"
                )
            raise error
        self._attempt.counters[SKIPPED_RECORDS] += 1
        place = {"offset": error.offset} if error.key is None else {"key": error.key}
        entry = {"path": error.path and clean(error.path), **place, "error": clean(error.message)}
        with self._path.open("a") as file:
            print(_json(entry, record), file=file)

    def upload(self) -> None:
        if self._path.exists():
            self._attempt.upload_side_file(self._path, f"_skipped/{self._attempt.ref.task}.jsonl")


def _json(entry: dict[str, Any], record: Any) -> str:
    try:
        return json.dumps(entry | {"record": record}, default=repr, allow_nan=False)
    except (TypeError, ValueError):
        return json.dumps(entry | {"record": repr(record)})


def find_crashes(run: Callable[[int], object], count: int, ctx: TaskContext) -> dict[int, str]:
    """Rehearses `count` records in forked processes. Says how each of those that killed two of them did it.

    A process goes on from where the last one died, so a hundred crashes cost one more pass, not a hundred.
    """
    crashes: dict[int, str] = {}
    start, suspect = 0, None
    with mmap.mmap(-1, 8) as page, memoryview(page).cast("q") as reached:
        while start < count:
            reached[0] = start
            if (process := os.fork()) == 0:
                try:
                    ctx.rehearse()
                    for reached[0] in range(start, count):
                        with suppress(BaseException):
                            run(reached[0])
                    reached[0] = count
                finally:
                    os._exit(0)
            status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
            if status == -signal.SIGKILL:
                raise MemoryError("a process was killed")
            start = reached[0]
            if start == suspect:
                crashes[start] = ending(status)
                start += 1
            else:
                suspect = start
    return crashes
