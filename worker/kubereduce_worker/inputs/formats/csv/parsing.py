"""Turns rows into records: Arrow parses a block at once, and the standard library one that holds a bad row."""

import csv
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kubereduce_worker.inputs.blocks import Block, Integers, TableBlock, Unreadable, around_faults
from kubereduce_worker.inputs.formats.csv.layout import Layout
from kubereduce_worker.inputs.formats.lines import CR, LF, Lines

_BOM = "\ufeff".encode()


def parse_rows(path: str, rows: Lines, layout: Layout) -> Iterator[Block | Unreadable]:
    kept = _not_blank(rows, layout.dialect.delimiter)
    if not len(kept):
        return iter(())
    faults: dict[int, Unreadable] = {}
    batch = _parse_in_bulk(rows, kept, layout)
    if batch is None:
        batch, faults = _parse_singly(path, rows, kept, layout)
    offsets = rows.offsets[kept]
    return around_faults(len(kept), faults, lambda a, b: TableBlock(path, offsets[a:b], batch[a:b]))


def _not_blank(rows: Lines, delimiter: str) -> Integers:
    """Spreadsheets write a blank row as its delimiters alone."""
    filler = f"{delimiter} \t\r\n".encode()
    is_filler = np.zeros(256, bool)
    is_filler[list(filler)] = True
    blank = is_filler[rows.codes[rows.bounds[:-1]]]
    suspects = np.flatnonzero(blank)
    spans = zip(rows.bounds[suspects].tolist(), rows.bounds[suspects + 1].tolist(), strict=True)
    blank[suspects] = [not rows.data[start:end].strip(filler) for start, end in spans]
    return np.flatnonzero(~blank)


def _parse_in_bulk(rows: Lines, kept: Integers, layout: Layout) -> pa.RecordBatch | None:
    """None if any row is bad, or is one that Arrow would read in its own way."""
    data = rows.data if len(kept) == len(rows) else rows.only(kept)
    if rows.faults or layout.dialect.is_spaced or data.startswith(_BOM) or _has_lone_return(data):
        return None
    numbers = [str(number) for number in range(layout.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=numbers, use_threads=False, block_size=len(data) + 1),
            pyarrow.csv.ParseOptions(delimiter=layout.dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbers, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    named, unnamed = columns[: len(layout.names)], columns[len(layout.names) :]
    if len(table) != len(kept) or any(column.view(pa.binary()).total_values_length for column in unnamed):
        return None
    return pa.RecordBatch.from_arrays(named, layout.names)


def _has_lone_return(data: bytes) -> bool:
    if b"\r" not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    return bool(((codes[:-1] == CR) & (codes[1:] != LF)).any())


def _parse_singly(
    path: str, rows: Lines, kept: Integers, layout: Layout
) -> tuple[pa.RecordBatch, dict[int, Unreadable]]:
    """A bad row leaves empty strings in its place."""
    count = len(layout.names)
    table, faults = [], {}
    for place, index in enumerate(kept.tolist()):
        try:
            fields = layout.dialect.split(rows.text(index))
            problem = _misfit(fields, layout)
        except csv.Error:
            fields, problem = [], r"the row holds a lone \r. Put its field in quotes, or end lines with \n or \r\n"
        if problem := rows.faults.get(index, problem):
            fields, faults[place] = [""] * count, rows.unreadable(path, index, problem)
        table.append(fields[:count])
    columns = [pa.array(column, pa.string()) for column in zip(*table, strict=True)]
    return pa.RecordBatch.from_arrays(columns, layout.names), faults


def _misfit(fields: list[str], layout: Layout) -> str | None:
    if len(fields) != layout.width:
        advice = "Put quotes around a field that holds it, or check input.delimiter, input.headerRow and input.columns"
        widths = f"the row's width is {len(fields)} in place of {layout.width}"
        return f"{widths}, with the delimiter {layout.dialect.delimiter!r}. {advice}"
    if any(fields[len(layout.names) :]):
        return "the row has a value in a column with no name. Name every column with input.columns and input.headerRow"
    return None
