"""Each item of a column as `json.dumps` would write it, but with non-ASCII text unescaped and dates in ISO form."""

import json
from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kubereduce_worker.outputs.numpy_values import NUMPY_TYPES, from_numpy
from kubereduce_worker.outputs.strings import TEXT, concatenate, escape, fill_null, literal, text_column
from kubereduce_worker.outputs.unfit import Unfit, not_unicode, unfit_type
from kubereduce_worker.pairs import is_pickled, to_python

_ESCAPES = {character: json.dumps(character)[1:-1] for character in ("\\", '"', *map(chr, range(32)))}
# No UTF-8 output can hold this, so it can stand between the items of a list that is encoded in one call.
_DIVIDER = "\ud800"
# Between these, Arrow and Python write a float with the same digits and no exponent.
_SMALLEST_PLAIN, _LARGEST_PLAIN = 1e-4, 1e10


def _as_json(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, NUMPY_TYPES):
        return from_numpy(value)
    raise _not_json(type(value))


def _not_json(kind: type) -> Unfit:
    if issubclass(kind, bytes | bytearray):
        return unfit_type(kind, "text, fixed or parquet")
    return unfit_type(kind, "parquet" if kind is Decimal else "pickle")


_encode = json.JSONEncoder(ensure_ascii=False, check_circular=False, default=_as_json).encode


def json_column(column: pa.Array) -> pa.Array:
    if is_pickled(column.type):
        return text_column(json_texts(to_python(column)))
    if pa.types.is_large_string(column.type):
        texts = concatenate('"', escape(column, _ESCAPES), '"')
    else:
        texts = bare_column(column)
        if pa.types.is_temporal(column.type):
            texts = concatenate('"', texts, '"')
    return fill_null(texts, "null")


def bare_column(column: pa.Array) -> pa.Array:
    """A native column as JSON, except that strings and dates have no quotes, and nulls stay null."""
    kind = column.type
    if column.null_count == len(column):
        return pa.nulls(len(column), TEXT)
    if pa.types.is_struct(kind):
        first, *others = map(json_column, column.flatten())
        return concatenate("[", first, *(piece for other in others for piece in (", ", other)), "]")
    if pa.types.is_large_binary(kind):
        raise _not_json(bytes)
    if pa.types.is_floating(kind):
        return _floats(column)
    texts = column.cast(TEXT)
    if pa.types.is_timestamp(kind):
        return pc.replace_substring(pc.replace_substring(texts, " ", "T"), ".000000", "")
    return texts


def json_texts(items: Sequence[Any]) -> list[str]:
    if not items:
        return []
    divided: list[Any] = [_DIVIDER] * (2 * len(items) - 1)
    divided[::2] = items
    try:
        texts = _encode(divided)[1:-1].split(f', "{_DIVIDER}", ')
    except (TypeError, ValueError, RecursionError) as error:
        raise Unfit(f"this value, which is not JSON ({error}). Convert it, or set output.format to pickle") from None
    if len(texts) != len(items):
        raise not_unicode()
    return texts


def _floats(column: pa.Array) -> pa.Array:
    numbers = column.to_numpy(zero_copy_only=False)
    texts = column.cast(TEXT)
    with np.errstate(invalid="ignore"):
        sizes = np.abs(numbers)
        is_plain = ((sizes >= _SMALLEST_PLAIN) & (sizes < _LARGEST_PLAIN)) | (sizes == 0)
        is_whole = numbers == np.trunc(numbers)
    if is_whole.any():
        texts = concatenate(texts, pc.if_else(is_whole, literal(".0"), literal("")))
    if is_plain.all():
        return texts
    others = pc.and_(~is_plain, column.is_valid())
    written = _encode(column.filter(others).to_pylist())[1:-1]
    return pc.replace_with_mask(texts, others, pa.array(written.split(", "), TEXT)) if written else texts
