"""Copies the lines that match `params.pattern`. With `reducers: 0` they stay in input order."""

import re


def map_setup(ctx):
    global pattern
    pattern = re.compile(ctx.params["pattern"])


def mapper(offset, line):
    if pattern.search(line):
        yield None, line
