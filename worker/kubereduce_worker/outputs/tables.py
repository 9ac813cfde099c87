"""CSV and Parquet: pairs as rows. The columns are known only after the last pair, so rows wait on disk until then."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa

from kubereduce_api.reasons import Reason
from kubereduce_api.spec import Output
from kubereduce_worker.errors import TaskError
from kubereduce_worker.outputs.parquet_types import (
    CONVERSION_ERRORS,
    TooSparse,
    check_gaps,
    entry_names,
    out_of_range,
    widen,
)
from kubereduce_worker.outputs.shape import ENTRY, KEY, VALUE, Layout, Shape, check_width
from kubereduce_worker.outputs.unfit import Unfit, cut, encode_or_blame
from kubereduce_worker.pairs import Pairs, is_pickled, to_python

TABLE_FORMATS = ("csv", "parquet")
_MOST_CELLS = 1 << 20  # in memory at once, however many columns the dicts spread into

Rows = tuple[int, dict[str, pa.Array]]
"""A number of rows, and their columns by source."""


class TableFormat(Protocol):
    def from_native(self, column: pa.Array) -> pa.Array: ...
    def from_python(self, items: list[Any], column: str) -> pa.Array: ...
    def write(self, path: Path, output: Output, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None: ...
    def read(self, path: Path, output: Output) -> Iterator[pa.RecordBatch]: ...


def table_format(output: Output) -> TableFormat:
    if output.format == "csv":
        from kubereduce_worker.outputs import csv

        return csv
    from kubereduce_worker.outputs import parquet

    return parquet


def write_table(path: Path, output: Output, batches: Iterable[Pairs], beat: Callable[[], None]) -> Shape:
    shape = Shape()
    spool_path = path.with_suffix(".rows")
    with spool_path.open("w+b") as spool:
        spool_path.unlink()

        def add(pairs: Pairs) -> Shape:
            merged = shape
            for rows, rows_shape in _as_rows(pairs, output):
                merged = merged.merge(rows_shape)
                pickle.dump(rows, spool, 5)
            merged.layout(output.columns)
            return merged

        for pairs in batches:
            shape = encode_or_blame(add, pairs, output.format)
        spool.seek(0)
        _write_rows(path, output, shape, (pickle.load(spool) for _ in iter(lambda: spool.peek(1)[:1], b"")), beat)
    return shape


def needs_rewriting(own: Shape, merged: Shape, output: Output) -> bool:
    layout, wanted = own.layout(output.columns), merged.layout(output.columns)
    if list(layout) != list(wanted) or any(s in own.types and s != wanted[name] for name, s in layout.items()):
        return True
    return output.format == "parquet" and own.schema(layout) != merged.schema(wanted)


def rewrite_table(
    source: Path, target: Path, output: Output, own: Shape, merged: Shape, beat: Callable[[], None]
) -> None:
    """Gives a part the columns of the whole output."""
    sources = own.layout(output.columns).values()
    rows = (
        (len(batch), {s: column for s, column in zip(sources, batch.columns, strict=True) if s in own.types})
        for batch in table_format(output).read(source, output)
    )
    _write_rows(target, output, merged, rows, beat)


@contextmanager
def fitting(output: Output) -> Iterator[None]:
    """For what does not fit only when pairs are taken together, so that no one key is to blame."""
    try:
        yield
    except Unfit as error:
        raise TaskError(Reason.INVALID_JOB, f"{output.format} output cannot hold {error}") from None


def _as_rows(pairs: Pairs, output: Output) -> Iterator[tuple[Rows, Shape]]:
    try:
        rows = _convert(pairs, output)
    except TooSparse:
        if len(pairs.keys) == 1:
            raise
    else:
        yield rows
        return
    half = len(pairs.keys) // 2
    yield from _as_rows(cut(pairs, 0, half), output)
    yield from _as_rows(cut(pairs, half, len(pairs.keys)), output)


def _convert(pairs: Pairs, output: Output) -> tuple[Rows, Shape]:
    table = table_format(output)
    keys = (
        table.from_python(to_python(pairs.keys), KEY) if is_pickled(pairs.keys.type) else table.from_native(pairs.keys)
    )
    if not is_pickled(pairs.values.type):
        return _with_shape({KEY: keys, VALUE: table.from_native(pairs.values)}, has_dicts=False)
    values = to_python(pairs.values)
    dicts = [value if isinstance(value, dict) else {} for value in values]
    names = entry_names(dicts)
    if output.columns:
        names = list(filter(set(output.columns).__contains__, names))
    check_width(len(names))
    check_gaps(dicts, len(dicts) * len(names))
    plain = [None if isinstance(value, dict) else value for value in values]
    columns = {KEY: keys, VALUE: table.from_python(plain, VALUE)}
    columns |= {ENTRY + name: table.from_python([row.get(name) for row in dicts], ENTRY + name) for name in names}
    return _with_shape(columns, has_dicts=any(issubclass(kind, dict) for kind in set(map(type, values))))


def _leaves(kind: pa.DataType) -> int:
    return sum(_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def _with_shape(columns: dict[str, pa.Array], *, has_dicts: bool) -> tuple[Rows, Shape]:
    count = len(columns[KEY])
    kept = {s: column for s, column in columns.items() if s.startswith(ENTRY) or column.null_count < count}
    shape = Shape({source: column.type for source, column in kept.items()}, has_dicts, has_rows=True)
    return (count, {source: column for source, column in kept.items() if column.null_count < count}), shape


def _write_rows(path: Path, output: Output, shape: Shape, rows: Iterable[Rows], beat: Callable[[], None]) -> None:
    layout = shape.layout(output.columns)
    schema = shape.schema(layout)
    step = max(1, _MOST_CELLS // sum(map(_leaves, schema.types)))

    def batches() -> Iterator[pa.RecordBatch]:
        for count, columns in rows:
            for at in range(0, count, step):
                beat()
                yield _conform(
                    {s: c.slice(at, step) for s, c in columns.items()}, min(step, count - at), layout, schema
                )

    with fitting(output):
        table_format(output).write(path, output, schema, batches())


def _conform(columns: dict[str, pa.Array], count: int, layout: Layout, schema: pa.Schema) -> pa.RecordBatch:
    arrays = []
    for source, field in zip(layout.values(), schema, strict=True):
        try:
            arrays.append(widen(columns.get(source), count, field.type))
        except CONVERSION_ERRORS as error:
            raise out_of_range(field.name, error) from None
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
