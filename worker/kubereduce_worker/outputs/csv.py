"""CSV parts. Cells are quoted only where they must be, and an empty string is `""` so that it differs from None."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kubereduce_api.limits import MIB
from kubereduce_api.spec import Output
from kubereduce_worker.outputs.files import create_part, open_part
from kubereduce_worker.outputs.json_text import bare_column, json_texts
from kubereduce_worker.outputs.numpy_values import NUMPY_TYPES, from_numpy
from kubereduce_worker.outputs.strings import (
    TEXT,
    characters_in,
    concatenate,
    contents,
    escape,
    fill_null,
    text_column,
)
from kubereduce_worker.pairs.columns import native_column, offsets_of

_NEED_QUOTES = ',"\r\n'
_READ_BYTES = MIB


def from_native(column: pa.Array) -> pa.Array:
    return pa.nulls(len(column)) if column.null_count == len(column) else bare_column(column)


def from_python(items: Sequence[Any], column: str) -> pa.Array:
    if (native := native_column(items)) is not None:
        return from_native(native)
    cells = list(map(_bare_text, items))
    others = iter(json_texts([item for item, cell in zip(items, cells, strict=True) if cell is ...]))
    return from_native(text_column([next(others) if cell is ... else cell for cell in cells]))


def _bare_text(item: Any) -> Any:
    """An ellipsis for what is written as JSON."""
    if isinstance(item, NUMPY_TYPES):
        item = from_numpy(item)
    if item is None or isinstance(item, str):
        return item
    if isinstance(item, date | time):
        return item.isoformat()
    return str(item) if isinstance(item, Decimal) else ...


def write(path: Path, output: Output, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    with create_part(path, output) as file:
        file.write(",".join(_quoted(text_column(schema.names)).to_pylist()).encode() + b"\n")
        for batch in batches:
            # Readers pass over blank lines, so a row of one cell is never empty.
            cells = [fill_null(_quoted(c.cast(TEXT)), '""' if len(schema) == 1 else "") for c in batch.columns]
            pieces = [piece for cell in cells for piece in (cell, ",")]
            file.write(contents(concatenate(*pieces[:-1], "\n")))


def _quoted(cells: pa.Array) -> pa.Array:
    needs_quotes = pa.array(np.diff(offsets_of(cells)) == 0)
    for character in characters_in(cells, _NEED_QUOTES):
        needs_quotes = pc.or_kleene(needs_quotes, pc.match_substring(cells, character))
    if not needs_quotes.true_count:
        return cells
    return pc.if_else(needs_quotes, concatenate('"', escape(cells, {'"': '""'}), '"'), cells)


def read(path: Path, output: Output) -> Iterator[pa.RecordBatch]:
    """Reads back what `write` wrote, with every cell a string or null."""
    from pyarrow import csv

    with open_part(path, output) as file:

        def whole_rows(at_least: int) -> bytes:
            pieces = [file.read(at_least), file.readline()]
            quotes = pieces[0].count(b'"') + pieces[1].count(b'"')
            while quotes % 2 and pieces[-1]:
                pieces.append(file.readline())
                quotes += pieces[-1].count(b'"')
            return b"".join(pieces)

        header = whole_rows(0)
        parsing = csv.ParseOptions(newlines_in_values=True)
        conversion = csv.ConvertOptions(
            default_column_type=TEXT, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        )
        while rows := whole_rows(_READ_BYTES):
            data = b"\n" + header + rows  # a first name that starts like a byte order mark is not one
            one_block = csv.ReadOptions(block_size=len(data) + 1, use_threads=False)
            yield from csv.read_csv(pa.py_buffer(data), one_block, parsing, conversion).to_batches()
