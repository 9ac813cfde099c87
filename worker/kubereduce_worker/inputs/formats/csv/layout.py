"""Finds a CSV's delimiter and header, from its first lines.

The standard library parses those lines under each likely delimiter, and the readings are compared. Sniffers that
always answer take the rows before a bad one for a title, and so drop them silently; this one asks instead.
"""

import csv
import re
from collections import Counter
from typing import NamedTuple

from kubereduce_api import limits
from kubereduce_worker.inputs.files import InputFile
from kubereduce_worker.inputs.formats.lines import Lines

HEAD_LINES = 100
_DELIMITERS = ",;\t|"
_MAX_TITLES = 10
_NUMBER = re.compile(r"\s*[-+$€£]?\.?\d[\d.,:/ -]*(?:[eE][-+]?\d+)?%?\s*")

csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_BYTES))


class Layout(NamedTuple):
    delimiter: str
    names: list[str]
    width: int
    """More than there are names where a spreadsheet has added empty columns."""
    first_row: int
    """The offset after the header."""


class _Row(NamedTuple):
    line: int
    next_line: int
    fields: list[str]


class _Reading(NamedTuple):
    """The first rows that are not blank, under one delimiter."""

    delimiter: str
    titles: list[_Row]
    header: _Row
    body: list[_Row]

    @property
    def fitting(self) -> list[_Row]:
        return [row for row in self.body if len(row.fields) == len(self.header.fields)]

    @property
    def is_table(self) -> bool:
        return len(self.header.fields) > 1 and (not self.titles or 2 * len(self.fitting) > len(self.body))


def split_fields(text: str, delimiter: str) -> list[str]:
    return next(csv.reader([text], delimiter=delimiter), [])


def find_layout(file: InputFile, head: Lines, *, is_whole: bool) -> Layout | None:
    """None if the file has no rows. `head` starts at `input.headerRow`, if that is set."""
    settings = file.settings
    texts = [head.text(index) for index in range(len(head))]
    reading = _choose(file, texts, is_whole)
    if reading is None:
        if is_whole:
            return None
        raise file.fault(f"its first {len(head)} lines hold no whole row. Set input.headerRow, or check its quotes")
    header = reading.header
    if settings.columns and settings.header_row is None and tuple(header.fields) != settings.columns:
        return Layout(reading.delimiter, list(settings.columns), len(settings.columns), int(head.offsets[0]))
    for line, fault in head.faults.items():
        if line < header.next_line:
            raise file.fault(fault, int(head.offsets[line]))
    offset = int(head.offsets[header.line])
    if settings.header_row is None and not settings.columns and (doubt := _doubt(reading)):
        advice = "Set input.headerRow to the header's line or, if there is none, input.columns to the columns' names"
        raise file.fault(f"the header is ambiguous: {doubt}. {advice}", offset)
    names = list(settings.columns or _names(file, reading, offset))
    return Layout(reading.delimiter, names, len(settings.columns or header.fields), int(head.offsets[header.next_line]))


def _choose(file: InputFile, texts: list[str], is_whole: bool) -> _Reading | None:
    settings, everything = file.settings, "".join(texts)
    candidates = settings.delimiter or [delimiter for delimiter in _DELIMITERS if delimiter in everything]
    readings = [_read(file, texts, delimiter, is_whole) for delimiter in candidates]
    tables = [reading for reading in readings if reading and reading.is_table]
    if settings.columns:
        tables = [table for table in tables if len(table.header.fields) == len(settings.columns)]
    if not tables:
        return _read(file, texts, settings.delimiter or ",", is_whole, may_have_titles=False)
    best, *others = sorted(tables, key=lambda table: -len(table.fitting))
    if others and len(others[0].fitting) == len(best.fitting):
        both = f"{best.delimiter!r} and {others[0].delimiter!r}"
        raise file.fault(f"the delimiter is ambiguous: both {both} fit. Set input.delimiter", 0)
    return best


def _read(
    file: InputFile, texts: list[str], delimiter: str, is_whole: bool, *, may_have_titles: bool = True
) -> _Reading | None:
    rows = _parse(file, texts, delimiter, is_whole)
    if not rows:
        return None
    index = 0
    if may_have_titles and not (file.settings.header_row or file.settings.columns):
        index = next((index for index, row in enumerate(rows[: _MAX_TITLES + 1]) if any(row.fields[1:])), 0)
    return _Reading(delimiter, rows[:index], rows[index], rows[index + 1 :])


def _parse(file: InputFile, texts: list[str], delimiter: str, is_whole: bool) -> list[_Row]:
    rows: list[_Row] = []
    reader, line = csv.reader(texts, delimiter=delimiter), 0
    while line < len(texts):
        try:
            fields = next(reader)
        except csv.Error:
            if not rows and len(texts) == 1:
                raise file.fault(r"its lines end in a lone \r. Save it with \n or \r\n line ends", 0) from None
            fields = [texts[line]]
        if texts[line].strip(f"{delimiter} \t\r\n") and (is_whole or reader.line_num < len(texts)):
            rows.append(_Row(line, reader.line_num, fields))
        line = reader.line_num
    return rows


def _doubt(reading: _Reading) -> str | None:
    """Why the row that looks like the header might not be, if there is a reason."""
    header, fitting = reading.header, reading.fitting
    line = f"line {header.line + 1}"
    if reading.body and not fitting:
        row = reading.body[0]
        widths = f"{line} has {len(header.fields)} fields and line {row.line + 1} has {len(row.fields)}"
        return f"{widths}, with {reading.delimiter!r} as input.delimiter"
    columns = list(zip(header.fields, *(row.fields for row in fitting), strict=True))
    if any(not name and any(values) for name, *values in columns[1:]):  # pandas leaves its first column unnamed
        return f"{line} leaves a column unnamed"
    numeric = [(name, any(map(_NUMBER.fullmatch, values)) or not fitting) for name, *values in columns]
    if any(is_numeric and name and not _NUMBER.fullmatch(name) for name, is_numeric in numeric) and fitting:
        return None
    if number := next(filter(_NUMBER.fullmatch, header.fields), None):
        return f"{line} holds the value {number!r}, and so looks like data"
    if reading.titles:
        last = reading.titles[-1]
        if last.next_line == header.line and not (len(reading.titles) == 1 and len(last.fields) > 1 < len(columns) - 1):
            return f"it could be line {reading.titles[0].line + 1} or {line}"
    return None


def _names(file: InputFile, reading: _Reading, offset: int) -> list[str]:
    names = list(reading.header.fields)
    if "\0" in "".join(names):
        raise file.fault("its header holds NUL characters. Set input.encoding, perhaps to utf-16-le", offset)
    while len(names) > 1 and not names[-1] and not any(row.fields[len(names) - 1] for row in reading.fitting):
        names.pop()
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        problem = f"{count} columns of the header are named {name!r}" if name else f"{count} columns have no name"
        advice = "Set input.headerRow to the header's line, and input.columns to give the columns other names"
        raise file.fault(f"{problem}. {advice}", offset)
    return names
