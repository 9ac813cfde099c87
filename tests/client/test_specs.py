"""Manifests, job files and settings, up to the point where a job would start."""

import json
from pathlib import Path

import pytest
import yaml

from kubereduce import SpecError
from kubereduce.specs.definition import Definition
from kubereduce.specs.documents import write_document
from kubereduce.specs.placement import cluster_manifest, local_job, memory_bytes, path_that_pods_lack
from kubereduce_api.display import printable

MANIFEST = """\
apiVersion: kubereduce.dev/v1alpha1
kind: MapReduceJob
metadata:
  name: count
spec:
  code:
    inline: |
      def mapper(key, line):
          yield line, 1
  input:
    paths: [s3://data/in]
  output:
    path: s3://data/out
"""
INLINE = MANIFEST[MANIFEST.index("    inline") : MANIFEST.index("  input")]
FROM_CONFIG_MAP = MANIFEST.replace(INLINE, "    configMap: {name: code}\n")
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: code}\ndata:\n  job.py: 'mapper = 1'\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def define(text=MANIFEST, *settings):
    Path("job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Definition.from_flags("job.yaml", [], None, settings)


def spec(text=MANIFEST, *settings):
    return local_job(define(text, *settings), print).spec


def refusal(text=MANIFEST, *settings):
    with pytest.raises(SpecError) as raised:
        spec(text, *settings)
    return str(raised.value)


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("  reducer: 3", "job.yaml:14: spec.reducer: unknown field: did you mean reducers?"),
        ("  total_order: true", "spec.total_order: unknown field: did you mean totalOrder?"),
        ("  overwrite: true", "spec.overwrite: unknown field: did you mean output.overwrite?"),
        ("    zzz: 1", "spec.output.zzz: unknown field: the fields here are path, format"),
        ("reducers: 3", "job.yaml:14: reducers: unknown field: if it is a setting of the job, indent it"),
        ("    format: parqet", 'not "parqet": did you mean parquet?'),
        ('  reducers: "3"', 'spec.reducers: must be a whole number, not "3": remove the quotes'),
        ("  reducers: -1", "spec.reducers: must be greater than or equal to 0"),
        ("  params: {country: NO}", "spec.params.country: must be a string, not false: put quotes around it"),
        ("  params: {zip: 01234}", "spec.params.zip: must be a string, not 668: put quotes around it"),
        ("  params: {version: 1.10}", "put quotes around it"),
        ("  params: {on: x}", "a name here was read as true: put quotes around it"),
        ("  params: {a: {{ b }}}", "job.yaml:14: found braces where a name should be"),
        ("  requirements: nltk", 'spec.requirements: must be a list: write ["nltk"]'),
        ("  skipBadRecords: 5", "spec.skipBadRecords: must hold fields (max), not 5"),
        ("  map: {maxMemory: 4GB}", "spec.map.maxMemory: '4GB' is not a quantity"),
        ("  output: {path: other}", "job.yaml:14: `output` is already set on line 12"),
        ("  reducers:\xa03\n  image: a", "replace the no-break spaces"),
        ("```", "remove the ``` lines"),
        ("\treducers: 3", "replace the tabs"),
        ("  files: {a: *.txt}", "put quotes around a value that starts with *"),
        ("   reducers: 3", "job.yaml:14: while parsing a block mapping"),
        (f"---\n{MANIFEST}", "job.yaml holds 2 jobs (job.yaml:1, job.yaml:15)"),
    ],
)
def test_a_wrong_field_is_named_with_its_line_and_fix(added, message):
    assert message in refusal(f"{MANIFEST}{added}\n")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MapReduceJob", "MapreduceJob", "job.yaml:2: kind: MapreduceJob is unknown: did you mean MapReduceJob?"),
        ("v1alpha1", "v1", "job.yaml:1: apiVersion: must be kubereduce.dev/v1alpha1"),
        ("inline: |", "inline: >", "job.yaml:7: spec.code.inline: `>` joins the lines of the code: write `|`"),
        ("[s3://data/in]", "s3://data/in", 'job.yaml:11: spec.input.paths: must be a list: write ["s3://data/in"]'),
        ("[s3://data/in]", "[{path: a, fromat: csv}]", "paths[0].fromat: unknown field: did you mean format?"),
        ("    path: s3://data/out", "    format: csv", "job.yaml:12: spec.output.path: missing: say where to write"),
        (MANIFEST, "", "job.yaml holds no job"),
    ],
)
def test_a_misshapen_manifest_gets_one_message(old, new, message):
    assert message in refusal(MANIFEST.replace(old, new))
    assert "\n" not in refusal(MANIFEST.replace(old, new))


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.encode("utf-16"),
        f"---\n# a comment\n---\n{MANIFEST}---\n",
        f"{MANIFEST}  reducers:\n  params:\n  storage:\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(saved):
    assert spec(saved) == spec(MANIFEST)


def test_json_may_have_tabs_and_escaped_emoji():
    manifest = yaml.safe_load(f"{MANIFEST}  params: {{mood: 🙂}}")
    assert spec(json.dumps(manifest, indent="\t")).params == {"mood": "🙂"}
    assert "not UTF-8 text" in refusal(MANIFEST, "params.name=caf\udce9")


def test_dates_and_times_are_strings_as_on_a_cluster():
    assert spec(f"{MANIFEST}  params: {{day: 2026-01-01, at: 1:30}}").params == {"day": "2026-01-01", "at": "1:30"}


