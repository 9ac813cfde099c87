"""Scratch folders and claims that outlived their jobs, for `kubereduce clean`."""

import re
from dataclasses import dataclass
from typing import Literal

from kubereduce_api.tasks import StageKind
from kubereduce_worker.attempt.scratch import TMP
from kubereduce_worker.publishing.markers import CLAIM, JOURNAL, OWNER, PUBLISHED, read_owner, remove_if_empty
from kubereduce_worker.storage import Store, join
from kubereduce_worker.storage.local import DRAFT_NAME

_STAGE = rf"({'|'.join(StageKind)})\d*"
_SCRATCH_NAME = re.compile(
    rf"({OWNER}|{JOURNAL}|{PUBLISHED})$|({_STAGE}|extras)/{_STAGE}-\d+\.\d+\.\d+|(.*/)?{DRAFT_NAME}$"
)


@dataclass(frozen=True)
class Leftover:
    kind: Literal["scratch", "claim"]
    url: str
    uid: str
    name: str | None
    """None where only stray objects remain, such as those of an attempt that outlived the clean-up."""
    namespace: str | None
    """None for a local job, or where `name` is."""
    objects: int
    bytes: int


def list_leftovers(output: str, store: Store, scratch: str | None = None) -> list[Leftover]:
    """Those of running jobs too: only the caller can tell which have ended. `scratch` is a `storage.scratch`."""
    parents = dict.fromkeys([join(output, TMP), *([scratch.rstrip("/")] if scratch else [])])
    found = [_as_scratch(folder, store) for parent in parents for folder in store.children(parent).folders]
    url = join(output, CLAIM)
    if (holder := read_owner(url, store)) and (entry := store.stat(url)):
        found.append(Leftover("claim", url, holder.uid, holder.name, holder.namespace, 1, entry.size))
    return [leftover for leftover in found if leftover]


def remove_leftover(leftover: Leftover, store: Store) -> None:
    if leftover.kind == "scratch":
        store.delete_tree(leftover.url)
    elif (holder := read_owner(leftover.url, store)) and holder.uid == leftover.uid:
        store.delete([leftover.url])
    parent = leftover.url.rpartition("/")[0]
    if parent.rpartition("/")[2] == TMP:
        remove_if_empty(parent)


def _as_scratch(folder: str, store: Store) -> Leftover | None:
    """None for a folder that no job made: scratch may lie among other people's files."""
    uid = folder.rpartition("/")[2]
    owner = read_owner(join(folder, OWNER), store)
    entries = store.list(folder)
    sizes = len(entries), sum(entry.size for entry in entries)
    if owner and owner.uid == uid:
        return Leftover("scratch", folder, uid, owner.name, owner.namespace, *sizes)
    if entries and all(_SCRATCH_NAME.match(entry.url.removeprefix(join(folder, ""))) for entry in entries):
        return Leftover("scratch", folder, uid, None, None, *sizes)
    return None
