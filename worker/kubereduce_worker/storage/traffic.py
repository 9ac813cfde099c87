"""Counts a store's requests, and repeats those that fail for a passing reason."""

import random
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from kubereduce_api.reasons import Reason
from kubereduce_worker.storage.backend import failure

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 3.0

# Not the module's shared generator: a job may seed that one, and its results must not depend on faults.
_jitter = random.SystemRandom()


class Transient(Exception):
    """A request failed, and might succeed if it is sent again."""


class Traffic:
    def __init__(self, on_progress: Callable[[], None]) -> None:
        self.on_progress = on_progress
        self.requests = 0
        self._lock = threading.Lock()

    def count(self) -> None:
        with self._lock:
            self.requests += 1
        self.on_progress()

    def persist(self, action: str, url: str, request: Callable[[], T]) -> T:
        """Calls `request` until it stops raising Transient, or patience runs out."""
        deadline, pause = None, _FIRST_PAUSE_SECONDS
        while True:
            self.count()
            try:
                return request()
            except Transient as error:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if time.monotonic() >= deadline:
                    message = f"could not {action} {url} in {PATIENCE_SECONDS:g} seconds of trying: {error}"
                    raise failure(Reason.STORAGE_UNAVAILABLE, message) from None
            time.sleep(_jitter.uniform(pause / 2, pause))
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)

    def create(self, url: str, data: bytes, put: Callable[[], bool], read: Callable[[], bytes]) -> bool:
        """Persists with a create-if-absent. A try whose answer was lost may be the one that made the object."""
        tries = 0

        def request() -> bool:
            nonlocal tries
            tries += 1
            return put()

        if self.persist("create", url, request):
            return True
        try:
            return tries > 1 and read() == data
        except FileNotFoundError:
            return False
