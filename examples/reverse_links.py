"""Lists, for each page, the pages that link to it. Input lines look like {"url": ..., "links": [...]}."""


def mapper(offset, page):
    for target in page["links"]:
        yield target, page["url"]


def reducer(target, sources):
    yield target, sorted(set(sources))
