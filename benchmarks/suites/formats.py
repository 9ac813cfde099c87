"""Each format and feature against plain text, on the same rows."""

from benchmarks.datasets import ROW_BYTES, size_of
from benchmarks.races import Contender, Race
from benchmarks.suites import Bench, Suite
from benchmarks.workloads import Workload
from kubereduce_api.display import size


def variant(name: str, settings: dict[str, object] | None = None, extension: str = "txt") -> Workload:
    return Workload("features", f"rows-{extension}", {"params.variant": name, **(settings or {})})


def copy(settings: dict[str, object], name: str = "keep-text") -> Workload:
    return variant(name, {"reducers": 0, **settings})


INPUTS = {
    "text": variant("text"),
    "bytes": variant("bytes", {"input.format": "bytes"}),
    "fixed": variant("bytes", {"input.format": "fixed", "input.recordSize": ROW_BYTES}),
    "file": variant("file", {"input.format": "file"}),
    **{name: variant("row", {"input.format": name}, name) for name in ("csv", "jsonl", "parquet")},
    "custom": Workload("custom_reader", "rows-txt", {"input.format": "custom"}),
    "utf-16": variant("text", {"input.encoding": "utf-16"}, "utf16"),
    **{name: variant("text", extension=name) for name in ("gz", "bz2", "xz", "zst")},
}
OUTPUTS = {
    **{name: copy({"output.format": name}) for name in ("text", "tsv", "csv", "jsonl", "parquet", "none")},
    "fixed": copy({"output.format": "fixed"}, "keep-bytes"),
    "custom": Workload("custom_writer", "rows-txt", {"reducers": 0, "output.format": "custom"}),
    **{name: copy({"output.format": "text", "output.compression": name}) for name in ("gzip", "zstd")},
}
FEATURES = {
    "plain": variant("text"),
    **{
        name: variant(name)
        for name in ("combiner", "sum", "max", "no-reducer", "counter", "partitioner", "sorted-values", "side-output")
    },
    "two-steps": variant("two-steps"),
    "total-order": variant("text", {"totalOrder": "true"}),
    "skip-none": variant("text", {"skipBadRecords.max": 1000}),
    "skip-some": variant("picky", {"skipBadRecords.max": 1000}),
    "sequential": variant("text"),
}
GROUPS = {"input": INPUTS, "output": OUTPUTS, "feature": FEATURES}
ROWS = {f"{group}:{name}" for group, rows in GROUPS.items() for name in rows}
OTHER_RESULT = {"max", "no-reducer", "skip-some"}
LINES_AS_THEY_CAME = {"text", "custom", "gzip", "zstd"}


def contender(bench: Bench, group: str, name: str) -> Contender:
    workload = GROUPS[group][name]
    source = bench.inputs.folder(workload.dataset)
    flags = ["--sequential"] if name == "sequential" else [f"--set=params.folder={source}"]
    compare = name in LINES_AS_THEY_CAME if group == "output" else name not in OTHER_RESULT
    return bench.machine.kubereduce(workload, source, name, *flags, compare=compare)


def race(bench: Bench, choice: str) -> Race:
    """`choice` is a group, or GROUP:NAME for one row and its baseline."""
    group, _, only = choice.partition(":")
    names = dict.fromkeys([next(iter(GROUPS[group])), only] if only else GROUPS[group])
    title = f"{group}, {size(size_of(bench.inputs.folder('rows-txt')))} as text"
    return Race(title, [contender(bench, group, name) for name in names])


SUITES = {"formats": Suite("Formats and features", tuple(GROUPS), race)}
