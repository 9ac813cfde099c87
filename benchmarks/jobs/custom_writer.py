"""Copies lines, writing them with its own code."""


def mapper(offset, line):
    yield offset, line


def writer(pairs, file, ctx):
    for _, line in pairs:
        file.write(f"{line}\n".encode())
