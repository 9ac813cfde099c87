"""Runs a job on this machine, with the operator's scheduler and the pods' agent, and processes in place of pods."""

from kubereduce.local.logs import AttemptLogs
from kubereduce.local.run import LocalRun
from kubereduce.local.runner import run_assignment, run_job

__all__ = ["AttemptLogs", "LocalRun", "run_assignment", "run_job"]
