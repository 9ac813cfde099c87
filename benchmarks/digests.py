"""Boils an output down to a few numbers that do not depend on how its lines are spread over files."""

from pathlib import Path
from typing import NamedTuple

import duckdb

LINES = """read_csv($files, columns={'line': 'varchar'}, auto_detect=false, delim='\x01', quote='', escape='',
                    max_line_size=32000000)"""
CSV_ROWS = """(select concat_ws('\t', *columns(*)) line
               from read_csv($files, header=true, all_varchar=true, delim=',', quote='"', escape='"'))"""
SORT_KEY_CHARS = 10


class Digest(NamedTuple):
    lines: int
    checksum: int
    out_of_order: int = 0


def digest(folder: Path, *, ordered: bool = False, is_csv: bool = False) -> Digest:
    parts = [str(part) for part in sorted(folder.iterdir()) if part.name[0] not in "._" and part.stat().st_size]
    if not parts:
        return Digest(0, 0)
    key = f"line[:{SORT_KEY_CHARS}]"
    is_late = f"{key} < lag({key}) over ()" if ordered else "false"
    rows = f"select line, {is_late} late from {CSV_ROWS if is_csv else LINES}"
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        query = f"select count(*), coalesce(sum(hash(line)), 0), count(*) filter (late) from ({rows})"
        return Digest(*database.execute(query, {"files": parts}).fetchone())
