"""Sorts 100-byte records by their first ten bytes. The shuffle does the sorting, so there is no reducer."""


def mapper(offset, record):
    yield record[:10], record
