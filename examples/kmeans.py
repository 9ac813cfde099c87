"""k-means over a CSV with columns x and y, starting from the centres in the side input `centres`.

The points are dealt into blocks. In each step a block adds up every block's totals to find the centres, assigns its
own points to them, and sends its new totals to every block. The last step turns the totals into the answer.
"""

import json
import math
from pathlib import Path

from kubereduce import Step

BLOCKS = 7
TOTALS, POINT = 0, 1


def deal(offset, row):
    yield offset % BLOCKS, (POINT, (float(row["x"]), float(row["y"])))


def totals_first(value):
    kind, _ = value
    return kind


def find_centres(all_totals, ctx):
    """A cluster that has no points yet has its starting centre."""
    centres = json.loads(Path(ctx.file("centres")).read_text())
    for cluster, totals in enumerate(zip(*all_totals, strict=True)):
        x, y, count = map(math.fsum, zip(*totals, strict=True))
        if count:
            centres[cluster] = [x / count, y / count]
    return centres


def assign(block, values, ctx):
    received, centres, totals = [], None, None
    for kind, value in values:
        if kind == TOTALS:
            received.append(value)
            continue
        if centres is None:
            centres = find_centres(received, ctx)
            totals = [(0.0, 0.0, 0)] * len(centres)
        nearest = min(range(len(centres)), key=lambda cluster: math.dist(value, centres[cluster]))
        x, y, count = totals[nearest]
        totals[nearest] = (x + value[0], y + value[1], count + 1)
        yield block, (POINT, value)
    if totals:
        for other in range(BLOCKS):
            yield other, (TOTALS, totals)


def keep_totals(block, value):
    kind, totals = value
    if block == 0 and kind == TOTALS:
        yield None, totals


def report(_, all_totals, ctx):
    for cluster, (x, y) in enumerate(find_centres(all_totals, ctx)):
        yield cluster, {"x": x, "y": y}


def steps(ctx):
    mappers = [deal] + [None] * (int(ctx.params["iterations"]) - 1)
    iterations = [Step(mapper=mapper, sort_values_by=totals_first, reducer=assign) for mapper in mappers]
    return [*iterations, Step(mapper=keep_totals, reducer=report, reducers=1)]
