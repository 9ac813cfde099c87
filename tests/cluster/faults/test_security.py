"""Each rule of the security model, tried by a user who has the `edit` role in one namespace."""

import json

import pytest

from kubereduce_api.messages import MAX_HEARTBEAT_BYTES
from tests.support.cluster import CommandFailed, Job, kubectl
from tests.support.faults import leading_pod, pool
from tests.support.waiting import wait_until

AS_USER = "--as=ordinary-user"
GOOD = "def mapper(key, line):\n    yield line, 1\n"
PASSWORD = "hunter2-hunter2"

# Runs in a worker pod, with that pod's token unless it is given another.
ASK = """
import http.client, json, os, sys
answers = []
for method, path, body, token in json.load(sys.stdin):
    token = open("/var/run/kubereduce/token").read() if token is None else token
    coordinator = http.client.HTTPConnection(os.environ["KUBEREDUCE_COORDINATOR"].removeprefix("http://"))
    headers = {"Authorization": "Bearer " + token, "Kubereduce-Protocol": "1"}
    coordinator.request(method, path, " " * body if isinstance(body, int) else body, headers)
    response = coordinator.getresponse()
    answers.append([response.status, response.read().decode()])
print(json.dumps(answers))
"""


@pytest.fixture
def submit(namespace):
    namespace.kubectl("create", "rolebinding", "user", "--clusterrole=edit", "--user=ordinary-user")

    def submit(manifest):
        namespace.kubectl("create", AS_USER, "-f", "-", stdin=manifest)
        return Job(namespace, manifest)

    return submit


def test_a_template_reaches_no_further_than_a_pod_of_the_namespace_would(namespace, submit):
    namespace.kubectl("create", "serviceaccount", "admin")
    privileged = {"name": "worker", "securityContext": {"privileged": True, "allowPrivilegeEscalation": True}}
    tries = {
        "account": ({"spec": {"serviceAccountName": "admin"}}, "allowedServiceAccounts"),
        "old-field": ({"spec": {"serviceAccount": "admin"}}, "allowedServiceAccounts"),
        "privileged": ({"spec": {"containers": [privileged]}}, "PodSecurity"),
        "host-path": ({"spec": {"volumes": [{"name": "host", "hostPath": {"path": "/mnt"}}]}}, "PodSecurity"),
        "elsewhere": ({"metadata": {"namespace": "default"}}, "metadata.namespace"),
    }
    for name, (template, phrase) in tries.items():
        try:
            job = submit(namespace.manifest(GOOD, name, podTemplate=template))
        except CommandFailed as refusal:
            assert phrase in str(refusal)
        else:
            assert phrase in job.wait_for(lambda status: status.failures, "the refusal").message
    assert not namespace.get("pods")["items"]
    with pytest.raises(CommandFailed, match="cannot patch"):
        namespace.kubectl("patch", AS_USER, "mrj", "account", "--subresource=status", "--type=merge", "-p", "{}")


def test_the_operator_has_no_way_to_secrets_or_storage(namespace, release):
    operator = f"--as=system:serviceaccount:{release.namespace}:{release.name}"
    for place in namespace.name, release.namespace:
        for request in "get secrets", "list secrets", "get configmaps", "create pods --subresource=exec":
            assert kubectl("auth", "can-i", operator, "-n", place, *request.split(), check=False).strip() == "no"
    spec = leading_pod(release)["spec"]
    assert "AWS_" not in json.dumps(spec)
    assert "envFrom" not in spec["containers"][0]
    assert not [volume for volume in spec["volumes"] if "secret" in volume]


