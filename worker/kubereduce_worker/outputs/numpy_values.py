"""NumPy's scalars and arrays are written as the Python values that they stand for."""

from typing import Any

import numpy as np

from kubereduce_worker.outputs.unfit import Unfit, unfit_type

NUMPY_TYPES = (np.generic, np.ndarray)


def from_numpy(item: Any) -> Any:
    if item.dtype.type in (np.longdouble, np.clongdouble):
        raise unfit_type(item.dtype.type, "pickle")
    if item.dtype.kind in "mM" and np.datetime_data(item.dtype)[0] in ("ns", "ps", "fs", "as"):
        # NumPy would give a bare integer for these.
        coarse = item.astype(f"{item.dtype.kind}8[us]")
        if not np.array_equal(coarse, item, equal_nan=True):
            raise Unfit("a time finer than a microsecond. Round it, or set output.format to pickle")
        item = coarse
    return item.tolist()
