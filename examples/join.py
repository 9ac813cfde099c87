"""Gives each order, from Parquet, the name and country of its customer, from CSV.

Values arrive with the customer first, so one customer's orders are streamed and never held in memory.
"""

CUSTOMER, ORDER = 0, 1


def mapper(position, row):
    # CSV fields are strings, and "7" and 7 are different keys.
    yield int(row["customer_id"]), (ORDER if "order_id" in row else CUSTOMER, row)


def sort_values_by(value):
    table, _ = value
    return table


def reducer(customer_id, rows, ctx):
    customer = None
    for table, row in rows:
        if table == CUSTOMER:
            customer = row
        elif customer is None:
            ctx.counter("orders_without_customer").add()
        else:
            yield None, {**row, "name": customer["name"], "country": customer["country"]}
