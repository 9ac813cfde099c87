"""Lists the documents that hold each word: many values for each key."""


def mapper(offset, line):
    document, _, body = line.partition("\t")
    number = int(document)
    for word in body.split():
        yield word, number


def reducer(word, documents):
    yield word, ",".join(map(str, sorted(set(documents))))
