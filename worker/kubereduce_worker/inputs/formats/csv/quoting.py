"""Tells, for a whole block at once, which line ends lie inside quoted fields.

Only a run of an odd number of quotes can change the state. At the start of a field it opens or closes one. Anywhere
else it leaves us outside, whether it closes a field or is a stray in an unquoted one. So the state after any run is
the parity of the runs of the first kind since the last of the second.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kubereduce_worker.inputs.blocks import Integers
from kubereduce_worker.inputs.formats.csv.layout import Dialect
from kubereduce_worker.inputs.formats.lines import CR, LF, Lines

_QUOTE, _SPACE = b'" '


class Quoting(NamedTuple):
    open_after: NDArray[np.bool_]
    """For each line, whether it ends inside a quoted field."""
    broken: Integers
    """The lines in which text follows a closing quote."""


def scan(lines: Lines, dialect: Dialect, *, inside: bool) -> Quoting:
    """`inside` is the state at the start of the first line."""
    if b'"' not in lines.data:
        return Quoting(np.full(len(lines), inside), np.empty(0, np.int64))
    codes, separator = lines.codes, ord(dialect.delimiter)
    quotes = np.flatnonzero(codes == _QUOTE)
    gaps = np.flatnonzero(np.diff(quotes) > 1)
    starts, ends = np.append(quotes[0], quotes[gaps + 1]), np.append(quotes[gaps], quotes[-1]) + 1

    previous = starts - 1
    if dialect.is_spaced:
        solid = np.append(-1, np.flatnonzero(codes != _SPACE))
        previous = solid[np.searchsorted(solid, starts) - 1]
    before = codes[previous]
    starts_field = (before == separator) | (before == LF) | (previous < 0)
    odd = ((ends - starts) & 1).astype(bool)
    flips = np.cumsum(odd & starts_field) + inside
    flips_at_last_reset = np.maximum.accumulate(flips * (odd & ~starts_field))
    states = np.append(inside, ((flips - flips_at_last_reset) & 1).astype(bool))

    after = codes.take(ends, mode="clip")
    ends_field = (after == separator) | (after == LF) | (after == CR) | (ends == len(codes))
    closes = ~states[1:] & (states[:-1] | starts_field)
    broken = np.searchsorted(lines.bounds, starts[closes & ~ends_field], "right") - 1
    return Quoting(states[np.searchsorted(starts, lines.bounds[1:])], broken)
