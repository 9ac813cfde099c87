"""CSV: `layout` finds the delimiter and the header, `rows` finds where rows end, and `parsing` makes records."""

from kubereduce_worker.inputs.formats.csv.reader import read_csv

__all__ = ["read_csv"]
