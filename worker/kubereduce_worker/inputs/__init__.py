"""Turns `spec.input` into files, the files into splits, and a split into blocks of records."""

from kubereduce_worker.inputs.blocks import Block, Unreadable
from kubereduce_worker.inputs.files import InputFile
from kubereduce_worker.inputs.listing import list_inputs
from kubereduce_worker.inputs.reading import read_split
from kubereduce_worker.inputs.splits import Split, plan_splits

__all__ = ["Block", "InputFile", "Split", "Unreadable", "list_inputs", "plan_splits", "read_split"]
