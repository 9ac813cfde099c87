"""The plan task: refuses a job that cannot succeed before any work is done, and fixes what all its tasks will do."""

from kubereduce_worker.planning.plan import Plan, load_plan
from kubereduce_worker.planning.planner import run_plan

__all__ = ["Plan", "load_plan", "run_plan"]
