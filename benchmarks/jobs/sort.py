"""Orders lines by their first ten characters. Run with totalOrder=true and output.format=text."""


def mapper(offset, line):
    yield line[:10], line
