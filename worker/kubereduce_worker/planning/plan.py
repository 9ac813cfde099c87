"""What the winning plan attempt decided, as it lies in scratch."""

import pickle
import zlib
from dataclasses import dataclass
from typing import Any

from kubereduce_api.tasks import StageKind
from kubereduce_worker.attempt.attempt import Attempt
from kubereduce_worker.code import FrozenJob
from kubereduce_worker.code.files import lost_from_scratch


@dataclass(frozen=True)
class Plan:
    frozen: FrozenJob
    splits: list[Any]
    """Each a `Split`, or a custom description that stays pickled until the job's classes are loaded."""
    reducers: list[int]
    """By step."""


_latest: dict[str, Plan] = {}


def save_plan(attempt: Attempt, plan: Plan) -> None:
    attempt.store.write(attempt.destination.data(attempt.ref), zlib.compress(pickle.dumps(plan, 5), 1))


def load_plan(attempt: Attempt) -> Plan:
    url = attempt.scratch.data(attempt.winners(StageKind.PLAN)[0])
    if url not in _latest:
        try:
            data = zlib.decompress(attempt.store.read(url))  # which checks its checksum
        except (FileNotFoundError, zlib.error):
            raise lost_from_scratch("the job's plan", url) from None
        _latest.clear()
        _latest[url] = pickle.loads(data)
    return _latest[url]
