"""CSV: `layout` finds the delimiter and header, `quoting` and `rows` find where rows end, and `parsing` reads them."""

from kubereduce_worker.inputs.formats.csv.reader import read_csv

__all__ = ["read_csv"]
