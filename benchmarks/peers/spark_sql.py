"""Spark SQL, which calls no Python."""

from benchmarks.jobs.grep import PATTERN
from benchmarks.peers import spark

QUERIES = {
    "wordcount": "select concat(w, '\t', count(*)) from (select explode(split(value, ' ')) w from lines) group by w",
    "grep": f"select value from lines where contains(value, '{PATTERN}')",
    "sort": "select value from lines order by value",
}


def run(workload, source, output):
    session = spark.start()
    session.read.text(source).createTempView("lines")
    session.sql(QUERIES[workload]).write.text(output)
    return spark.bytes_shuffled(session)
