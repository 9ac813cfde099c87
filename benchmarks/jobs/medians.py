"""The median temperature at each latitude: float keys and values."""

from statistics import median


def mapper(offset, line):
    latitude, temperature = line.split(",")
    yield float(latitude), float(temperature)


def reducer(latitude, temperatures):
    yield latitude, median(temperatures)
