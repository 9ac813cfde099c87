"""Gathers lines into rows, and finds where a task in the middle of a file can begin."""

from collections.abc import Iterable, Iterator

import numpy as np

from kubereduce_api.limits import KIB, MIB
from kubereduce_worker.inputs.blocks import Integers
from kubereduce_worker.inputs.files import InputFile
from kubereduce_worker.inputs.formats.csv.layout import Dialect, Layout
from kubereduce_worker.inputs.formats.csv.quoting import scan
from kubereduce_worker.inputs.formats.lines import Lines, read_lines
from kubereduce_worker.inputs.source import Source

LONG_ROW_BYTES = 2 * MIB
_LOOK_BACKS = (64 * KIB, LONG_ROW_BYTES, 32 * MIB)
_ROWS_TO_JUDGE = 200
_QUOTE_ADVICE = 'Put the whole field in quotes, and write each quote inside it as ""'


def gather_rows(file: InputFile, blocks: Iterable[Lines], dialect: Dialect, end: int) -> Iterator[Lines]:
    """The rows that start before `end`, of lines whose first one starts a row."""
    unfinished: list[Lines] = []
    open_after, broken = [], []
    for lines in blocks:
        if not len(lines):
            continue
        quoting = scan(lines, dialect, inside=bool(unfinished))
        broken.append(quoting.broken + sum(map(len, unfinished)))
        unfinished.append(lines)
        open_after.append(quoting.open_after)
        start = int(unfinished[0].offsets[0])
        if start >= end:
            return
        if quoting.open_after.all():
            file.check_record_size(lines.offsets[-1] - start, start, "Is a closing quote missing?")
            continue
        lines, is_open, bad = Lines.join(unfinished), np.concatenate(open_after), np.concatenate(broken)
        firsts = np.append(0, np.flatnonzero(~is_open) + 1)
        done = int(firsts[-1])
        yield _as_rows(file, lines.slice(0, done), firsts, bad[bad < done], end)
        if lines.offsets[done] >= end:
            return
        unfinished = [lines.slice(done, len(lines))] if done < len(lines) else []
        open_after, broken = [is_open[done:]], [bad[bad >= done] - done]
    if unfinished:
        lines = Lines.join(unfinished)
        yield _as_rows(file, lines, np.array([0, len(lines)]), np.array([0]), end)


def _as_rows(file: InputFile, lines: Lines, firsts: Integers, broken: Integers, end: int) -> Lines:
    """`firsts` are the lines that start rows, and `broken` those with a fault in their quotes."""
    rows = Lines(lines.data, lines.bounds[firsts], lines.offsets[firsts])
    for line, fault in lines.faults.items():
        rows.faults.setdefault(int(np.searchsorted(firsts, line, "right")) - 1, fault)
    for row in (np.searchsorted(firsts, broken, "right") - 1).tolist():
        offset, count = int(rows.offsets[row]), firsts[row + 1] - firsts[row]
        if count > 1 and offset < end:
            # Skipping this as one record would lose the good rows that the open quote has swallowed.
            problem = f"a quote in the row at offset {offset} is not closed properly, and runs on for {count} lines"
            raise file.fault(f"{problem}. {_QUOTE_ADVICE}", offset)
        rows.faults.setdefault(row, f"a quoted field is not closed properly. {_QUOTE_ADVICE}")
    return rows.starting_in(0, end)


def row_start_near(source: Source, layout: Layout, position: int) -> int:
    """The start of a row, such that no other starts from `position` up to it.

    A line may begin inside or outside quotes, so the lines before `position` are scanned both ways. Where the two
    scans agree that a row ends, one does. Quote-free text settles nothing, so a long stretch of it that reads as
    rows is taken to be rows. If that is wrong, the task that owns the enclosing row finds out: see `check_long_row`.
    """
    for distance in _LOOK_BACKS:
        if position - distance <= layout.first_row:
            break
        blocks = list(read_lines(source.aside(), position - distance, position))
        if not blocks:
            continue
        lines = Lines.join(blocks)
        outside, inside = (scan(lines, layout.dialect, inside=state).open_after for state in (False, True))
        ends = np.flatnonzero(~outside & ~inside)
        if not len(ends) and distance >= LONG_ROW_BYTES and inside.all() and _reads_as_rows(lines, layout):
            ends = np.flatnonzero(~outside)
        if len(ends):
            return int(lines.offsets[ends[-1] + 1])
    return layout.first_row


def _reads_as_rows(lines: Lines, layout: Layout) -> bool:
    texts = [lines.text(index) for index in range(0, len(lines), max(1, len(lines) // _ROWS_TO_JUDGE))]
    widths = [len(layout.dialect.split(text.replace("\r", ""))) for text in texts]
    return 2 * widths.count(layout.width) > len(widths) - widths.count(0)


def check_long_row(source: Source, layout: Layout, start: int, end: int) -> None:
    """Fails if a later task would take the inside of this row for rows."""
    if end - start < LONG_ROW_BYTES or source.is_sampling:
        return
    for position in range(source.piece.end, end, source.piece.size):
        if start < row_start_near(source, layout, position) < end:
            problem = f"a field of the row at offset {start} holds megabytes of text that itself looks like rows"
            advice = f"Set input.splitSize to {source.file.size} or more, so that one task reads the file"
            raise source.file.fault(f"{problem}. {advice}", start)
