"""The fixed and file formats: a record is a run of bytes of a known length."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kubereduce_worker.inputs.blocks import Block, ColumnBlock, Unreadable, binary_array
from kubereduce_worker.inputs.source import Source


def read_fixed(source: Source) -> Iterator[Block | Unreadable]:
    size, (start, end) = source.file.settings.record_size, source.piece.span
    offset = start + -start % size
    if offset >= end:
        return
    held, length = [], 0
    for chunk in source.chunks(offset):
        held.append(chunk)
        length += len(chunk)
        if length < size:
            continue
        data = b"".join(held)
        count = min(length // size, -((offset - end) // size))
        bounds = np.arange(count + 1) * size
        yield ColumnBlock(source.file.url, offset + bounds[:-1], binary_array(pa.binary(), data, bounds), "record")
        offset += count * size
        if offset >= end:
            return
        held, length = [data[count * size :]], length - count * size
    if length:
        error = f"the file ends {length} bytes into a record of {size}. Check input.recordSize"
        yield Unreadable(source.file.url, offset, error, b"".join(held).decode(errors="backslashreplace"))


class FileBlock(Block):
    def __init__(self, path: str, content: bytes) -> None:
        super().__init__(path, np.array([path], object))
        self._content = content

    def values(self) -> list[Any]:
        return [self._content]

    def batch(self) -> pa.RecordBatch:
        content = binary_array(pa.binary(), self._content, np.array([0, len(self._content)]))
        return pa.RecordBatch.from_arrays([pa.array([self.path]), content], ["path", "content"])


def read_file(source: Source) -> Iterator[Block]:
    chunks, length = [], 0
    for chunk in source.chunks():
        chunks.append(chunk)
        length += len(chunk)
        source.file.check_record_size(length, 0, "Read it in parts, with another input.format")
    block = FileBlock(source.file.url, b"".join(chunks))
    chunks.clear()
    yield block
