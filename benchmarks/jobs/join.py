"""Gives each order its customer's name. A few customers place most of the orders."""


def mapper(offset, line):
    table, customer, detail = line.split(",")
    yield int(customer), (table, detail)


def sort_values_by(row):
    return row[0]  # "customer" comes before "order"


def reducer(customer, rows):
    _, name = next(rows)
    for _, amount in rows:
        yield name, amount
