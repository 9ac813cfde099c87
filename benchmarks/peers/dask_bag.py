"""Dask's bags, calling the job file's own mapper and reducer. They cannot sort."""

import logging
from functools import partial
from operator import add, itemgetter

from dask import bag
from distributed import Client

from benchmarks.peers import CORES, job_of


def plan(workload, lines):
    job = job_of(workload)
    pairs = lines.map(partial(job.mapper, None)).flatten()
    if workload == "grep":
        return pairs.pluck(1)
    if workload == "wordcount":
        results = pairs.foldby(itemgetter(0), lambda total, pair: total + pair[1], 0, add, 0)
    else:
        groups = pairs.groupby(itemgetter(0), shuffle="tasks")
        results = groups.starmap(lambda key, members: job.reducer(key, map(itemgetter(1), members))).flatten()
    return results.starmap("{}\t{}".format)


def run(workload, source, output):
    client = Client(
        n_workers=CORES, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=logging.ERROR
    )
    lines = bag.read_text(f"{source}/*", blocksize="32MiB").map(str.rstrip, "\n")
    plan(workload, lines).to_textfiles(f"{output}/part-*", last_endline=True, scheduler=client)
