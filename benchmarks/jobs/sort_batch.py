"""Orders lines by their first ten characters, a batch at a time. Run with totalOrder=true and output.format=text."""

import pyarrow.compute as pc


def batch_mapper(batch):
    yield pc.utf8_slice_codeunits(batch["line"], 0, 10), batch["line"]
