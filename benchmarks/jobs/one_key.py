"""Sends every line to one key, whose values cannot fit in memory, and adds up their bytes."""


def mapper(offset, line):
    yield "bytes", line


def reducer(key, lines):
    yield key, sum(len(line) + 1 for line in lines)
