"""What the API server itself accepts and refuses."""

import json

import pytest

from kubereduce_api import names
from kubereduce_api.spec import JobSpec
from tests.support.cluster import CommandFailed
from tests.support.specs import BAD, GOOD, MINIMAL

JOIN = MINIMAL | {
    "input": {"paths": ["s3://a/", {"path": "s3://b/", "format": "csv"}]},
    "reduce": {"resources": {"requests": {"cpu": 0.5}}},
    "podTemplate": {"spec": {"nodeSelector": {"disk": "ssd"}}},
    "params": {"k": "1"},
    "suspend": True,
}


def manifest(spec, name="job"):
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def namespace(cluster):
    with cluster.new_namespace() as namespace:
        namespace.create(manifest(JOIN, "join"))
        yield namespace


def try_create(namespace, spec, name="job"):
    reply = namespace.kubectl("create", "--dry-run=server", "-o", "json", "-f", "-", stdin=manifest(spec, name))
    return json.loads(reply)["spec"]


def try_edit(namespace, edit):
    patch = json.dumps({"spec": edit})
    reply = namespace.kubectl("patch", "mrj", "join", "--dry-run=server", "--type=merge", "-o", "json", "-p", patch)
    return json.loads(reply)["spec"]


@pytest.mark.parametrize("name", GOOD)
def test_a_good_spec_is_stored_with_its_meaning_intact(namespace, name):
    spec = MINIMAL | GOOD[name]
    assert JobSpec.model_validate(try_create(namespace, spec)) == JobSpec.model_validate(spec)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_spec_is_refused_with_the_field_and_the_fix(namespace, name):
    fields, place, advice = BAD[name]
    with pytest.raises(CommandFailed) as refusal:
        try_create(namespace, MINIMAL | fields)
    assert place in str(refusal.value)
    assert advice in str(refusal.value)


def test_a_name_must_fit_in_a_label(namespace):
    try_create(namespace, MINIMAL, "n" * 63)
    with pytest.raises(CommandFailed, match=r"metadata\.name .* 63 characters"):
        try_create(namespace, MINIMAL, "n" * 64)


@pytest.mark.parametrize(
    ("field", "edit"),
    [
        ("code", {"code": {"inline": "changed"}}),
        ("input", {"input": {"paths": ["s3://c/", JOIN["input"]["paths"][1]]}}),
        ("input", {"input": {"paths": ["s3://a/", {"path": "s3://b/", "format": "jsonl"}]}}),
        ("output", {"output": {"overwrite": True}}),
        ("reducers", {"reducers": 2}),
        ("params", {"params": None}),
        ("maxAttempts", {"maxAttempts": 9}),
        ("map.maxMemory", {"map": {"maxMemory": "8Gi"}}),
        ("reduce.resources", {"reduce": {"resources": {"requests": {"cpu": 0.75}}}}),
        ("reduce.resources", {"reduce": None}),
        ("podTemplate", {"podTemplate": {"spec": {"serviceAccountName": "other"}}}),
    ],
)
def test_an_edit_is_refused_with_how_to_run_again(namespace, field, edit):
    with pytest.raises(CommandFailed, match=rf"spec\.{field}: Forbidden: .*kubectl replace --force"):
        try_edit(namespace, edit)


def test_workers_suspend_the_deadline_and_the_ttl_can_change(namespace):
    scalars = {"suspend": False, "activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 0}
    spec = try_edit(namespace, scalars | {"map": {"workers": 7}, "reduce": {"workers": 8}})
    assert spec.items() >= scalars.items()
    assert (spec["map"]["workers"], spec["reduce"]["workers"]) == (7, 8)


def test_get_and_explain_know_the_resource(namespace):
    assert namespace.kubectl("get", "mrj").split()[:5] == ["NAME", "PHASE", "MAPS", "REDUCES", "AGE"]
    assert "Partitions by key range" in namespace.kubectl("explain", "mrj.spec.totalOrder")


def test_what_the_api_server_cannot_see_is_refused_by_the_operator(namespace):
    job = namespace.apply(MINIMAL["code"], "misspelt", input={"paths": [{"path": "s3://a/", "fromat": "csv"}]})
    failed = job.wait("Failed").condition("Failed")
    assert failed.reason == "InvalidJob"
    assert "input.paths" in failed.message
    assert "fromat" in failed.message
