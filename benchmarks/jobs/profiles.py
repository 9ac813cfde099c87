"""Each user's dearest purchase and countries: dict values."""


def mapper(offset, line):
    user, url, country, amount, _ = line.split(",")
    yield user, {"url": url, "country": country, "amount": int(amount)}


def reducer(user, purchases):
    purchases = list(purchases)
    amount, url = max((purchase["amount"], purchase["url"]) for purchase in purchases)
    yield user, f"{url},{amount},{len({purchase['country'] for purchase in purchases})}"
