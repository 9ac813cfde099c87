"""Adds up each user's amounts, reading the files in params.folder with its own code."""

from pathlib import Path


def splits(ctx):
    return sorted(map(str, Path(ctx.params["folder"]).iterdir()))


def reader(path, ctx):
    with open(path) as lines:
        yield from enumerate(lines)


def mapper(number, line):
    user, _, _, amount, _ = line.split(",")
    yield user, int(amount)


def reducer(user, amounts):
    yield user, sum(amounts)
