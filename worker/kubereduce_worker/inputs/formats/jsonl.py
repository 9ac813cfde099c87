"""JSON Lines. msgspec parses what it can, and the standard library has the last word on the rest."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec
import pyarrow as pa

from kubereduce_worker.inputs.blocks import Block, Integers, Unreadable, around_faults
from kubereduce_worker.inputs.files import InputFile
from kubereduce_worker.inputs.formats.lines import Lines, read_lines
from kubereduce_worker.inputs.source import Source

_decode = msgspec.json.Decoder().decode
_ADVICE = r"The jsonl format needs one whole value on each line, and \n or \r\n between lines"
_NOT_JSON = (msgspec.DecodeError, ValueError, RecursionError)


class JsonBlock(Block):
    def __init__(self, file: InputFile, offsets: Integers, texts: list[str], parsed: list[Any]) -> None:
        super().__init__(file.url, offsets)
        self._file = file
        self._texts = texts
        self._parsed = parsed

    def values(self) -> list[Any]:
        # The job may change what it is given, so the values parsed while reading are handed out only once.
        parsed, self._parsed = self._parsed, []
        return parsed or list(map(_parse, self._texts))

    def batch(self) -> pa.RecordBatch:
        values = self.values()
        try:
            column = pa.array(values)
        except (pa.ArrowException, OverflowError, UnicodeError) as error:
            problem = f"the records from offset {self._keys[0]} do not form a table ({error})"
            raise self._file.fault(f"{problem}. Read them with mapper, not batch_mapper", int(self._keys[0])) from None
        if pa.types.is_struct(column.type):
            return pa.RecordBatch.from_struct_array(column)
        return pa.RecordBatch.from_arrays([column], ["value"])


def read_jsonl(source: Source) -> Iterator[Block | Unreadable]:
    for lines in read_lines(source, *source.piece.span):
        texts = lines.array(pa.string()).to_pylist()
        try:
            parsed = None if lines.faults else list(map(_decode, texts))
        except _NOT_JSON:
            parsed = None
        if parsed is None:
            yield from _read_singly(source.file, lines, texts)
        else:
            yield JsonBlock(source.file, lines.offsets[:-1], texts, parsed)


def _read_singly(file: InputFile, lines: Lines, texts: list[str]) -> Iterator[Block | Unreadable]:
    kept = [index for index, text in enumerate(texts) if text and not text.isspace()]
    offsets, texts = lines.offsets[kept], [texts[index] for index in kept]
    parsed: list[Any] = [None] * len(kept)
    faults = {}
    for place, index in enumerate(kept):
        problem = lines.faults.get(index)
        try:
            parsed[place] = _parse(texts[place])
        except _NOT_JSON as error:
            cause = f"{error.msg} at character {error.pos + 1}" if isinstance(error, json.JSONDecodeError) else error
            problem = problem or f"the line is not JSON ({cause}). {_ADVICE}"
        if problem:
            faults[place] = lines.unreadable(file.url, index, problem)
    return around_faults(len(kept), faults, lambda a, b: JsonBlock(file, offsets[a:b], texts[a:b], parsed[a:b]))


def _parse(text: str) -> Any:
    try:
        return _decode(text)
    except _NOT_JSON:
        return json.loads(text)  # which also takes NaN, Infinity, 1e999 and lone surrogates
