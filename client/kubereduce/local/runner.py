"""A local run, as its caller's thread sees it.

The run's event loop has a thread of its own, so the caller may be a notebook with a running loop, or any thread.
The caller's thread shows progress, takes Ctrl-C, and runs the tasks of a sequential run, where debuggers expect them.
"""

import asyncio
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from contextlib import AbstractAsyncContextManager, ExitStack, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from kubereduce.local.logs import AttemptLogs
from kubereduce.local.run import LocalRun, local_settings
from kubereduce_api.status import JobStatus
from kubereduce_api.tasks import Assignment, AttemptRef, Job, Outcome
from kubereduce_operator.scheduler.pods import DEFAULT_MEMORY
from kubereduce_worker.agent import TaskSlot, print_output
from kubereduce_worker.process import InlineSlot, Slot

OnProgress = Callable[[JobStatus, dict[str, float]], None]
OnOutput = Callable[[AttemptRef | None, str, str], None]
Observer = Callable[[LocalRun], AbstractAsyncContextManager[object]]

_PROGRESS_SECONDS = 0.1
_INSIST_SECONDS = 3
"""A further Ctrl-C this long after the first gives up on cleaning up."""


def run_job(
    job: Job,
    *,
    memory: int | None = None,
    sequential: bool = False,
    pdb: bool = False,
    tasks: Sequence[str] = (),
    on_progress: OnProgress | None = None,
    on_output: OnOutput = print_output,
    observer: Observer | None = None,
) -> JobStatus:
    """Returns the final status, whether the job succeeded or failed. After Ctrl-C, cleans up and raises.

    `memory` is for each process. With `tasks`, everything is written under `job.sandbox`, and stays there.
    `observer` is entered on the run's event loop for as long as the run lasts.
    """
    sequential = sequential or pdb
    job = _prepare(job, pdb=pdb, has_tasks=bool(tasks))
    processes = 1 if sequential else max(job.spec.map.workers or _cores(), job.spec.reduce.workers or _cores())
    memory = memory or _default_memory(processes)
    logs = AttemptLogs()

    def record_output(attempt: AttemptRef | None, stream: str, line: str) -> None:
        if attempt:
            logs.add(attempt, stream, line)
        on_output(attempt, stream, line)

    with ExitStack() as stack:
        cachedir = Path(stack.enter_context(TemporaryDirectory(prefix="kubereduce-", ignore_cleanup_errors=True)))

        def new_slot() -> TaskSlot:
            slot = InlineSlot(memory, cachedir, pdb) if sequential else Slot(memory, cachedir, record_output)
            stack.callback(slot.close)
            return slot

        slots = [new_slot()]  # first, so that its process starts up while the scheduler does
        caller = _CallerThread()
        settings = local_settings(_cores(), sequential=sequential, tasks=frozenset(tasks))
        run = LocalRun(job, settings, slots, new_slot, logs, caller if sequential else None)
        return caller.attend(run, on_progress, observer)


def run_assignment(job: Job, assignment: Assignment, *, memory: int | None = None, pdb: bool = False) -> Outcome:
    """Runs one task in this process and thread."""
    with (
        TemporaryDirectory(prefix="kubereduce-") as cachedir,
        closing(InlineSlot(memory or _default_memory(1), Path(cachedir), pdb)) as slot,
    ):
        return slot.run(job, assignment)


def _prepare(job: Job, *, pdb: bool, has_tasks: bool) -> Job:
    job = job.model_copy(deep=True)
    if pdb:
        job.spec.max_attempts = 1  # or the debugger would stop at the same record again
    if has_tasks:
        if job.sandbox is None:
            raise ValueError("chosen tasks need job.sandbox, a folder for what they write")
        # Later tasks read from scratch what earlier ones wrote to the sandbox, so the two must be one folder.
        job.spec.storage.scratch, job.sandbox = job.sandbox, f"{job.sandbox.rstrip('/')}/{job.uid}"
    return job


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _default_memory(processes: int) -> int:
    """As much as a pod has, if half of this machine's memory allows it."""
    return min(DEFAULT_MEMORY, os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2 // processes)


class _CallerThread(Executor):
    """Does on the caller's thread what the run's event loop asks for, until the run is over."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._ended: Future[None] = Future()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        result: Future[Any] = Future()
        self._calls.put(partial(_call, result, partial(function, *args, **kwargs)))
        return result

    def attend(self, run: LocalRun, on_progress: OnProgress | None, observer: Observer | None) -> JobStatus:
        loop = asyncio.new_event_loop()
        thread = Thread(target=self._run_loop, args=(loop, run, on_progress, observer), name="kubereduce", daemon=True)
        thread.start()
        interruption: BaseException | None = None
        interrupted_at = 0.0
        while not self._ended.done():
            try:
                with suppress(Empty):
                    self._calls.get(timeout=1)()
            except BaseException as error:  # Ctrl-C, or whatever the progress callback raised
                if interruption is None:
                    interruption, interrupted_at = error, time.monotonic()
                    with suppress(RuntimeError):  # the loop has just closed
                        loop.call_soon_threadsafe(run.interrupt)
                elif isinstance(error, KeyboardInterrupt) and time.monotonic() > interrupted_at + _INSIST_SECONDS:
                    raise
        if interruption:
            raise interruption
        self._ended.result()
        assert run.final_status
        if on_progress:
            on_progress(run.final_status, run.progress()[1])
        return run.final_status

    def _run_loop(
        self, loop: asyncio.AbstractEventLoop, run: LocalRun, on_progress: OnProgress | None, observer: Observer | None
    ) -> None:
        async def show_progress(show: OnProgress) -> None:
            while True:
                await asyncio.wrap_future(self.submit(show, *run.progress()))
                await asyncio.sleep(_PROGRESS_SECONDS)

        async def main() -> None:
            showing = asyncio.create_task(show_progress(on_progress)) if on_progress else None
            async with observer(run) if observer else nullcontext():
                await run.run()
            if showing:
                showing.cancel()

        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(main())
            self._ended.set_result(None)
        except BaseException as error:
            self._ended.set_exception(error)
        self._calls.put(lambda: None)


def _call(result: Future[Any], function: Callable[[], Any]) -> None:
    if not result.set_running_or_notify_cancel():
        return
    try:
        result.set_result(function())
    except BaseException as error:
        result.set_exception(RuntimeError(f"stopped by {error!r}"))
        raise