def test_a_token_opens_only_its_own_job_and_bad_messages_harm_nobody(scene, namespace, submit):
    holds = [scene.gate.hold("map-1", name) for name in ("mine", "other")]
    mine, other = submit(scene.manifest("mine")), submit(scene.manifest("other"))
    pod, _ = (hold.wait() for hold in holds)
    token = ["create", AS_USER, "token", "default"]
    for_the_api = namespace.kubectl(*token, "--bound-object-kind=Pod", f"--bound-object-name={pod}").strip()
    of_no_pod = namespace.kubectl(*token, "--audience=coordinator.kubereduce.dev").strip()
    other_uid = other.get()["metadata"]["uid"]
    requests = [
        (200, "GET", f"/job?uid={other_uid}", None, None),
        (401, "GET", "/job", None, ""),
        (401, "GET", "/job", None, "made-up"),
        (401, "GET", "/job", None, for_the_api),
        (401, "GET", "/job", None, of_no_pod),
        (400, "POST", "/heartbeat", json.dumps({"sequence": 1, "slots": 1, "job": other_uid}), None),
        (400, "POST", "/heartbeat", "(dp0\nVsequence\np1\nI1\ns.", None),  # a pickle
        (400, "POST", "/heartbeat", "[" * 100_000, None),
        (400, "POST", "/heartbeat", json.dumps({"sequence": 1, "slots": 10**9}), None),
        (400, "POST", "/heartbeat", json.dumps({"x": [[]] * 2_000_000}), None),
        (400, "POST", "/heartbeat", json.dumps(dict.fromkeys(range(140_000), 0)), None),
        (413, "POST", "/heartbeat", MAX_HEARTBEAT_BYTES + 1, None),
    ]
    asked = [request[1:] for request in requests]
    answers = json.loads(namespace.kubectl("exec", AS_USER, "-i", pod, "--", "python", "-c", ASK, stdin=asked))
    assert [status for status, _ in answers] == [request[0] for request in requests]
    assert json.loads(answers[0][1])["name"] == "mine"

    own = namespace.kubectl("exec", AS_USER, pod, "--", "cat", "/var/run/kubereduce/token")
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": own}}
    assert not json.loads(kubectl("create", "-f", "-", "-o", "json", stdin=review))["status"].get("authenticated")
    assert "serviceaccount" not in json.dumps(namespace.get("pod", pod)["spec"]["containers"][0]["volumeMounts"])

    for hold in holds:
        hold.release()
    for job in mine, other:
        status = scene.finish(job)
        assert (status.failures, status.ledger.epoch) == ([], 1)


def test_credentials_appear_nowhere_and_a_side_output_stays_in_its_folder(namespace, release, submit):
    namespace.bucket.write("in/a.txt", "one line\n")
    careless = f"""
        import os
        def mapper(key, line):
            print(os.environ["AWS_SECRET_ACCESS_KEY"])
            raise OSError(os.environ["AWS_SECRET_ACCESS_KEY"] + " postgresql://me:{PASSWORD}@db/sales")
    """
    escaping = """
        def mapper(key, line, ctx):
            ctx.side_output("../../in/a.txt").write(b"overwritten")
    """
    in_url = {"paths": [f"s3://me:{PASSWORD}@{namespace.bucket.name}/in/?X-Amz-Signature={PASSWORD}"]}
    jobs = [
        submit(namespace.manifest(code, name, maxAttempts=1, map=pool(), **fields))
        for name, code, fields in [("careless", careless, {}), ("url", GOOD, {"input": in_url}), ("side", escaping, {})]
    ]
    statuses = [job.wait("Failed") for job in jobs]
    assert "postgresql://***@db" in statuses[0].message
    assert "side" in statuses[2].message
    assert namespace.bucket.read("in/a.txt") == b"one line\n"

    wait_until(lambda: "postgresql" in namespace.kubectl("events"), "the Events")
    told = [
        *(status.model_dump_json() for status in statuses),
        namespace.kubectl("get", "events,pods", "-o", "json"),
        *(namespace.kubectl("logs", pod["metadata"]["name"]) for job in jobs for pod in job.pods()),
        release.logs(1000),
    ]
    assert not [text for text in told if PASSWORD in text or namespace.bucket.store.secret_key in text]
