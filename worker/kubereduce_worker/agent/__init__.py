"""The worker's loop, which is the same in a pod and in a local run."""

from kubereduce_worker.agent.agent import Agent, Link, TaskSlot
from kubereduce_worker.agent.printing import print_output

__all__ = ["Agent", "Link", "TaskSlot", "print_output"]