def test_a_config_map_comes_from_the_same_file_or_a_file_beside_it():
    assert spec(f"{CONFIG_MAP}---\n{FROM_CONFIG_MAP}").code.inline == "mapper = 1"
    assert "has no entry job.py" in refusal(f"{CONFIG_MAP.replace('job.py', 'a.py')}---\n{FROM_CONFIG_MAP}")
    assert "put job.py beside it" in refusal(FROM_CONFIG_MAP)
    assert cluster_manifest(define(FROM_CONFIG_MAP), None, None, print)["spec"]["code"] == {
        "configMap": {"name": "code"}
    }
    Path("job.py").write_text("mapper = 2")
    assert spec(FROM_CONFIG_MAP).code.url == str(Path("job.py").resolve())


def test_settings_are_read_by_the_type_of_their_field():
    settings = ["reducers=4", "params.k=007", "params.q=a=[1]", "files.stop.txt=s3://a/b", "output.overwrite=True"]
    settings += ['input.columns=["a", "b"]', "input.delimiter=\\t", "spec.input.splitSize=1Mi", "skipBadRecords.max=2"]
    read = spec(MANIFEST, *settings)
    assert (read.reducers, read.max_skipped, read.output.overwrite) == (4, 2, True)
    assert (read.params, read.files) == ({"k": "007", "q": "a=[1]"}, {"stop.txt": "s3://a/b"})
    assert (read.input.columns, read.input.delimiter, read.input.split_size) == (["a", "b"], "\t", "1Mi")
    assert spec(MANIFEST, "code.url=s3://a/job.py").code.inline is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("reducers", "--set reducers: write PATH=VALUE"),
        ("reducers=four", 'reducers: must be a whole number, not "four"'),
        ("reducers.count=1", "--set reducers.count: reducers has no fields"),
        ("format=csv", "--set format: unknown field: did you mean input.format or output.format?"),
        ("input.columns=a,b", "--set input.columns: a list is written as JSON"),
        ("skipBadRecords=true", "skipBadRecords: must hold fields (max)"),
        ("map=two", "--set map: set one field, such as map.workers=..."),
    ],
)
def test_a_wrong_setting_is_not_blamed_on_the_manifest(setting, message):
    assert refusal(MANIFEST, setting).startswith(message)


def test_a_local_run_ignores_pod_fields_with_a_notice_and_uses_the_callers_endpoint(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    notices = []
    settings = ["image=mine", "suspend=true", "map.resources.requests.cpu=2", "storage.endpoint=http://minio:9000"]
    local = local_job(define(MANIFEST, *settings), notices.append).spec
    assert notices == ["Ignored on this machine: image, suspend, map.resources."]
    assert (local.suspend, local.storage.endpoint) == (False, "http://127.0.0.1:1")


@pytest.mark.parametrize("memory", ["512", "500m", "2GB"])
def test_memory_with_the_wrong_unit_is_refused(memory):
    with pytest.raises(SpecError, match="2Gi"):
        memory_bytes(memory)


def test_a_submitted_job_file_is_inlined_under_a_fresh_name():
    Path("My_Job.py").write_bytes("\ufeffmapper = 'é'\r\n".encode())
    definition = Definition.from_flags("My_Job.py", ["s3://a/in"], "s3://a/out", [])
    first, second = (cluster_manifest(definition, None, None, print) for _ in range(2))
    assert first["spec"]["code"] == {"inline": "mapper = 'é'\n"}
    assert first["metadata"]["name"].startswith("my-job-")
    assert first["metadata"] != second["metadata"]


def test_submitting_says_that_an_imported_neighbour_stays_behind():
    Path("job.py").write_text("import re\nfrom helpers import mapper\n")
    Path("helpers.py").touch()
    notices = []
    cluster_manifest(Definition.from_flags("job.py", ["s3://a/in"], "s3://a/out", []), None, None, notices.append)
    assert [notice.partition(":")[0] for notice in notices] == ["Only job.py is sent, not helpers.py"]


def test_submitting_says_that_pods_cannot_reach_a_loopback_store():
    notices = []
    cluster_manifest(define(MANIFEST, "storage.endpoint=http://localhost:9000"), None, None, notices.append)
    assert "is the pod itself" in "".join(notices)


def test_a_tilde_is_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    read = spec(MANIFEST, 'input.paths=["~/*.gz", {"path": "~/b"}]', "output.path=~/out")
    assert [source.path for source in read.input.sources()] == ["/home/me/*.gz", "/home/me/b"]
    assert read.output.path == "/home/me/out"


def test_a_path_of_this_machine_is_not_submitted():
    def problem(*settings):
        return path_that_pods_lack(cluster_manifest(define(MANIFEST, *settings), None, None, print))

    assert problem('input.paths=["books"]').startswith("input.paths: books is a path on this machine")
    assert problem("output.path=/data/out").startswith("output.path")
    assert problem("output.path=/data/out", 'podTemplate={"spec": {"volumes": []}}') is None


def test_a_printed_manifest_quotes_what_kubernetes_would_misread():
    words = ["y", "n", "no", "1e3", "08", "0o17", "a\n  b\n"]
    printed = write_document(words)
    assert yaml.safe_load(printed) == words
    assert yaml.safe_load(printable(write_document(["one\u202e\ntwo"]))) == ["one\u202e\ntwo"]
    assert all(f'"{word}"' in printed for word in words[:-1])
