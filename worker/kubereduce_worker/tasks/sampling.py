"""The sample task, which lets `totalOrder` give each reducer a range of keys of about the same size."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kubereduce_api.tasks import StageKind, stage_name
from kubereduce_worker.pairs.columns import Pairs, concatenate, take
from kubereduce_worker.pairs.groups import Groups
from kubereduce_worker.pairs.keys import order_bytes
from kubereduce_worker.pairs.words import scramble
from kubereduce_worker.shuffle.fetching import PartitionReader
from kubereduce_worker.shuffle.writer import ShuffleWriter
from kubereduce_worker.tasks.mapping import map_pairs
from kubereduce_worker.tasks.session import Session
from kubereduce_worker.tasks.sources import EarlierPairs, Source, count_map_tasks, read_earlier_pairs, read_source

_MOST_SAMPLED_SPLITS = 128
_KEYS_PER_REDUCER, _FEWEST_KEYS, _MOST_KEYS = 100, 10_000, 500_000
_PAIRS_PER_EARLIER_PART = 5000
_KEY_PREFIX_BYTES = 256


def run_sample(session: Session) -> None:
    """Counters and side outputs are thrown away: the map tasks will see these records again."""
    attempt = session.attempt
    tasks, maps = attempt.assignment.stage.tasks, count_map_tasks(session)
    sampled = min(maps, _MOST_SAMPLED_SPLITS)
    indexes = [number * maps // sampled for number in range(attempt.assignment.index, sampled, tasks)]
    sources = (source for index in indexes for source in _sample_of(session, index))
    keys = (
        Pairs(pc.binary_slice(order_bytes(pairs.keys), 0, _KEY_PREFIX_BYTES), pa.nulls(len(pairs.keys)))
        for pairs in map_pairs(session, sources)
    )
    wanted = max(_FEWEST_KEYS, min(_MOST_KEYS, _KEYS_PER_REDUCER * session.reducers)) // tasks
    writer = ShuffleWriter(attempt, 1)
    for pairs in _thin(keys, wanted):
        writer.add(Groups.singletons(pairs))
    writer.finish()
    attempt.counters.clear()
    attempt.user_counts = dict


def read_sample(session: Session) -> pa.Array:
    attempt = session.attempt
    reader = PartitionReader(attempt, attempt.winners(stage_name(StageKind.SAMPLE, session.step_number)))
    return concatenate([block.decode().keys for block in reader.blocks()]).cast(pa.large_binary())


def _sample_of(session: Session, index: int) -> Iterator[Source]:
    if session.step_number:
        return map(EarlierPairs, _thin(read_earlier_pairs(session, index), _PAIRS_PER_EARLIER_PART))
    return read_source(session, index, sample=True)


def _thin(batches: Iterable[Pairs], wanted: int) -> Iterator[Pairs]:
    """About `wanted` pairs, or up to twice that, each as likely as any other to be among them."""
    held: list[tuple[Pairs, np.ndarray]] = []
    seen, limit = 0, np.uint64(2**64 - 1)
    for pairs in batches:
        lots = scramble(np.arange(seen, seen + len(pairs.keys), dtype=np.uint64))
        seen += len(lots)
        held.append(_below(pairs, lots, limit))
        while seen * (int(limit) / 2**64) > 2 * wanted:
            limit >>= np.uint64(1)
            held = [_below(*entry, limit) for entry in held if len(entry[1])]
    if any(len(lots) for _, lots in held):
        yield Pairs(concatenate([pairs.keys for pairs, _ in held]), concatenate([pairs.values for pairs, _ in held]))


def _below(pairs: Pairs, lots: np.ndarray, limit: np.uint64) -> tuple[Pairs, np.ndarray]:
    kept = np.flatnonzero(lots <= limit)
    return Pairs(take(pairs.keys, kept), take(pairs.values, kept)), lots[kept]
