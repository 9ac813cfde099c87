"""PySpark's RDDs, calling the job file's own mapper and reducer."""

import csv
import json
from functools import partial
from operator import add

from benchmarks.peers import PARTITIONS, job_of, spark
from benchmarks.workloads import WORKLOADS


def read(session, source, file_format):
    if file_format == "parquet":
        return session.read.parquet(source).rdd
    lines = session.sparkContext.textFile(source)
    if file_format == "jsonl":
        return lines.map(json.loads)
    if file_format == "csv":
        with open(f"{source}/part-0.csv") as file:
            header = file.readline().rstrip("\n")
        return lines.mapPartitions(lambda rows: csv.DictReader(filter(header.__ne__, rows), header.split(",")))
    return lines


def reduce(pairs, job):
    reducer, order = job.reducer, getattr(job, "sort_values_by", None)
    if hasattr(job, "combiner"):  # each of them adds, and Spark does that fastest with `add`
        totals = pairs.reduceByKey(add, PARTITIONS)
        return totals.flatMap(lambda pair: reducer(pair[0], pair[1:]))
    groups = pairs.groupByKey(PARTITIONS)
    if order:
        return groups.flatMap(lambda group: reducer(group[0], iter(sorted(group[1], key=order))))
    return groups.flatMap(lambda group: reducer(*group))


def plan(workload, records):
    job = job_of(workload)
    if workload == "steps":
        pairs = records.flatMap(partial(job.steps[0].mapper, None)).reduceByKey(add, PARTITIONS)
        for step in job.steps[1:]:
            pairs = pairs.flatMap(lambda pair, mapper=step.mapper: mapper(*pair)).reduceByKey(add, PARTITIONS)
        return pairs.map(lambda pair: f"{pair[0]}\t{pair[1]}")
    pairs = records.flatMap(partial(job.mapper, None))
    if workload == "grep":
        return pairs.values()
    if workload == "sort":
        return pairs.sortByKey(numPartitions=PARTITIONS).values()
    return reduce(pairs, job).map(lambda pair: f"{pair[0]}\t{pair[1]}")


def run(workload, source, output):
    session = spark.start()
    records = read(session, source, WORKLOADS[workload].settings.get("input.format"))
    plan(workload, records).saveAsTextFile(output)
    return spark.bytes_shuffled(session)
