"""How many pages have each number of distinct visitors: three steps."""

from kubereduce import Step


def visit(offset, line):
    user, url, _ = line.split(",", 2)
    yield (url, user), 1


def visitor(url_and_user, visits):
    yield url_and_user[0], 1


def audience(url, visitors):
    yield visitors, 1


steps = [Step(mapper=mapper, reducer=sum) for mapper in (visit, visitor, audience)]
