"""Reads a split, whatever the formats of its files."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from importlib import import_module

from kubereduce_worker.inputs.blocks import Block, Unreadable, empty_block
from kubereduce_worker.inputs.sampling import SAMPLE_BYTES, sample_pieces
from kubereduce_worker.inputs.source import Source, open_sources
from kubereduce_worker.inputs.splits import Split
from kubereduce_worker.storage import Store

Reader = Callable[[Source], Generator[Block | Unreadable, None, None]]

# Each format's module is imported only by the jobs that use it.
_READERS = {
    "text": ("text", "read_text"),
    "bytes": ("text", "read_bytes"),
    "csv": ("csv", "read_csv"),
    "jsonl": ("jsonl", "read_jsonl"),
    "parquet": ("parquet", "read_parquet"),
    "fixed": ("binary", "read_fixed"),
    "file": ("binary", "read_file"),
}


def read_split(split: Split, store: Store, *, sample: bool = False) -> Iterator[Block | Unreadable]:
    """The split's records in input order, or with `sample` about a megabyte of them, the same every time.

    A fault of a whole file, such as a truncated archive, raises TaskError.
    """
    is_sampling = sample and split.full_size > SAMPLE_BYTES
    with closing(open_sources(sample_pieces(split) if is_sampling else split.pieces, store, is_sampling)) as sources:
        for source in sources:
            yield from _read_piece(source)


def _read_piece(source: Source) -> Iterator[Block | Unreadable]:
    module, function = _READERS[source.file.settings.format]
    reader: Reader = getattr(import_module(f"{__package__}.formats.{module}"), function)
    counted = 0
    with closing(reader(source)) as items:
        for item in items:
            if isinstance(item, Block):
                item.nbytes = source.consumed - counted
                counted += item.nbytes
            yield item
            if source.is_sampling and source.file.compression and isinstance(item, Block):
                return
    if counted < source.piece.size:
        rest = empty_block(source.file.url)
        rest.nbytes = source.piece.size - counted
        yield rest
