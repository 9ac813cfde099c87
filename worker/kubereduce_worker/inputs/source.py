"""The bytes of a split's pieces: fetched ahead, checked against the plan, and decompressed."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from kubereduce_api.limits import KIB, MIB
from kubereduce_worker.inputs.files import Piece
from kubereduce_worker.storage import Range, Store, local_path

T = TypeVar("T")

CHUNK_BYTES = 512 * KIB  # with more, the allocator hands memory back after each block and must fault it in again
# Chunks start at multiples of this, so that none cuts a code unit of UTF-16 or UTF-32 in two.
_ALIGNMENT = 4
_REQUEST_BYTES = 4 * MIB
_OVERHANG_BYTES = 64 * KIB  # a piece's last record usually ends within this


def position_before(offset: int) -> int:
    """Where reading must begin in order to see whether a record starts at `offset`."""
    return max(0, offset - 1) // _ALIGNMENT * _ALIGNMENT


class Source:
    def __init__(
        self,
        piece: Piece,
        store: Store,
        planned: Sequence[Range] = (),
        fetched: Iterator[bytes | Exception] | None = None,
        is_sampling: bool = False,
    ) -> None:
        """`fetched` yields the bytes of the `planned` ranges next. Anything else is read on demand."""
        self.is_sampling = is_sampling
        self.piece = piece
        self.file = piece.file
        self.consumed = 0
        """How many of the piece's stored bytes have been read."""
        self._store = store
        self._planned = deque(planned)
        self._fetched = fetched or iter(())

    def aside(self) -> "Source":
        """A way to look elsewhere in the file, which leaves this source as it is."""
        return Source(self.piece, self._store)

    def read(self, start: int, end: int) -> bytes:
        """Stored bytes."""
        return self._checked(next(self._store.read_many([Range(self.file.url, start, end, self.file.version)])))

    def chunks(self, position: int = 0) -> Iterator[bytes]:
        """The content from `position` to the end of the file. Where the chunks are cut depends on nothing else."""
        if self.file.compression is None:
            return self._stored(position)
        from kubereduce_worker.inputs.compression import decompress

        chunks = decompress(self.file, self._stored(0), CHUNK_BYTES)
        return read_ahead(chunks) if self.file.size > CHUNK_BYTES else chunks

    def reach(self, position: int) -> None:
        self.consumed = min(max(position - self.piece.start, self.consumed), self.piece.size)

    def skip_rest(self) -> None:
        while self._planned:
            self._next_planned()

    def _stored(self, position: int) -> Iterator[bytes]:
        step = _OVERHANG_BYTES
        while position < self.file.size:
            ahead = (self._planned[0].start or 0) if self._planned else self.file.size
            if ahead <= position:
                data = self._next_planned()[position - ahead :]
            else:
                data = self.read(position, min(position + step, ahead))
                if not data:
                    raise self.file.fault(f"it ends at offset {position}, though its size is given as {self.file.size}")
                step = min(4 * step, _REQUEST_BYTES)
            for first in range(0, len(data), CHUNK_BYTES):
                chunk = data[first : first + CHUNK_BYTES]
                position += len(chunk)
                self.reach(position)
                yield chunk

    def _next_planned(self) -> bytes:
        self._planned.popleft()
        return self._checked(next(self._fetched))

    def _checked(self, data: bytes | Exception) -> bytes:
        if isinstance(data, Exception):
            raise self.file.fault("it was deleted after the job had listed it, or is a broken link")
        return data


def open_sources(pieces: Sequence[Piece], store: Store, is_sampling: bool) -> Generator[Source, None, None]:
    """One fetch runs ahead through all the pieces, so that small files arrive concurrently.

    For a sample, large pieces are not fetched ahead, because only their beginnings will be read.
    """
    plans = [[] if is_sampling and piece.size > CHUNK_BYTES else _plan(piece) for piece in pieces]
    with closing(store.read_many(wanted for plan in plans for wanted in plan)) as fetched:
        for piece, plan in zip(pieces, plans, strict=True):
            source = Source(piece, store, plan, fetched, is_sampling)
            yield source
            source.skip_rest()


def _plan(piece: Piece) -> list[Range]:
    file = piece.file
    if piece.row_groups is not None:
        return []
    end = min(file.size, position_before(piece.end + _OVERHANG_BYTES))
    step = _REQUEST_BYTES if local_path(file.url) is None else CHUNK_BYTES
    starts = range(position_before(piece.start), end, step)
    return [Range(file.url, start, min(start + step, end), file.version) for start in starts]


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes the next item in a thread while the caller works on this one."""
    with ThreadPoolExecutor(1, "read-ahead") as pool:
        coming = pool.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = pool.submit(lambda: next(items, None))
            yield item
