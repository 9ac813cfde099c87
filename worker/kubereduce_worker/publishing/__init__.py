"""Moves the winners' work into the output, all of it or none, and removes the job's scratch."""

from kubereduce_worker.publishing.cleanup import run_cleanup
from kubereduce_worker.publishing.leftovers import Leftover, list_leftovers, remove_leftover
from kubereduce_worker.publishing.publish import run_publish

__all__ = ["Leftover", "list_leftovers", "remove_leftover", "run_cleanup", "run_publish"]
