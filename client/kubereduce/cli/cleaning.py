"""`kubereduce clean`."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache

from kubereduce.cluster.connection import Cluster
from kubereduce.cluster.jobs import list_jobs, status_of
from kubereduce.errors import ClusterError, SpecError
from kubereduce.specs.placement import callers_storage
from kubereduce.terminal.text import answer, answer_json, count, say, table
from kubereduce_api.display import size
from kubereduce_api.spec import Storage
from kubereduce_api.status import FINAL_PHASES, Phase
from kubereduce_worker.errors import TaskError
from kubereduce_worker.publishing import Leftover, list_leftovers, remove_leftover
from kubereduce_worker.storage import Store


def clean_output(output: str, connect: Callable[[], Cluster], *, force: bool, dry_run: bool, json: bool) -> None:
    store = Store(callers_storage(Storage()))
    try:
        leftovers = _with_phases(list_leftovers(output, store, scratch=output), connect)
        removable = [leftover for leftover, phase in leftovers.items() if force or phase in FINAL_PHASES]
        for leftover in [] if dry_run else removable:
            remove_leftover(leftover, store)
    except TaskError as error:
        raise SpecError(error.message) from None
    actions = dict.fromkeys(leftovers, "kept") | dict.fromkeys(removable, "would remove" if dry_run else "removed")
    if json:
        answer_json([asdict(each) | {"phase": phase, "action": actions[each]} for each, phase in leftovers.items()])
    elif leftovers:
        rows = [[actions[each], _owner(each), phase, size(each.bytes), each.url] for each, phase in leftovers.items()]
        answer(table([["ACTION", "JOB", "PHASE", "SIZE", "PATH"], *rows]))
    else:
        say(f"There is no scratch in {output}")
    if (kept := len(leftovers) - len(removable)) and not dry_run:
        raise SpecError(f"kept {count(kept, 'item')} whose job may be running: if you know that it is not, add --force")


def _with_phases(leftovers: list[Leftover], connect: Callable[[], Cluster]) -> dict[Leftover, str]:
    """A job that this cluster lacks may belong to another, so its phase is unknown."""

    @cache
    def phases_in(namespace: str | None) -> dict[str, Phase]:
        try:
            jobs = list_jobs(connect().in_namespace(namespace)) if namespace else []
        except ClusterError as error:
            say(f"The jobs of {namespace} cannot be checked: {error}")
            return {}
        return {job["metadata"]["uid"]: status_of(job).phase for job in jobs}

    return {leftover: phases_in(leftover.namespace).get(leftover.uid, "Unknown") for leftover in leftovers}


def _owner(leftover: Leftover) -> str:
    if leftover.name is None:
        return "unknown"
    return f"{leftover.namespace}/{leftover.name}" if leftover.namespace else f"{leftover.name} (local)"
