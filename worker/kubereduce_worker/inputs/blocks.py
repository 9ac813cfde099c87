"""What a reader yields: blocks of good records, and a stand-in for each bad one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kubereduce_worker.pairs.columns import from_numbers

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Unreadable:
    path: str
    offset: int
    error: str
    record: str


class Block(ABC):
    """Up to about a megabyte of one file's records, in order. It may hold none, and only carry `nbytes`."""

    nbytes = 0
    """The stored bytes that this block accounts for. Those of a split's blocks add up to its size."""

    def __init__(self, path: str, keys: NDArray[Any]) -> None:
        self.path = path
        self._keys = keys

    def __len__(self) -> int:
        return len(self._keys)

    def keys(self) -> list[Any]:
        return self._keys.tolist()  # type: ignore[no-any-return]

    def records(self) -> tuple[list[Any], list[Any]]:
        """Keys and values. No two calls share a mutable value."""
        return self.keys(), self.values()

    @abstractmethod
    def values(self) -> list[Any]: ...

    @abstractmethod
    def batch(self) -> pa.RecordBatch:
        """The records as `batch_mapper` gets them."""


class ColumnBlock(Block):
    """Records that are one string or one run of bytes each."""

    def __init__(self, path: str, offsets: Integers, column: pa.Array, name: str) -> None:
        super().__init__(path, offsets)
        self._column = column
        self._name = name

    def values(self) -> list[Any]:
        return self._column.to_pylist()  # type: ignore[no-any-return]

    def batch(self) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([from_numbers(self._keys), self._column], ["offset", self._name])


class TableBlock(Block):
    """Records that are rows."""

    def __init__(self, path: str, keys: Integers, rows: pa.RecordBatch) -> None:
        super().__init__(path, keys)
        self._rows = rows

    def values(self) -> list[Any]:
        # A struct array builds its dicts a third faster than a batch does.
        return self._rows.to_struct_array().to_pylist()  # type: ignore[no-any-return]

    def batch(self) -> pa.RecordBatch:
        return self._rows


def empty_block(path: str) -> Block:
    return TableBlock(path, np.empty(0, np.int64), pa.RecordBatch.from_arrays([], []))


def binary_array(kind: pa.DataType, data: bytes, bounds: Integers) -> pa.Array:
    """The runs of `data` between neighbouring bounds, without a copy."""
    return pa.Array.from_buffers(kind, len(bounds) - 1, [None, pa.py_buffer(bounds.astype("i4")), pa.py_buffer(data)])


def around_faults(
    count: int, faults: Mapping[int, Unreadable], block: Callable[[int, int], Block]
) -> Iterator[Block | Unreadable]:
    """Of `count` records, yields the faulty ones and `block(first, stop)` for each run between them."""
    first = 0
    for index in [*sorted(faults), count]:
        if first < index:
            yield block(first, index)
        if index < count:
            yield faults[index]
        first = index + 1
