"""Keeps the lines that hold a rare pattern. Run with reducers=0 and output.format=text."""

PATTERN = "abc"


def mapper(offset, line):
    if PATTERN in line:
        yield None, line
