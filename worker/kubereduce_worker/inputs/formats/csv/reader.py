"""Reads the rows of one piece of a CSV."""

from collections.abc import Iterator
from itertools import chain

from kubereduce_api.limits import MIB
from kubereduce_worker.inputs.blocks import Block, Unreadable
from kubereduce_worker.inputs.files import END_OF_FILE, InputFile
from kubereduce_worker.inputs.formats.csv.layout import HEAD_LINES, Layout, find_layout
from kubereduce_worker.inputs.formats.csv.parsing import parse_rows
from kubereduce_worker.inputs.formats.csv.rows import check_long_row, gather_rows, row_start_near
from kubereduce_worker.inputs.formats.lines import Lines, read_lines
from kubereduce_worker.inputs.source import Source

_HEAD_BYTES = 4 * MIB
_FEWEST_HEAD_LINES = 3


def read_csv(source: Source) -> Iterator[Block | Unreadable]:
    file, (start, end) = source.file, source.piece.span
    layout, blocks = _read_head(file, read_lines(source.aside() if start else source, 0, END_OF_FILE))
    if layout is None or layout.first_row >= end:
        return
    if start:
        blocks = read_lines(source, row_start_near(source, layout, start), END_OF_FILE)
    blocks = (lines.starting_in(layout.first_row, END_OF_FILE) for lines in blocks)
    for gathered in gather_rows(file, blocks, layout.dialect, end):
        rows = gathered.starting_in(start, end)
        if len(rows):
            check_long_row(source, layout, *rows.offsets[-2:].tolist())
            yield from parse_rows(file.url, rows, layout)


def _read_head(file: InputFile, blocks: Iterator[Lines]) -> tuple[Layout | None, Iterator[Lines]]:
    """Every task judges the layout from the same lines. Returns the blocks too, to be read on from there."""
    skip = (file.settings.header_row or 1) - 1
    seen: list[Lines] = []
    for lines in blocks:
        if skip < len(lines):
            seen.append(lines.slice(skip, len(lines)))
        skip = max(0, skip - len(lines))
        count = sum(map(len, seen))
        if count > HEAD_LINES or (
            count > _FEWEST_HEAD_LINES and seen[-1].offsets[-2] - seen[0].offsets[0] > _HEAD_BYTES
        ):
            break
    if not seen:
        if file.settings.header_row:
            raise file.fault(f"it has no line {file.settings.header_row}. Check input.headerRow")
        return None, blocks
    lines = Lines.join([part.slice(0, min(len(part), HEAD_LINES + 1)) for part in seen])
    within = int((lines.offsets[:-1] - lines.offsets[0] <= _HEAD_BYTES).sum())
    count = min(len(lines), HEAD_LINES, max(within, _FEWEST_HEAD_LINES))
    return find_layout(file, lines.slice(0, count), is_whole=count == len(lines)), chain(seen, blocks)
