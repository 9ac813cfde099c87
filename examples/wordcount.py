"""Counts how often each word occurs."""

import re

WORD = re.compile(r"[A-Za-z]+")


def mapper(offset, line):
    for word in WORD.findall(line):
        yield word, 1


reducer = sum
