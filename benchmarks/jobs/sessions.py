"""Each user's sessions, which 30 idle minutes end, and bytes: many small groups of tuples."""


def mapper(offset, line):
    user, second, size = line.split(",")
    yield user, (int(second), int(size))


def reducer(user, visits):
    sessions = total = last = 0
    for second, size in sorted(visits):
        sessions += second - last > 1800
        last, total = second, total + size
    yield user, f"{sessions},{total}"
