"""Whole jobs whose input, shuffle and output all pass through a failing store."""

import gzip
import json
import random
from collections import Counter

import pytest

import kubereduce
from kubereduce_api.reasons import Reason
from tests.support.proxy import FAULTS, proxy_fixture  # noqa: F401

WORD_COUNT = """
def mapper(key, line):
    for word in line.split():
        yield word, 1

reducer = sum
"""


@pytest.fixture
def words(bucket):
    chance = random.Random(1)
    text = "".join(f"w{chance.randrange(500)} w{chance.randrange(50)}\n" for _ in range(6000))
    bucket.write("in/a.txt", text)
    bucket.write("in/b.txt.gz", gzip.compress(text.encode()))
    return Counter(2 * text.split())


@pytest.fixture
def count_words(bucket, tmp_path):
    (tmp_path / "job.py").write_text(WORD_COUNT)

    def run(output, source=f"{bucket}/in/"):
        settings = {"paths": [source], "split_size": 15_000}
        return kubereduce.run(tmp_path / "job.py", input=settings, output=f"{bucket}/{output}", reducers=3)

    return run


def published(bucket, folder):
    return {key.removeprefix(folder): bucket.read(key) for key in bucket.keys(folder)}


def test_faults_change_no_byte_and_no_counter(bucket, proxy, words, count_words):
    assert dict(count_words("calm")) == words
    chance, calm_requests = random.Random(2), len(proxy.requests)
    outage = range(calm_requests + 15, calm_requests + 21)

    def choose(*_):
        if len(proxy.requests) in outage:
            return "refuse"
        return chance.choice(FAULTS) if chance.random() < 0.3 else None

    proxy.choose = choose
    count_words("stormy")
    calm, stormy = published(bucket, "calm"), published(bucket, "stormy")
    assert json.loads(stormy.pop("/_SUCCESS"))["counters"] == json.loads(calm.pop("/_SUCCESS"))["counters"]
    assert stormy == calm
    assert len(proxy.injected) > 15


def test_an_input_replaced_in_mid_job_fails_it(bucket, proxy, words, count_words):
    def replace_before_a_later_split(method, path):
        if sum("/in/a.txt" in path for _, path in proxy.requests) == 3:
            bucket.write("in/a.txt", "other words\n" * 6000)

    proxy.choose = replace_before_a_later_split
    with pytest.raises(kubereduce.JobFailed, match=r"in/a\.txt changed") as caught:
        count_words("out")
    assert caught.value.reason == Reason.BAD_INPUT
    assert not [key for key in bucket.keys("out") if "/_tmp/" not in key]


def test_a_missing_bucket_fails_the_job(bucket, count_words):
    with pytest.raises(kubereduce.JobFailed, match=f"the bucket {bucket.name}-absent does not exist"):
        count_words("out", source=f"{bucket}-absent/in/a.txt")


def test_wrong_credentials_fail_the_job(words, count_words, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped-value")
    with pytest.raises(kubereduce.JobFailed, match="refused the credentials") as caught:
        count_words("out")
    assert caught.value.reason == Reason.STORAGE_DENIED
    assert "mistyped-value" not in str(caught.value)
