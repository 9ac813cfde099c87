"""A published output's pairs, as faithfully as its format allows."""

import json
import pickle
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from kubereduce_api.redaction import redact
from kubereduce_api.spec import Output
from kubereduce_worker.outputs.files import open_part
from kubereduce_worker.outputs.records import TSV_ESCAPES
from kubereduce_worker.outputs.shape import is_tuple
from kubereduce_worker.outputs.success import SUCCESS, Success, read_success
from kubereduce_worker.outputs.tables import TABLE_FORMATS, table_format
from kubereduce_worker.storage import Store, join, local_path

Pair = tuple[Any, Any]

_UNESCAPES = {escaped: character for character, escaped in TSV_ESCAPES.items()}
_ESCAPED = re.compile(r"\\[\\tnr]")
_to_json = json.JSONEncoder(ensure_ascii=False).encode


def part_urls(folder: str, store: Store) -> list[str]:
    return [join(folder, name) for name in _success(folder, store).parts]


def read_output(output: Output, store: Store) -> Iterator[Pair]:
    """In part order. The format is the caller's word, not the output's: reading pickles runs code."""
    success = _success(output.path, store)
    if (success.format, success.compression) != (output.format, output.compression):
        raise ValueError(redact(f"{output.path} has been overwritten: it no longer holds this {output.format} output"))
    with tempfile.TemporaryDirectory() as folder:
        for name in success.parts:
            url = join(output.path, name)
            path = Path(local_path(url) or f"{folder}/part")
            if local_path(url) is None:
                store.download(url, path)
            if output.format in TABLE_FORMATS:
                for batch in table_format(output).read(path, output):
                    yield from _table_pairs(batch, success)
            else:
                with open_part(path, output) as file:
                    yield from _READERS.get(output.format, _whole_part)(file)


def _success(folder: str, store: Store) -> Success:
    success = read_success(folder, store)
    if success is None:
        raise FileNotFoundError(redact(f"{folder} has no {SUCCESS}: no job has finished writing there"))
    return success


def _tsv(file: BinaryIO) -> Iterator[Pair]:
    for line in file:
        key, _, value = line[:-1].decode().partition("\t")
        yield _as_key(_tsv_cell(key)), _tsv_cell(value)


def _tsv_cell(text: str) -> Any:
    """A string that is spelled exactly as some other value is written cannot be told from that value."""
    if text and text[0] in "-0123456789[{tfnNI":
        try:
            value = json.loads(text)
            if _to_json(value) == text:
                return value
        except (ValueError, RecursionError):
            pass
    return _ESCAPED.sub(lambda match: _UNESCAPES[match[0]], text)


def _jsonl(file: BinaryIO) -> Iterator[Pair]:
    for item in map(json.loads, file):
        is_pair = isinstance(item, dict) and list(item) == ["key", "value"] and item["key"] is not None
        yield (_as_key(item["key"]), item["value"]) if is_pair else (None, item)


def _as_key(item: Any) -> Any:
    return tuple(map(_as_key, item)) if isinstance(item, list) else item


def _text(file: BinaryIO) -> Iterator[Pair]:
    return ((None, line[:-1].decode(errors="surrogateescape")) for line in file)


def _pickles(file: Any) -> Iterator[Pair]:
    while file.peek(1):
        yield pickle.load(file)


def _whole_part(file: BinaryIO) -> Iterator[Pair]:
    yield None, file.read()


_READERS: dict[str, Callable[[BinaryIO], Iterator[Pair]]] = {
    "tsv": _tsv,
    "jsonl": _jsonl,
    "text": _text,
    "pickle": _pickles,
}


def _table_pairs(batch: pa.RecordBatch, success: Success) -> Iterator[Pair]:
    restorers = {field.name: field.type for field in batch.schema if pa.types.is_nested(field.type)}
    for row in batch.to_pylist():
        row.update({name: _with_tuples(row[name], kind) for name, kind in restorers.items()})
        key, value = row.pop(success.key_column, None), row.pop(success.value_column, None)
        yield key, row if row and value is None else value


def _with_tuples(item: Any, kind: pa.DataType) -> Any:
    if item is None or not pa.types.is_nested(kind):
        return item
    if pa.types.is_list(kind):
        return [_with_tuples(inner, kind.value_type) for inner in item]
    entries = {field.name: _with_tuples(item[field.name], field.type) for field in kind}
    return tuple(entries.values()) if is_tuple(kind) else entries
