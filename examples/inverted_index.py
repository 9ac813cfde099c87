"""Lists, for each word, the files that hold it."""

import re
from itertools import groupby
from posixpath import basename

WORD = re.compile(r"[a-z]+")


def mapper(offset, line, ctx):
    name = basename(ctx.path)
    for word in WORD.findall(line.lower()):
        yield word, name


def combiner(word, names):
    for name in dict.fromkeys(names):
        yield word, name


def sort_values_by(name):
    return name


def reducer(word, names):
    yield word, [name for name, _ in groupby(names)]
