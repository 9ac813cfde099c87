"""Worker pods as data: how one is built, and what its state means. Nothing here does I/O."""
