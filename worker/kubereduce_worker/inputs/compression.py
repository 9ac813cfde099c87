"""Decompresses every member of an archive, and refuses one that is cut short or damaged."""

import bz2
import io
import lzma
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
from isal import igzip, isal_zlib

from kubereduce_api.limits import MIB
from kubereduce_worker.inputs.files import InputFile

_DAMAGE: tuple[type[Exception], ...] = (OSError, EOFError, isal_zlib.error, lzma.LZMAError, pa.ArrowInvalid)  # type: ignore[assignment]


def decompress(file: InputFile, stored: Iterator[bytes], size: int) -> Iterator[bytes]:
    """Every chunk but the last holds `size` bytes."""
    position = 0
    try:
        with _open(file.compression, stored) as stream:
            while chunk := stream.read(size):
                position += len(chunk)
                yield chunk
    except _DAMAGE as error:
        problem = f"it is truncated, damaged or not a .{file.compression} file ({error}). Replace or rename it"
        raise file.fault(problem, position) from None


def _open(extension: str | None, stored: Iterator[bytes]) -> Any:
    if extension == "gz":
        return igzip.IGzipFile(fileobj=_as_file(stored), mode="rb")  # type: ignore[no-untyped-call]
    if extension == "zst":
        return pa.CompressedInputStream(_as_file(stored), "zstd")
    return _as_file(_members(lzma.LZMADecompressor if extension == "xz" else bz2.BZ2Decompressor, stored))


def _members(decompressor: Callable[[], Any], stored: Iterator[bytes]) -> Iterator[bytes]:
    """`bz2.open` and `lzma.open` would take a damaged later member for the end of the data."""
    member = None
    for data in stored:
        while data or (member and not member.needs_input):
            if member is None and not (data := data.lstrip(b"\0")):  # members may be padded
                break
            member = member or decompressor()
            yield member.decompress(data, MIB)
            data, member = (member.unused_data, None) if member.eof else (b"", member)
    if member:
        raise EOFError("it ends in the middle of a member")


def _as_file(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(_ChunkReader(chunks))


class _ChunkReader(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count
