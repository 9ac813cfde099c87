"""The job's code runs in child processes, so that the worker outlives it and can say how it died."""

from kubereduce_worker.process.inline import InlineSlot
from kubereduce_worker.process.slot import Slot

__all__ = ["InlineSlot", "Slot"]
