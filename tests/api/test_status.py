import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubereduce_api.status import JobStatus, Ledger, StageRecord, format_ranges, pack_records
from kubereduce_api.tasks import AttemptId, Stage, encode_winners


def test_ranges_read_as_in_a_batch_job():
    assert format_ranges(bytes([1, 1, 1, 0, 1, 0, 0, 1, 1])) == "0-2,4,7-8"


@given(st.lists(st.booleans(), max_size=200), st.integers(0, 600))
def test_ranges_hold_the_first_indexes_that_fit(flags, max_chars):
    indexes = [index for index, flag in enumerate(flags) if flag]
    text = format_ranges(bytes(flags), max_chars)
    spans = [part.split("-") for part in text.split(",") if part]
    found = [index for ends in spans for index in range(int(ends[0]), int(ends[-1]) + 1)]
    assert len(text) <= max_chars
    assert found == (indexes if len(format_ranges(bytes(flags))) <= max_chars else indexes[: len(found)])


def test_a_newer_operators_status_can_be_read():
    new = {"later": 1}
    stored = {"stages": [{"name": "map", "tasks": 2} | new], "failures": [{"reason": "Crashed", "message": ""} | new]}
    assert JobStatus.model_validate(stored | new).stages[0].waiting == 2


def test_the_ledger_gives_what_a_replay_needs():
    winners = encode_winners([AttemptId(1, 1)])
    records = [StageRecord(stage=Stage(kind=kind), winners=winners) for kind in ("plan", "map", "reduce")]
    ledger = Ledger(protocol=1, epoch=1, owner="x", stages=pack_records(records))
    assert ledger.assignment("reduce-0").winners == {"plan": winners, "map": winners}
    with pytest.raises(LookupError, match="map-1"):
        ledger.assignment("map-1")
