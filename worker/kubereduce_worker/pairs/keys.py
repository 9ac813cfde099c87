"""What a key is, and the bytes that stand for it when keys are compared or hashed.

Two keys have the same bytes exactly when they are one key, and the bytes sort as the keys do. `_key_bytes` defines
them; the column forms must agree with it, or one key would reach two partitions.
"""

import math
import struct
import sys
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kubereduce_api.limits import MAX_KEY_DEPTH
from kubereduce_worker.errors import MisuseError
from kubereduce_worker.pairs.columns import (
    NATIVE_TYPES,
    is_pickled,
    is_tuple,
    is_variable_width,
    native_column,
    to_column,
    to_python,
)

# Unlike kinds sort in this order.
_NONE, _NUMBER, _TEXT, _BYTES, _DATE, _NAIVE_TIME, _AWARE_TIME, _TUPLE = (bytes([tag]) for tag in range(1, 9))
_END, _ESCAPED_END = b"\0", b"\0\xff"
_SHORT_TEXT = 20
_SIGN = 1 << 63
_NO_REMAINDER = 1 << 15
_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


def plain_key(key: Any, depth: int = 0) -> Any:
    """`key` with NumPy scalars and strings' subclasses as their Python value."""
    if type(key) in NATIVE_TYPES:
        return key
    if isinstance(key, tuple):
        if depth == MAX_KEY_DEPTH:
            raise MisuseError(f"a key nests more than {MAX_KEY_DEPTH} tuples deep: flatten it")
        members = [plain_key(member, depth + 1) for member in key]
        return key._make(members) if hasattr(key, "_make") else tuple(members)
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, np.datetime64) and key.astype("datetime64[us]") == key and not isinstance(key.item(), date):
        key = key.astype("datetime64[us]")  # finer units have no Python type, and would turn into integers
    if isinstance(key, np.generic) and type(item := key.item()) in NATIVE_TYPES:
        return item
    if isinstance(key, int | float | bytes | date):
        return key
    advice = " Use a tuple in place of a list." if isinstance(key, list) else ""
    raise MisuseError(
        f"a key cannot be a {type(key).__name__}: keys are None, bool, int, float, str, bytes, date, datetime, "
        f"or tuples of those.{advice}"
    )


def key_column(keys: Sequence[Any]) -> pa.Array:
    column = _short_text_column(keys) or native_column(keys)
    return to_column(list(map(plain_key, keys))) if column is None else column


