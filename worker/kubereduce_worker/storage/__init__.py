"""Files on local disk, in S3 or behind any other fsspec URL, through one interface."""

from kubereduce_worker.storage.backend import Entry, Range, join
from kubereduce_worker.storage.local import local_path
from kubereduce_worker.storage.store import Store

__all__ = ["Entry", "Range", "Store", "join", "local_path"]
