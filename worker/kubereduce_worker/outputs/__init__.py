"""Writes pairs as a part in the job's output format, and reads a published output back.

A part's bytes depend on its pairs alone: never on how they were batched, or on whether a column came native or pickled.
"""

from kubereduce_worker.outputs.parts import write_part
from kubereduce_worker.outputs.reading import part_urls, read_output

__all__ = ["part_urls", "read_output", "write_part"]
