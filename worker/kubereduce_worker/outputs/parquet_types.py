"""Values as Parquet's types. Arrow's own inference would make bytes of text and dates of datetimes without a word."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import accumulate, chain
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kubereduce_api.limits import MAX_KEY_DEPTH
from kubereduce_worker.outputs.numpy_values import NUMPY_TYPES, from_numpy
from kubereduce_worker.outputs.shape import check_width, conflict, tuple_fields
from kubereduce_worker.outputs.strings import text_column
from kubereduce_worker.outputs.unfit import Unfit, unfit_type

_SCALARS = {
    bool: pa.bool_(),
    int: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    bytes: pa.binary(),
    datetime: pa.timestamp("us"),  # before date, of which it is a subclass
    date: pa.date32(),
    time: pa.time64("us"),
    timedelta: pa.duration("us"),
}
_FAMILIES = {kind: kind for kind in (*_SCALARS, Decimal, dict, tuple, list)} | {bytearray: bytes}
_SHORT_OFFSETS = {pa.large_string(): pa.string(), pa.large_binary(): pa.binary()}
_DECIMAL_DIGITS = 38
_MOST_GAPS = 1 << 21
CONVERSION_ERRORS = (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError)


class TooSparse(Unfit):
    """Nulls for the keys that dicts lack would fill the memory. Fewer rows at a time may fit."""


def from_native(column: pa.Array) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(column))
    if pa.types.is_struct(column.type):
        return _tuples([from_native(field) for field in column.flatten()], None)
    return column.cast(_SHORT_OFFSETS.get(column.type, column.type))


def from_python(items: Sequence[Any], column: str, depth: int = 0) -> pa.Array:
    kinds = set(map(type, items)) - {NoneType}
    if any(issubclass(kind, NUMPY_TYPES) for kind in kinds):
        items = [from_numpy(item) if isinstance(item, NUMPY_TYPES) else item for item in items]
        kinds = set(map(type, items)) - {NoneType}
    families = set(map(_family, kinds))
    if not families:
        return pa.nulls(len(items))
    family, *others = [float] if families == {int, float} else sorted(families, key=str)
    if others:
        raise conflict(column, family.__name__, others[0].__name__)
    if family in (dict, tuple, list):
        return _nested(items, family, column, depth + 1)
    try:
        return text_column(items, _scalar_type(items, family, column))
    except CONVERSION_ERRORS as error:
        raise out_of_range(column, error) from None


def widen(column: pa.Array | None, count: int, kind: pa.DataType) -> pa.Array:
    """Arrow's own cast gives an invalid array for nulls inside a list."""
    if column is None or column.null_count == count:
        return pa.nulls(count, kind)
    if column.type == kind:
        return column
    if not pa.types.is_nested(kind):
        return column.cast(kind)
    mask = column.is_null() if column.null_count else None
    if pa.types.is_struct(kind):
        present = dict(zip(column.type.names, column.flatten(), strict=True))
        fields = [widen(present.get(field.name), count, field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=mask)
    items = column.flatten()
    return pa.ListArray.from_arrays(list_offsets(column), widen(items, len(items), kind.value_type), mask=mask)


def list_offsets(column: pa.Array) -> NDArray[np.int32]:
    """Where each list starts in `column.flatten()`, and where the last one ends."""
    return np.cumsum(np.insert(column.value_lengths().fill_null(0).to_numpy(), 0, 0), dtype=np.int32)


def entry_names(dicts: Iterable[dict[Any, Any]]) -> list[str]:
    """In the order first seen."""
    names = list(dict.fromkeys(chain.from_iterable(dicts)))
    for name in names:
        if not isinstance(name, str):
            problem = f"a dict with a key of type {type(name).__name__}, which cannot name a column"
            raise Unfit(f"{problem}. Use strings, or set output.format to jsonl")
    return list(text_column(names).to_pylist())


def check_gaps(dicts: Iterable[dict[Any, Any]], cells: int) -> None:
    if cells - sum(map(len, dicts)) > _MOST_GAPS:
        raise TooSparse("so many dicts with so few keys in common. Set output.format to jsonl")


def out_of_range(column: str, error: Exception) -> Unfit:
    return Unfit(f"a number in the column {column.lstrip('.')!r} exactly ({error}). Set output.format to csv or jsonl")


def _family(kind: type) -> type:
    for base, family in _FAMILIES.items():
        if issubclass(kind, base):
            return family
    raise unfit_type(kind, "pickle")


def _scalar_type(items: Sequence[Any], family: type, column: str) -> pa.DataType:
    if family is Decimal:
        exponents = [item.as_tuple().exponent for item in items if item is not None and item.is_finite()]
        return pa.decimal128(_DECIMAL_DIGITS, min(_DECIMAL_DIGITS, -min([0, *exponents])))
    if family in (datetime, time):
        are_naive = {item.utcoffset() is None for item in items if item is not None}
        if family is time and False in are_naive:
            raise Unfit("a time of day with a time zone. Set output.format to csv or jsonl")
        if len(are_naive) > 1:
            raise conflict(column, "datetimes with a time zone", "others without")
        if False in are_naive:
            return pa.timestamp("us", "UTC")
    return _SCALARS[family]


def _nested(items: Sequence[Any], family: type, column: str, depth: int) -> pa.Array:
    if depth > MAX_KEY_DEPTH:
        raise Unfit(f"a value nested more than {MAX_KEY_DEPTH} deep. Set output.format to jsonl or pickle")
    present = [item for item in items if item is not None]
    mask = pa.array([item is None for item in items]) if len(present) < len(items) else None
    if family is list:
        offsets = pa.array(accumulate((len(item or ()) for item in items), initial=0), pa.int32())
        return pa.ListArray.from_arrays(
            offsets, from_python(list(chain.from_iterable(present)), column, depth), mask=mask
        )
    if family is dict:
        names = entry_names(present)
        check_width(len(names))
        check_gaps(present, len(items) * len(names))
        if not names:
            return pa.array(items, pa.struct([]))
        entries = [
            from_python([item.get(n) if item else None for item in items], f"{column}.{n}", depth) for n in names
        ]
        return pa.StructArray.from_arrays(entries, names, mask=mask)
    width, *others = sorted(set(map(len, present)))
    if others:
        raise conflict(column, f"tuples of {width}", f"tuples of {others[0]} (a list may vary in length)")
    if not width:
        raise Unfit("an empty tuple. Yield a list, or set output.format to jsonl")
    fields = [from_python([item and item[at] for item in items], f"{column}.{at}", depth) for at in range(width)]
    return _tuples(fields, mask)


def _tuples(fields: Sequence[pa.Array], mask: pa.Array | None) -> pa.Array:
    return pa.StructArray.from_arrays(fields, fields=tuple_fields([field.type for field in fields]), mask=mask)
