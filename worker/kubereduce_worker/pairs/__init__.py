"""Keys and values in bulk: lossless Arrow columns, and the order, grouping and hash of keys."""

from kubereduce_worker.pairs.columns import Pairs, is_pickled, to_column, to_python

__all__ = ["Pairs", "is_pickled", "to_column", "to_python"]
