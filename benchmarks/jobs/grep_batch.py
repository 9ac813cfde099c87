"""Keeps the lines that hold a rare pattern, a batch at a time. Run with reducers=0 and output.format=text."""

import pyarrow.compute as pc


def batch_mapper(batch):
    found = batch.filter(pc.match_substring(batch["line"], "abc"))
    yield found["offset"], found["line"]
