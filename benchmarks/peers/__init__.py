"""The engines that kubereduce is timed against. They run in an environment of their own."""

import os
from importlib import import_module
from types import ModuleType

from benchmarks.workloads import WORKLOADS

CORES = len(os.sched_getaffinity(0))
PARTITIONS = 4 * CORES


def job_of(workload: str) -> ModuleType:
    """The very job file that kubereduce runs."""
    return import_module(f"benchmarks.jobs.{WORKLOADS[workload].job}")
