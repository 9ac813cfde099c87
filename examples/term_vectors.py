"""Finds the most frequent words of each host. Input lines look like {"url": ..., "text": ...}.

Keys are (host, word), so counting needs little memory however large a host is. The partitioner sends all of a
host's words to one reducer, where they arrive together because keys ascend.
"""

import zlib
from collections import Counter
from urllib.parse import urlsplit

TERMS = 5
current_host, best = None, []


def mapper(offset, page):
    host = urlsplit(page["url"]).hostname
    for word, count in Counter(page["text"].lower().split()).items():
        yield (host, word), count


def combiner(key, counts):
    yield key, sum(counts)


def partitioner(key, reducers):
    host, _ = key
    return zlib.crc32(host.encode()) % reducers


def reducer(key, counts):
    global current_host, best
    host, word = key
    if host != current_host:
        yield from finish_host()
        current_host, best = host, []
    best = sorted([*best, (word, sum(counts))], key=lambda term: -term[1])[:TERMS]


def reduce_teardown(ctx):
    yield from finish_host()


def finish_host():
    if best:
        yield current_host, dict(best)
