"""The revenue of each page, from rows of CSV, JSON Lines or Parquet."""


def mapper(offset, row):
    yield row["url"], int(row["amount"])


def combiner(url, amounts):
    yield url, sum(amounts)


def reducer(url, amounts):
    yield url, sum(amounts)
