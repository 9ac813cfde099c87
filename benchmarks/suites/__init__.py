"""A suite gives the races of one table. Races are made on demand, so that only the chosen ones need their inputs."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property

from benchmarks.cluster.site import Site
from benchmarks.datasets import Inputs
from benchmarks.local import Machine
from benchmarks.races import Race


@dataclass
class Bench:
    inputs: Inputs
    machine: Machine
    cleanup: ExitStack

    @cached_property
    def site(self) -> Site:
        return Site(self.machine, self.cleanup)


@dataclass(frozen=True)
class Suite:
    heading: str
    workloads: tuple[str, ...]
    race: Callable[[Bench, str], Race]
