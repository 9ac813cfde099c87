"""The formats in which a pair's bytes do not depend on any other pair."""

import io
import pickle
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from kubereduce_worker.outputs.json_text import json_column, json_texts
from kubereduce_worker.outputs.strings import concatenate, contents, escape, fill_null, literal, text_column
from kubereduce_worker.outputs.unfit import Unfit, unfit_type
from kubereduce_worker.pairs import Pairs, is_pickled, to_python
from kubereduce_worker.pairs.columns import is_immutable, is_variable_width

TSV_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def _tsv(pairs: Pairs) -> pa.Buffer:
    return contents(concatenate(_tsv_cells(pairs.keys), "\t", _tsv_cells(pairs.values), "\n"))


def _tsv_cells(column: pa.Array) -> pa.Array:
    if pa.types.is_large_string(column.type):
        return fill_null(escape(column, TSV_ESCAPES), "null")
    if not is_pickled(column.type):
        return json_column(column)
    items = to_python(column)
    texts = text_column(json_texts(items))
    if not any(issubclass(kind, str) for kind in set(map(type, items))):
        return texts
    strings = text_column([item if isinstance(item, str) else None for item in items])
    return pc.coalesce(escape(strings, TSV_ESCAPES), texts)


def _jsonl(pairs: Pairs) -> pa.Buffer:
    values = json_column(pairs.values)
    if pairs.keys.null_count == len(values):
        return contents(concatenate(values, "\n"))
    keys = json_column(pairs.keys)
    lines = concatenate('{"key": ', keys, ', "value": ', values, "}\n")
    has_no_key = pc.equal(keys, literal("null"))
    if has_no_key.true_count:
        lines = pc.if_else(has_no_key, concatenate(values, "\n"), lines)
    return contents(lines)


def _text(pairs: Pairs) -> pa.Buffer:
    values = pairs.values
    if values.null_count or not is_variable_width(values.type):
        values = _as_bytes(values, (str, bytes, bytearray))
    return contents(concatenate(values, "\n"))


def _fixed(pairs: Pairs) -> pa.Buffer:
    values = pairs.values
    if values.null_count or not pa.types.is_large_binary(values.type):
        values = _as_bytes(values, (bytes, bytearray))
    return contents(values)


def _as_bytes(column: pa.Array, allowed: tuple[type, ...]) -> pa.Array:
    items = to_python(column)
    for kind in set(map(type, items)):
        if not issubclass(kind, allowed):
            raise unfit_type(kind, "text" if issubclass(kind, str) else "tsv or jsonl, or pickle for any value")
    return text_column(items, pa.large_binary())


def _pickle(pairs: Pairs) -> memoryview:
    file = io.BytesIO()
    for pair in zip(to_python(pairs.keys), to_python(pairs.values), strict=True):
        pickler = pickle.Pickler(file, 5)
        # Whether equal strings are one object depends on the column that they came in, so plain data has no memo.
        pickler.fast = is_immutable(pair)
        try:
            pickler.dump(pair)
        except (pickle.PicklingError, RecursionError) as error:
            raise Unfit(f"this value ({error}). Convert it, or write it with a custom `writer`") from None
    return file.getbuffer()


ENCODERS: dict[str, Callable[[Pairs], pa.Buffer | memoryview]] = {
    "tsv": _tsv,
    "jsonl": _jsonl,
    "text": _text,
    "fixed": _fixed,
    "pickle": _pickle,
}
