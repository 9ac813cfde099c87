"""`sum`, `min` and `max` as reducers: natively where that gives exactly what Python would, and else in Python."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from kubereduce_worker.pairs.columns import from_numbers
from kubereduce_worker.pairs.groups import Codes

_UFUNCS: dict[object, np.ufunc] = {sum: np.add, min: np.minimum, max: np.maximum}
_NUMPY_INTEGERS = (np.integer, np.bool_)


def is_fold(reducer: object) -> bool:
    return any(reducer is builtin for builtin in _UFUNCS)


def fold_natively(builtin: object, codes: Codes, groups: int, values: pa.Array) -> pa.Array | None:
    """The result for each of the groups that `codes` number, or None if only Python can be exact."""
    if values.null_count or values.type not in (pa.int64(), pa.float64()):
        return None
    numbers = values.to_numpy()
    results = np.zeros(groups, numbers.dtype)
    if builtin is sum:
        if numbers.dtype.kind == "i" and max(-int(numbers.min()), int(numbers.max())) * len(numbers) >= 2**63:
            return None
    elif numbers.dtype.kind == "f" and (np.isnan(numbers).any() or np.signbit(numbers[numbers == 0]).any()):
        return None  # Python keeps whichever came first
    else:
        results[codes] = numbers
    with np.errstate(all="ignore"):
        _UFUNCS[builtin].at(results, codes, numbers)
    return from_numbers(results)


def _add(total: Any, value: Any) -> Any:
    """NumPy's integers would wrap around."""
    return total + (int(value) if isinstance(value, _NUMPY_INTEGERS) else value)


def fold_in_python(builtin: Callable[..., Any]) -> Callable[[Any, Iterable[Any]], Iterator[tuple[Any, Any]]]:
    def reducer(key: Any, values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        # Strictly left to right, as the native sum is. The builtin compensates for rounding from Python 3.12 on.
        yield key, reduce(_add, values, 0) if builtin is sum else builtin(values)

    return reducer
