"""Adds up each user's amounts in one of many ways, chosen by params.variant."""

import zlib

from kubereduce import Step


def from_text(offset, line):
    user, _, _, amount, _ = line.split(",")
    yield user, int(amount)


def from_bytes(offset, line):
    user, _, _, amount, _ = line.split(b",")
    yield user.decode(), int(amount)


def from_row(offset, row):
    yield row["user"], int(row["amount"])


def from_file(url, content):
    for line in content.decode().splitlines():
        user, _, _, amount, _ = line.split(",")
        yield user, int(amount)


def counting(offset, line, ctx):
    user, _, _, amount, _ = line.split(",")
    ctx.counter("rows").add()
    yield user, int(amount)


def picky(offset, line):
    user, _, _, amount, _ = line.split(",")
    if offset % 3_000_000 == 0:
        raise ValueError("a bad record")
    yield user, int(amount)


def total(user, amounts):
    yield user, sum(amounts)


def open_side_output(ctx):
    global side
    side = ctx.side_output(f"{ctx.task}.txt")


def noting(offset, line):
    user, _, _, amount, _ = line.split(",")
    side.write(user.encode())
    yield user, int(amount)


def keep_text(offset, line):
    yield offset, line


def keep_bytes(offset, line):
    yield offset, line.encode()


VARIANTS = {
    "text": [Step(mapper=from_text, reducer=total)],
    "bytes": [Step(mapper=from_bytes, reducer=total)],
    "row": [Step(mapper=from_row, reducer=total)],
    "file": [Step(mapper=from_file, reducer=total)],
    "counter": [Step(mapper=counting, reducer=total)],
    "picky": [Step(mapper=picky, reducer=total)],
    "combiner": [Step(mapper=from_text, combiner=total, reducer=total)],
    "sum": [Step(mapper=from_text, reducer=sum)],
    "max": [Step(mapper=from_text, reducer=max)],
    "no-reducer": [Step(mapper=from_text)],
    "partitioner": [Step(mapper=from_text, reducer=total, partitioner=lambda user, n: zlib.crc32(user.encode()) % n)],
    "sorted-values": [Step(mapper=from_text, reducer=total, sort_values_by=lambda amount: -amount)],
    "side-output": [Step(mapper=noting, reducer=total, map_setup=open_side_output)],
    "two-steps": [Step(mapper=from_text, reducer=total), Step(reducer=total)],
    "keep-text": [Step(mapper=keep_text)],
    "keep-bytes": [Step(mapper=keep_bytes)],
}


def steps(ctx):
    return VARIANTS[ctx.params["variant"]]
