"""Whole jobs: each source of code, each output format, and the protection of an output."""

import gzip
import json
import zipfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pytest

import kubereduce

WORDS = 'the cat, the "hat" and the\\ bat é'
COUNTS = dict(Counter(WORDS.split()))
WORD_COUNT = "def mapper(key, line):\n    for word in line.split():\n        yield word, 1\nreducer = sum\n"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "in.txt").write_text(WORDS)

    def run_job(code=WORD_COUNT, sequential=True, spec=None, **output):
        job = {"code": {"inline": code} if isinstance(code, str) else code, "reducers": 2} | (spec or {})
        output = {"path": str(tmp_path / "out")} | output
        return kubereduce.run(job, input=tmp_path / "in.txt", output=output, sequential=sequential)

    return run_job


def snapshot(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_code_from_a_zip_in_a_bucket_with_a_side_file(run, tmp_path, bucket):
    with zipfile.ZipFile(tmp_path / "job.zip", "w") as archive:
        archive.writestr("counting/__init__.py", "")
        archive.writestr("counting/words.py", WORD_COUNT)
        archive.writestr(
            "counting/job.py",
            "from .words import mapper\n"
            "def reducer(word, ones, ctx):\n"
            "    if word not in open(ctx.file('stop')).read().split():\n"
            "        yield word, sum(ones)\n",
        )
    code = {"url": bucket.write("job.zip", (tmp_path / "job.zip").read_bytes()), "module": "counting.job"}
    spec = {"files": {"stop": bucket.write("stop.txt", "the and")}, "map": {"workers": 2}}
    result = run(code, sequential=False, spec=spec, path=f"{bucket}/out")
    assert dict(result) == {word: n for word, n in COUNTS.items() if word not in ("the", "and")}
    assert bucket.keys("out") == ["out/_SUCCESS", "out/part-00000.tsv", "out/part-00001.tsv"]


def test_code_from_a_module(run, tmp_path, monkeypatch):
    (tmp_path / "installed_word_count.py").write_text(WORD_COUNT)
    monkeypatch.syspath_prepend(tmp_path)
    assert dict(run({"module": "installed_word_count"})) == COUNTS


def test_a_job_file_that_is_edited_in_mid_job_runs_as_it_began(run, tmp_path):
    path = tmp_path / "job.py"
    path.write_text(WORD_COUNT + "def map_setup(ctx):\n    open(__file__, 'w').write('broken(')\n")
    assert dict(run({"url": str(path)})) == COUNTS
    assert path.read_text() == "broken("


@pytest.mark.parametrize(
    ("output", "compression", "query"),
    [
        ("csv", None, "read_csv('{}/*.csv', header=true, quote='\"', escape='\"', types=['VARCHAR', 'BIGINT'])"),
        ("jsonl", "zstd", "read_json('{}/*.jsonl.zst')"),
        ("parquet", "gzip", "read_parquet('{}/*.parquet')"),
    ],
)
def test_another_program_reads_the_output(run, output, compression, query):
    result = run(spec={"reducers": 12}, format=output, compression=compression)
    assert dict(duckdb.connect().sql(f"SELECT key, value FROM {query.format(result.output)}").fetchall()) == COUNTS


def test_a_custom_writer(run, tmp_path):
    writer = "def writer(pairs, file, ctx):\n    for word, n in pairs:\n        file.write(word.encode() * n)\n"
    run(WORD_COUNT + writer, spec={"reducers": 1}, format="custom", compression="gzip")
    written = gzip.decompress((tmp_path / "out/part-00000.bin.gz").read_bytes())
    assert written.decode() == "".join(sorted(WORDS.split()))


@pytest.mark.parametrize(
    ("code", "output", "reason"),
    [
        (WORD_COUNT, {}, "OutputExists"),
        (WORD_COUNT + "def reducer(word, ones):\n    yield word, 1 / 0\n", {"overwrite": True}, "UserError"),
        (WORD_COUNT, {"overwrite": True, "format": "fixed"}, "InvalidJob"),
        (WORD_COUNT + "def reduce_setup(ctx):\n    ctx.side_output('same')\n", {"overwrite": True}, "InvalidJob"),
    ],
    ids=["no overwrite", "exception", "unfit value", "side name clash"],
)
def test_a_job_that_fails_leaves_the_old_output_whole(run, tmp_path, code, output, reason):
    run()
    before = snapshot(tmp_path / "out")
    with pytest.raises(kubereduce.JobFailed) as raised:
        run(code, **output)
    assert raised.value.reason == reason
    assert snapshot(tmp_path / "out") == before


def test_overwriting_leaves_nothing_of_the_old_output(run, tmp_path):
    run(WORD_COUNT + "def reduce_setup(ctx):\n    ctx.side_output(f'logs/{ctx.task}')\n")
    assert "_side/logs/reduce-1" in snapshot(tmp_path / "out")
    result = run(spec={"reducers": 1}, format="jsonl", overwrite=True)
    files = snapshot(tmp_path / "out")
    assert files.keys() == {"_SUCCESS", "part-00000.jsonl"}
    assert json.loads(files["_SUCCESS"])["counters"] == result.counters


def test_two_jobs_race_for_one_output(run, tmp_path):
    meeting = (
        "import pathlib, time\n"
        "def mapper(key, line, ctx):\n"
        f"    folder = pathlib.Path({str(tmp_path)!r})\n"
        "    (folder / ('here-' + ctx.params['name'])).touch()\n"
        "    while len(list(folder.glob('here-*'))) < 2:\n"
        "        time.sleep(0.01)\n"
        "    yield ctx.params['name'], 1\n"
    )
    with ThreadPoolExecutor(2) as pool:
        specs = [{"params": {"name": name}, "map": {"workers": 1}, "reduce": {"workers": 1}} for name in "ab"]
        futures = {name: pool.submit(run, meeting, False, spec) for name, spec in zip("ab", specs, strict=True)}
    [loser] = [future.exception() for future in futures.values() if future.exception()]
    [(name, result)] = [(name, future.result()) for name, future in futures.items() if not future.exception()]
    assert loser.reason == "OutputExists"
    assert dict(result) == {name: 1}
