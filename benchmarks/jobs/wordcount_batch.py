"""Counts each word, a batch at a time."""

import pyarrow.compute as pc


def batch_mapper(batch):
    yield pc.list_flatten(pc.ascii_split_whitespace(batch["line"])), 1


reducer = sum
