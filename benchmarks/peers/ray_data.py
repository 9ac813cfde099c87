"""Ray Data on Arrow batches, its fastest form."""

import pyarrow as pa
import pyarrow.compute as pc
import ray

from benchmarks.jobs.grep import PATTERN
from benchmarks.peers import CORES, PARTITIONS

ARROW = {"batch_format": "pyarrow", "batch_size": None}


def count_words(batch):
    counts = pc.value_counts(pc.list_flatten(pc.ascii_split_whitespace(batch["text"])))
    return pa.table({"word": counts.field("values"), "n": counts.field("counts")})


PLANS = {
    "wordcount": lambda lines: (
        lines.map_batches(count_words, **ARROW).groupby("word", num_partitions=PARTITIONS).sum("n")
    ),
    "grep": lambda lines: lines.map_batches(lambda b: b.filter(pc.match_substring(b["text"], PATTERN)), **ARROW),
    "sort": lambda lines: lines.sort("text"),
}


def run(workload, source, output):
    ray.init(num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1", logging_level="ERROR")
    PLANS[workload](ray.data.read_text(source)).write_csv(output)
