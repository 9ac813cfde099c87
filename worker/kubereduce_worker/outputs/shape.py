"""Which columns a CSV or Parquet part has, and how the parts of one output come to agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from kubereduce_api.limits import MAX_COLUMNS
from kubereduce_worker.outputs.unfit import Unfit

# A column's source is the key, a value that is no dict, or an entry of a dict.
KEY, VALUE, ENTRY = "key", "value", "."
NOTHING = ""
_TUPLE_MARK = {b"python": b"tuple"}

Layout = dict[str, str]
"""Each column's name and source, in order."""


@dataclass(frozen=True)
class Shape:
    types: dict[str, pa.DataType] = field(default_factory=dict)
    """By source, in the order first seen. KEY and VALUE are here only if one was not None."""
    has_dicts: bool = False
    has_rows: bool = False

    def merge(self, later: "Shape") -> "Shape":
        return Shape(
            _merge_types(self.types, later.types, ""),
            self.has_dicts or later.has_dicts,
            self.has_rows or later.has_rows,
        )

    def layout(self, columns: Sequence[str] | None) -> Layout:
        """A part's layout keeps every source that the merged layout needs, so a part can be rewritten to it."""
        entries = {source[1:]: source for source in self.types if source.startswith(ENTRY)}
        for source in (KEY, VALUE):
            if source in self.types and source in entries:
                raise Unfit(
                    f"two columns named {source!r}: the pair's {source} and an entry of a dict. "
                    "Rename the entry, or set output.format to jsonl"
                )
        if columns:
            return self._named_layout(columns, entries)
        layout = {KEY: KEY} if KEY in self.types or not self.has_rows else {}
        if VALUE in self.types or not entries:
            layout[VALUE] = VALUE
        return layout | entries

    def schema(self, layout: Layout) -> pa.Schema:
        return pa.schema([(name, self.types.get(source, pa.null())) for name, source in layout.items()])

    def _named_layout(self, columns: Sequence[str], entries: Layout) -> Layout:
        layout = {name: entries.get(name, name if name in (KEY, VALUE) else NOTHING) for name in columns}
        if VALUE in self.types and VALUE not in layout and list(layout) != [KEY]:
            free = [name for name, source in layout.items() if source == NOTHING]
            if self.has_dicts or len(layout) > 2 or not free:
                raise Unfit(
                    f"this value in the columns {', '.join(layout)[:300]}. Yield a dict with those names, "
                    "or give output.columns two names, for the key and the value"
                )
            layout[free[-1]] = VALUE
        if KEY in self.types and KEY not in layout and layout[columns[0]] == NOTHING:
            layout[columns[0]] = KEY
        return layout


def tuple_fields(types: Sequence[pa.DataType]) -> list[pa.Field]:
    return [pa.field(str(position), kind, metadata=_TUPLE_MARK) for position, kind in enumerate(types)]


def is_tuple(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and kind.num_fields > 0 and _TUPLE_MARK.items() <= (kind[0].metadata or {}).items()


def conflict(column: str, one: object, other: object) -> Unfit:
    return Unfit(
        f"both {one} and {other} in the column {column.removeprefix(ENTRY)!r}. "
        "Give it one type, or set output.format to jsonl or csv"
    )


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise Unfit(f"more than {MAX_COLUMNS} columns, one for each key of a dict. Set output.format to jsonl")


def _merge_types(
    one: Mapping[str, pa.DataType], other: Mapping[str, pa.DataType], prefix: str
) -> dict[str, pa.DataType]:
    merged = dict(one)
    for name, kind in other.items():
        merged[name] = _wider(merged.get(name, kind), kind, prefix + name)
    check_width(sum(name not in (KEY, VALUE) for name in merged))
    return merged


def _wider(one: pa.DataType, other: pa.DataType, column: str) -> pa.DataType:
    if one is other or pa.types.is_null(other):
        return one
    if pa.types.is_null(one):
        return other
    if pa.types.is_list(one) and pa.types.is_list(other):
        return pa.list_(_wider(one.value_type, other.value_type, column))
    if {one, other} == {pa.int64(), pa.float64()}:
        return pa.float64()
    if pa.types.is_decimal(one) and pa.types.is_decimal(other):
        return one if one.scale >= other.scale else other
    if _describe(one) != _describe(other):
        raise conflict(column, _describe(one), _describe(other))
    if not pa.types.is_struct(one):
        return one
    fields = _merge_types({f.name: f.type for f in one}, {f.name: f.type for f in other}, f"{column}.")
    return pa.struct(tuple_fields(list(fields.values())) if is_tuple(one) else fields)


def _describe(kind: pa.DataType) -> str:
    if is_tuple(kind):
        return f"tuples of {kind.num_fields} (a list may vary in length)"
    return "dicts" if pa.types.is_struct(kind) else str(kind)
