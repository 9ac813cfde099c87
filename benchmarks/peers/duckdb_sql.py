"""Bare DuckDB: one process, no Python and no fault tolerance."""

import os

import duckdb

from benchmarks.jobs.grep import PATTERN
from benchmarks.peers import CORES

RAW = "delim '\x01', quote '', escape '', header false"
QUERIES = {
    "wordcount": "select w || '\t' || count(*) from (select unnest(string_split(line, ' ')) w from lines) group by w",
    "grep": f"select line from lines where contains(line, '{PATTERN}')",
    "sort": "select line from lines order by line",
}


def run(workload, source, output):
    database = duckdb.connect(config={"threads": CORES})
    database.read_csv(
        f"{source}/*", columns={"line": "varchar"}, auto_detect=False, delimiter="\x01", quotechar="", escapechar=""
    ).create_view("lines")
    os.makedirs(output)
    database.execute(f"copy ({QUERIES[workload]}) to ? ({RAW})", [f"{output}/part-0"])
