"""Chooses what to read of a split when only a sample is wanted."""

from collections.abc import Sequence
from typing import TypeVar

from kubereduce_api.limits import KIB, MIB
from kubereduce_worker.inputs.files import Piece
from kubereduce_worker.inputs.splits import Split

T = TypeVar("T")

SAMPLE_BYTES = MIB
_PLACES = 16
_SMALLEST_PLACE = 16 * KIB


def spread(items: Sequence[T], count: int = _PLACES) -> list[T]:
    """At most `count` of them, evenly spaced."""
    count = min(count, len(items))
    return [items[place * len(items) // count] for place in range(count)]


def sample_pieces(split: Split) -> list[Piece]:
    """Small pieces, evenly spread. A file that cannot be entered in the middle stays whole."""
    chosen = spread(split.pieces, max(_PLACES, len(split.pieces) * SAMPLE_BYTES // split.full_size))
    total = max(1, sum(piece.full_size for piece in chosen))
    return [place for piece in chosen for place in _places(piece, piece.full_size / total)]


def _places(piece: Piece, share: float) -> list[Piece]:
    count = max(1, round(_PLACES * share))
    width = max(_SMALLEST_PLACE, int(SAMPLE_BYTES * share / count), piece.file.settings.record_size)
    if not piece.file.splits_at_any_byte or width * count >= piece.size:
        return [piece]
    return [Piece(piece.file, start, start + width) for start in spread(range(piece.start, piece.end), count)]
