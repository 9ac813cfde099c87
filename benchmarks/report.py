"""Results as Markdown."""

from __future__ import annotations

from collections import defaultdict
from statistics import geometric_mean, median
from typing import TYPE_CHECKING

from benchmarks.measure import Run

if TYPE_CHECKING:
    from benchmarks.races import Result

COLUMNS = ["Workload", "Run", "Seconds", "Time ÷ first", "Peak MB", "Shuffled MB", "Output", "Notes"]


def megabytes(size: float | None) -> str:
    return "" if size is None else f"{size / 1e6:,.{0 if size >= 1e7 or not size else 2}f}"


def notes(run: Run) -> str:
    return ", ".join(f"{name}: {value}" for name, value in run.notes.items())


def one_run(run: Run) -> str:
    return f"{run.seconds:.2f} s, {megabytes(run.peak_memory)} MB {notes(run)}".strip()


def seconds(result: Result) -> float | None:
    return None if result.problem else median(run.seconds for run in result.runs)


def ratio(result: Result, first: Result) -> float | None:
    return None if result.problem or first.problem else seconds(result) / seconds(first)


def with_spread(values: list[float], show) -> str:
    return show(median(values)) + (f" ({show(min(values))} to {show(max(values))})" if len(values) > 1 else "")


def cells(result: Result, first: Result) -> list[str]:
    if result.problem:
        return [result.problem, *[""] * 5]
    times = ratio(result, first)
    return [
        with_spread([run.seconds for run in result.runs], "{:.2f}".format),
        f"{times:.2f}" if times else "",
        with_spread([run.peak_memory for run in result.runs], megabytes),
        megabytes(result.runs[0].shuffled),
        result.verdict,
        notes(result.runs[-1]),
    ]


def table(heading: str, races: dict[str, list[Result]]) -> str:
    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    ratios = defaultdict(list)
    for title, results in races.items():
        for result in results:
            is_first = result is results[0]
            rows.append([title if is_first else "", result.contender.name, *cells(result, results[0])])
            if result.contender.is_peer and (times := ratio(result, results[0])):
                ratios[result.contender.name].append(times)
    means = [
        f"- {name}: {geometric_mean(values):.2f} in geometric mean over {len(values)}, and {min(values):.2f} at least"
        for name, values in ratios.items()
        if len(values) > 1
    ]
    return "\n".join([f"## {heading}", "", *(f"| {' | '.join(row)} |" for row in rows), "", *means]).rstrip() + "\n"
