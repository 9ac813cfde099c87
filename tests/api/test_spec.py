import pytest
from pydantic import ValidationError

from kubereduce_api.spec import JobSpec
from tests.support.specs import BAD, GOOD, MINIMAL


@pytest.mark.parametrize("name", GOOD)
def test_a_good_spec_survives_a_round_trip(name):
    spec = JobSpec.model_validate(MINIMAL | GOOD[name])
    assert JobSpec.model_validate(spec.to_json_dict()) == spec


@pytest.mark.parametrize("name", BAD)
def test_a_bad_spec_is_refused(name):
    with pytest.raises(ValidationError):
        JobSpec.model_validate(MINIMAL | BAD[name][0])


def test_a_fraction_of_a_cpu_becomes_text():
    assert JobSpec.model_validate(MINIMAL | GOOD["half-cpu"]).reduce.resources.requests == {"cpu": "0.5"}


def test_a_path_inherits_the_settings_that_it_does_not_set():
    paths = ["a", {"path": "b", "format": "jsonl"}]
    spec = JobSpec.model_validate(MINIMAL | {"input": {"paths": paths, "format": "csv", "encoding": "cp1252"}})
    sources = [(source.path, source.format, source.encoding) for source in spec.input.sources()]
    assert sources == [("a", "csv", "cp1252"), ("b", "jsonl", "cp1252")]
