"""Cuts a file into lines, a block at a time, and brings them to UTF-8.

Line ends are found in the stored bytes, before decoding, so offsets are exact and a task can start anywhere.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from kubereduce_worker.inputs.blocks import Integers, Unreadable, binary_array
from kubereduce_worker.inputs.files import InputFile
from kubereduce_worker.inputs.source import Source, position_before
from kubereduce_worker.pairs.columns import from_numbers

LF, CR = b"\n\r"


@dataclass
class Lines:
    """Whole lines, or whole rows of a CSV, with their line ends."""

    data: bytes
    bounds: Integers
    """Where each starts in `data`, and then where the last one ends."""
    offsets: Integers
    """The same places in the file."""
    faults: dict[int, str] = field(default_factory=dict)
    """Why lines could not be decoded, by index."""

    def __len__(self) -> int:
        return len(self.bounds) - 1

    @property
    def codes(self) -> "np.ndarray[tuple[int], np.dtype[np.uint8]]":
        return np.frombuffer(self.data, np.uint8)

    def stops(self) -> Integers:
        """Where each one's text ends, short of its line end."""
        starts, ends = self.bounds[:-1], self.bounds[1:]
        stops = ends - 1
        if not self.data.endswith(b"\n"):
            stops[-1:] += 1
        if b"\r" in self.data:
            stops -= (starts < stops) & (stops < ends) & (self.codes[stops - 1] == CR)
        return stops

    def array(self, kind: pa.DataType) -> pa.Array:
        """Without line ends."""
        edges = np.empty(2 * len(self) + 1, np.int64)
        edges[0::2], edges[1::2] = self.bounds, self.stops()
        return binary_array(kind, self.data, edges).take(from_numbers(np.arange(0, 2 * len(self), 2)))

    def text(self, index: int) -> str:
        """With its line end."""
        return self.data[self.bounds[index] : self.bounds[index + 1]].decode()

    def unreadable(self, path: str, index: int, error: str) -> Unreadable:
        return Unreadable(path, int(self.offsets[index]), error, self.text(index).removesuffix("\n").removesuffix("\r"))

    def only(self, indexes: Integers) -> bytes:
        """The bytes of the chosen ones."""
        chosen = binary_array(pa.binary(), self.data, self.bounds).take(from_numbers(indexes))
        return chosen.buffers()[2][: chosen.total_values_length].to_pybytes()  # type: ignore[no-any-return]

    def starting_in(self, start: int, end: int) -> "Lines":
        first, stop = np.searchsorted(self.offsets[:-1], [start, end]).tolist()
        return self.slice(first, max(first, stop))

    def slice(self, first: int, stop: int) -> "Lines":
        bounds = self.bounds[first : stop + 1]
        faults = {index - first: fault for index, fault in self.faults.items() if first <= index < stop}
        return Lines(self.data[bounds[0] : bounds[-1]], bounds - bounds[0], self.offsets[first : stop + 1], faults)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Of parts that follow one another in the file."""
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(np.diff(part.bounds) for part in parts)])
        offsets = np.concatenate([parts[0].offsets[:1], *(part.offsets[1:] for part in parts)])
        firsts = np.cumsum([0, *map(len, parts[:-1])]).tolist()
        faults = {at + i: fault for at, part in zip(firsts, parts, strict=True) for i, fault in part.faults.items()}
        return cls(b"".join(part.data for part in parts), np.cumsum(lengths), offsets, faults)


def read_raw_lines(source: Source, start: int, end: int) -> Iterator[Lines]:
    """The lines that start from `start` up to `end`, as they are stored."""
    return _cut(source.file, source.chunks(position_before(start)), start, end, b"\n", 0)


def read_lines(source: Source, start: int, end: int) -> Iterator[Lines]:
    """The lines that start from `start` up to `end`, in valid UTF-8."""
    encoding = source.file.settings.encoding
    chunks = source.chunks(position_before(start))
    head = b""
    if position_before(start) == 0:
        head = next(chunks, b"")
        chunks = chain([head], chunks)
    if encoding in ("utf-16", "utf-32"):
        encoding += "-be" if (head or source.read(0, 4)).startswith("\ufeff".encode(f"{encoding}-be")) else "-le"
    mark = "\ufeff".encode(encoding, "ignore")
    skip = len(mark) if head.startswith(mark) else 0
    for lines in _cut(source.file, chunks, start, end, "\n".encode(encoding), skip):
        yield lines if encoding == "utf-8" and _is_utf8(lines.data) else _recode(lines, encoding)


def _cut(file: InputFile, chunks: Iterator[bytes], start: int, end: int, newline: bytes, skip: int) -> Iterator[Lines]:
    width, code = len(newline), int.from_bytes(newline, "little")
    position = position_before(start)
    line_start = position + skip  # of the line that has not ended yet
    unfinished: list[memoryview] = []
    for chunk in chunks:
        view = memoryview(chunk)
        newlines = np.flatnonzero(np.frombuffer(chunk, f"<u{width}", len(chunk) // width) == code)
        offsets = np.concatenate([[line_start], newlines * width + (position + width)])
        if start <= line_start < end:
            length = (offsets[1] if len(newlines) else position + len(chunk)) - line_start
            file.check_record_size(length, line_start, "Does it have line ends? If not, choose another input.format")
        first, stop = np.searchsorted(offsets[:-1], [start, end]).tolist()
        if first < stop:
            body = view[max(0, offsets[first] - position) : offsets[stop] - position]
            yield _lines([*unfinished, body], offsets[first : stop + 1])
        if len(newlines):
            line_start, unfinished = int(offsets[-1]), []
        if line_start >= start:
            unfinished.append(view[max(0, line_start - position) :])
        position += len(chunk)
        if (line_start if line_start >= start else position) >= end:
            return
    if start <= line_start < position:
        yield _lines(unfinished, np.array([line_start, position]))


def _lines(parts: list[memoryview], offsets: Integers) -> Lines:
    return Lines(b"".join(parts), offsets - offsets[0], offsets)


def _is_utf8(data: bytes) -> bool:
    try:
        if not data.isascii():
            binary_array(pa.string(), data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _recode(lines: Lines, encoding: str) -> Lines:
    try:
        data = lines.data.decode(encoding).encode()
    except UnicodeError:
        return _recode_singly(lines, encoding)
    ends = np.flatnonzero(np.frombuffer(data, np.uint8)[:-1] == LF) + 1
    if len(ends) + 1 != len(lines):  # a few encodings have a second way to write, or to hide, a line end
        return _recode_singly(lines, encoding)
    return Lines(data, np.concatenate([[0], ends, [len(data)]]), lines.offsets)


def _recode_singly(lines: Lines, encoding: str) -> Lines:
    parts, faults = [], {}
    for index, (start, end) in enumerate(pairwise(lines.bounds.tolist())):
        line = lines.data[start:end]
        try:
            parts.append(line.decode(encoding).encode())
        except UnicodeError as error:
            advice = "Set input.encoding to the file's encoding, such as cp1252 or utf-16"
            at = lines.offsets[index] + getattr(error, "start", 0)
            faults[index] = f"the byte at offset {at} is not valid {encoding}. {advice}"
            text = line.decode(encoding, "backslashreplace").removesuffix("\n") + "\n"
            parts.append(text.encode(errors="backslashreplace"))
    return Lines(b"".join(parts), np.cumsum([0, *map(len, parts)]), lines.offsets, faults)
