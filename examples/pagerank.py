"""PageRank, with one step for each of `params.iterations`. Input lines look like {"url": ..., "links": [...]}.

Each step sends a page two kinds of value: its own list of links, and a share of rank from each page that links to it.
"""

from kubereduce import Step

DAMPING = 0.85


def spread(url, rank, links):
    yield url, links
    for target in links:
        yield target, rank / len(links)


def gather(values):
    links, received = [], 0.0
    for value in values:
        if isinstance(value, list):
            links = value
        else:
            received += value
    return 1 - DAMPING + DAMPING * received, links


def start(offset, page):
    return spread(page["url"], 1.0, page["links"])


def iterate(url, values):
    return spread(url, *gather(values))


def finish(url, values):
    rank, _ = gather(values)
    yield url, rank


def steps(ctx):
    first, *rest = [iterate] * (int(ctx.params["iterations"]) - 1) + [finish]
    return [Step(mapper=start, reducer=first), *(Step(reducer=reducer) for reducer in rest)]
