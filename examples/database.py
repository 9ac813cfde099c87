"""Totals the table orders(id, customer, cents) of a PostgreSQL database into totals(customer primary key, cents).

Each map task reads one range of ids. A task can run twice, even at once, so the writer sets each total and never
adds to it. The orders must not change while the job runs.
"""

import os
from itertools import islice

from pg8000.native import Connection

ROWS_PER_WRITE = 1000
UPSERT = """
    INSERT INTO totals (customer, cents) SELECT * FROM unnest(CAST(:customers AS text[]), CAST(:cents AS bigint[]))
    ON CONFLICT (customer) DO UPDATE SET cents = excluded.cents
"""


def connect(ctx):
    params = ctx.params
    return Connection(
        params["user"], params["host"], params["database"], int(params["port"]), os.environ.get("PGPASSWORD")
    )


def splits(ctx):
    with connect(ctx) as database:
        [[lowest, highest]] = database.run("SELECT coalesce(min(id), 0), coalesce(max(id), 0) FROM orders")
    width = int(ctx.params["idsPerTask"])
    for start in range(lowest, highest + 1, width):
        yield start, start + width


def reader(split, ctx):
    start, end = split
    query = "SELECT customer, cents FROM orders WHERE id >= :start AND id < :end ORDER BY id"
    with connect(ctx) as database:
        yield from map(tuple, database.run(query, start=start, end=end))


def mapper(customer, cents):
    yield customer, cents


reducer = sum


def writer(pairs, file, ctx):
    written = 0
    with connect(ctx) as database:
        while rows := list(islice(pairs, ROWS_PER_WRITE)):
            customers, cents = zip(*rows, strict=True)
            database.run(UPSERT, customers=list(customers), cents=list(cents))
            written += len(rows)
    file.write(f"{written} totals written\n".encode())
