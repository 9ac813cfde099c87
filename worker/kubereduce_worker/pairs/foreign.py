"""The arrays that a `batch_mapper` yields, as columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from kubereduce_worker.errors import MisuseError
from kubereduce_worker.pairs.columns import NATIVE_TYPES, Pairs, is_pickled, take, to_column, to_python, tuple_column
from kubereduce_worker.pairs.keys import key_column

_ARRAYS = (pa.Array, pa.ChunkedArray, np.ndarray, list)
_WIDENED = {
    **{kind: kind for kind in NATIVE_TYPES.values()},
    **dict.fromkeys([pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()], pa.int64()),
    **dict.fromkeys([pa.float16(), pa.float32()], pa.float64()),
    **dict.fromkeys([pa.string(), pa.string_view()], pa.large_string()),
    **dict.fromkeys([pa.binary(), pa.binary_view()], pa.large_binary()),
    **dict.fromkeys([pa.timestamp("s"), pa.timestamp("ms"), pa.timestamp("ns")], pa.timestamp("us")),
}


def pairs_from_arrays(keys: Any, values: Any) -> Pairs:
    """Either side may be one scalar, which is repeated."""
    lengths = {len(side) for side in (keys, values) if isinstance(side, _ARRAYS)}
    if len(lengths) != 1:
        raise MisuseError(
            f"it gave {_describe(keys)} and {_describe(values)}: "
            "yield keys and values as Arrow or NumPy arrays of one length (values may be one scalar)"
        )
    (length,) = lengths
    return Pairs(_column(keys, length, is_key=True), _column(values, length, is_key=False))


def _describe(side: Any) -> str:
    return f"{len(side)} items" if isinstance(side, _ARRAYS) else f"a {type(side).__name__}"


def _column(side: Any, length: int, is_key: bool) -> pa.Array:
    from_python = key_column if is_key else to_column
    if not isinstance(side, _ARRAYS):
        one = from_python([side.as_py() if isinstance(side, pa.Scalar) else side])
        return (
            take(one, np.zeros(length, np.int8)) if one.null_count or one.type.num_fields else pa.repeat(one[0], length)
        )
    if isinstance(side, list):
        return from_python(side)
    if isinstance(side, np.ndarray):
        if side.ndim > 1:
            return from_python(list(map(tuple, side.tolist())) if is_key else list(side))
        if side.dtype.kind not in "biufM":
            return from_python(side.tolist())
        side = pa.array(side)
    # A copy, since the job may reuse its buffers.
    array = side.combine_chunks() if isinstance(side, pa.ChunkedArray) else side
    array = pa.concat_arrays([array.dictionary_decode() if pa.types.is_dictionary(array.type) else array])
    if is_key and pa.types.is_struct(array.type) and not array.null_count:
        fields = [_column(field, length, is_key) for field in array.flatten()]
        return _tuples(fields)
    try:
        return array.cast(_WIDENED[array.type])
    except (KeyError, pa.ArrowInvalid):
        return from_python(array.to_pylist())


def _tuples(fields: list[pa.Array]) -> pa.Array:
    if any(is_pickled(field.type) for field in fields):
        return key_column(list(zip(*map(to_python, fields), strict=True)))
    return tuple_column(fields)
