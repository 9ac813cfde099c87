"""The sizes of a reduce stage's partitions, drawn so that one outsized partition cannot hide."""

from dataclasses import dataclass
from itertools import pairwise, repeat
from statistics import median_low
from typing import NamedTuple

from kubereduce_api.status import StageStatus
from kubereduce_operator.ui.source import ShownJob
from kubereduce_operator.ui.views.tally import Tally

MAX_CHARTS = 4
MAX_COLUMNS = 100
SKEWED = 2
"""A partition is marked when it is this many times the median."""


class Column(NamedTuple):
    """The largest partition of a range."""

    size: int
    partition: int


@dataclass(frozen=True)
class Chart:
    stage: StageStatus
    median: int
    largest: Column
    columns: list[Column]
    """Empty if only the status's summary is known."""

    @property
    def skewed_from(self) -> int:
        return SKEWED * max(1, self.median)


def charts(job: ShownJob, tally: Tally) -> list[Chart]:
    """For the latest reduce stages that have begun."""
    begun = [s for s in job.status.stages if s.name.startswith("reduce") and (s.partitions or s.name in tally.stages)]
    drawn = (_from_history(stage, tally) or _from_status(stage) for stage in begun[-MAX_CHARTS:])
    return [chart for chart in drawn if chart and chart.largest.size]


def _from_history(stage: StageStatus, tally: Tally) -> Chart | None:
    finished = tally.stages[stage.name].sizes if stage.name in tally.stages else {}
    sizes = {a.index: a.input_bytes for a in tally.running if a.stage == stage.name and a.input_bytes} | finished
    if not sizes or (stage.partitions and len(finished) < stage.tasks):  # an earlier operator saw the rest
        return None
    in_order = list(map(sizes.get, range(stage.tasks), repeat(0)))
    count = min(stage.tasks, MAX_COLUMNS)
    columns = []
    for start, stop in pairwise(n * stage.tasks // count for n in range(count + 1)):
        size = max(in_order[start:stop])
        columns.append(Column(size, in_order.index(size, start)))
    return Chart(stage, median_low(sizes.values()), max(columns), columns)


def _from_status(stage: StageStatus) -> Chart | None:
    known = stage.partitions
    return Chart(stage, known.median_bytes, Column(known.largest_bytes, known.largest_index), []) if known else None
