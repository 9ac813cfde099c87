"""Parquet parts, whose row groups end where the data alone says."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from kubereduce_api.limits import MIB
from kubereduce_api.spec import Output
from kubereduce_worker.outputs.parquet_types import from_native, from_python, list_offsets
from kubereduce_worker.outputs.unfit import Unfit

__all__ = ["from_native", "from_python", "read", "write"]

ROW_GROUP_BYTES = 16 * MIB
_READ_ROWS = 16_384


def write(path: Path, output: Output, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    for column in schema:
        if "struct<>" in str(column.type):
            raise Unfit(f"only empty dicts in the column {column.name!r}. Yield None, or set output.format to jsonl")
    with pq.ParquetWriter(
        str(path), schema, compression=output.compression or "snappy", write_page_index=True
    ) as writer:
        for group in _row_groups(batches):
            # Pages would end where the batches do, were they not made one.
            rows = pa.concat_batches(group)
            group.clear()
            writer.write_batch(rows, row_group_size=len(rows))


def read(path: Path, output: Output) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(str(path)) as file:
        for group in range(file.num_row_groups):
            yield from file.iter_batches(_READ_ROWS, row_groups=[group], use_threads=False)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[list[pa.RecordBatch]]:
    """A group ends with the row that fills it."""
    group: list[pa.RecordBatch] = []
    room = ROW_GROUP_BYTES
    for batch in batches:
        ends = np.cumsum(sum(map(_sizes, batch.columns), np.zeros(len(batch), np.int64)))
        start = 0
        while (last := int(np.searchsorted(ends, room))) < len(batch):
            group.append(batch[start : last + 1])
            yield group
            group, start, room = [], last + 1, int(ends[last]) + ROW_GROUP_BYTES
        if start < len(batch):
            group.append(batch[start:])
        room -= int(ends[-1])
    if group:
        yield group


def _sizes(column: pa.Array) -> NDArray[Any]:
    """Roughly the bytes that each item takes in memory."""
    kind = column.type
    sizes = np.full(len(column), 8)
    if pa.types.is_string(kind) or pa.types.is_binary(kind):
        sizes += pc.binary_length(column).fill_null(0).to_numpy()
    elif pa.types.is_struct(kind):
        for field in column.flatten():
            sizes += _sizes(field)
    elif pa.types.is_list(kind):
        totals = np.concatenate([[0], np.cumsum(_sizes(column.flatten()))])
        sizes += np.diff(totals[list_offsets(column)])
    return sizes