def _short_text_column(keys: Sequence[Any]) -> pa.Array | None:
    """For the commonest keys, `join` checks the types and copies the text in half the time that Arrow takes."""
    if not keys or type(keys[0]) is not str or len(keys[0]) > _SHORT_TEXT:
        return None
    try:
        joined = "\0".join(keys).encode()
    except (TypeError, UnicodeEncodeError):
        return None
    gaps = np.flatnonzero(np.frombuffer(joined, np.uint8) == 0)
    if len(gaps) != len(keys) - 1:
        return None
    text = "".join(keys).encode()
    offsets = np.concatenate([[0], gaps - np.arange(len(gaps)), [len(text)]])
    return pa.Array.from_buffers(pa.large_string(), len(keys), [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def is_same_key(one: Any, other: Any) -> bool:
    return _key_bytes(plain_key(one)) == _key_bytes(plain_key(other))


def comparable(keys: pa.Array) -> pa.Array:
    """A column of integers or bytes that groups and sorts as `keys` do, among themselves only."""
    if keys.null_count == 0 and (is_variable_width(keys.type) or pa.types.is_int64(keys.type)):
        return keys
    return order_bytes(keys)


def order_bytes(keys: pa.Array, nested: bool = False) -> pa.Array:
    kind = keys.type
    if is_pickled(kind) or pa.types.is_null(kind):
        return pa.array([_key_bytes(key, nested) for key in to_python(keys)], pa.large_binary())
    if is_tuple(kind):
        return _join(_TUPLE, *(order_bytes(field, nested=True) for field in keys.flatten()), _END)
    if is_variable_width(kind):
        tag, data = _TEXT if pa.types.is_large_string(kind) else _BYTES, keys.view(pa.large_binary())
        encoded = _join(tag, _escape(data), _END) if nested else _join(tag, data)
    else:
        encoded = _fixed_width_bytes(keys)
    return pc.if_else(keys.is_valid(), encoded, pa.scalar(_NONE, pa.large_binary())) if keys.null_count else encoded


def _escape(data: pa.Array) -> pa.Array:
    content = data.buffers()[2]
    return (
        data
        if content is None or np.frombuffer(content, np.uint8).all()
        else pc.replace_substring(data, _END, _ESCAPED_END)
    )


def _join(*parts: bytes | pa.Array) -> pa.Array:
    columns = [pa.scalar(part, pa.large_binary()) if isinstance(part, bytes) else part for part in (*parts, b"")]
    return pc.binary_join_element_wise(*columns)


def _fixed_width_bytes(keys: pa.Array) -> pa.Array:
    if pa.types.is_floating(keys.type):
        return _records(_NUMBER, _float_order(keys.fill_null(0).to_numpy()), np.full(len(keys), _NO_REMAINDER))
    is_date = pa.types.is_date(keys.type)
    integers = (keys.view(pa.int32()) if is_date else keys).cast(pa.int64()).fill_null(0).to_numpy()
    if pa.types.is_temporal(keys.type):
        return _records(_DATE if is_date else _NAIVE_TIME, integers.view(np.uint64) ^ np.uint64(_SIGN))
    nearest = integers.astype(np.float64)
    # `nearest` can be 2**63, which int64 cannot hold. Unsigned arithmetic wraps to the right difference.
    magnitude = np.abs(nearest).astype(np.uint64)
    remainder = (integers.view(np.uint64) - np.where(nearest < 0, -magnitude, magnitude)).view(np.int64)
    return _records(_NUMBER, _float_order(nearest), remainder + _NO_REMAINDER)


def _float_order(floats: NDArray[np.float64]) -> NDArray[np.uint64]:
    bits = np.where(floats == 0, 0.0, floats).view(np.uint64)
    ordered = np.where(floats < 0, ~bits, bits | np.uint64(_SIGN))
    ordered[np.isnan(floats)] = 2 * _SIGN - 1
    return ordered


def _records(tag: bytes, *fields: NDArray[np.integer]) -> pa.Array:
    layout = [("tag", "S1"), ("value", ">u8"), ("remainder", ">u2")][: len(fields) + 1]
    records = np.empty(len(fields[0]), layout)
    for (name, _), content in zip(layout, (tag, *fields), strict=True):
        records[name] = content
    offsets = np.arange(len(records) + 1) * records.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))]
    return pa.Array.from_buffers(pa.large_binary(), len(records), buffers)


def _key_bytes(key: Any, nested: bool = False) -> bytes:
    if key is None:
        return _NONE
    if isinstance(key, str | bytes):
        tagged = _TEXT + key.encode("utf-8", "surrogatepass") if isinstance(key, str) else _BYTES + key
        return tagged.replace(_END, _ESCAPED_END) + _END if nested else tagged
    if isinstance(key, int | float):
        return _NUMBER + _number_bytes(key)
    if isinstance(key, tuple):
        return b"".join([_TUPLE, *(_key_bytes(member, nested=True) for member in key), _END])
    if not isinstance(key, datetime):
        tag, distance = _DATE, key.toordinal() - _EPOCH.toordinal()
    elif key.utcoffset() is None:
        tag, distance = _NAIVE_TIME, (key.replace(tzinfo=None) - _EPOCH) // _MICROSECOND
    else:
        tag, distance = _AWARE_TIME, (key - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND
    return tag + struct.pack(">Q", distance + _SIGN)


def _number_bytes(number: int | float) -> bytes:
    """The nearest float, then how far an integer lies from it, so that all numbers share one order."""
    if isinstance(number, float):
        nearest, remainder = number, 0
    else:
        nearest = float(max(-sys.float_info.max, min(number, sys.float_info.max)))
        remainder = number - int(nearest)
    (bits,) = struct.unpack(">Q", struct.pack(">d", nearest or 0.0))
    ordered = 2 * _SIGN - 1 if math.isnan(nearest) else bits ^ (2 * _SIGN - 1) if nearest < 0 else bits | _SIGN
    if abs(remainder) < _NO_REMAINDER - 1:
        return struct.pack(">QH", ordered, remainder + _NO_REMAINDER)
    length = remainder.bit_length() // 8 + 1
    header = (0xFFFF, length) if remainder > 0 else (0, 0xFFFFFFFF - length)
    return struct.pack(">QHI", ordered, *header) + remainder.to_bytes(length, signed=True)
