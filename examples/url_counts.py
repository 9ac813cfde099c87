"""Counts the requests for each URL in web server logs, and the lines that are not requests."""

import re

REQUEST = re.compile(r'"[A-Z]+ (\S+) HTTP/[\d.]+"')


def mapper(offset, line, ctx):
    if request := REQUEST.search(line):
        yield request[1], 1
    else:
        ctx.counter("malformed_lines").add()


reducer = sum
