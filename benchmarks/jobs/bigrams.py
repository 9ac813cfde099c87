"""Counts the pairs of words that occur five times or more: tuple keys."""

from itertools import pairwise


def mapper(offset, line):
    for pair in pairwise(line.split()):
        yield pair, 1


def combiner(pair, counts):
    yield pair, sum(counts)


def reducer(pair, counts):
    if (total := sum(counts)) >= 5:
        yield " ".join(pair), total
