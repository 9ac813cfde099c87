"""The real API server throttles the operator, and its connections go silent."""

import subprocess
from contextlib import contextmanager

import pytest

from tests.support.cluster import kubectl
from tests.support.cluster.commands import run
from tests.support.faults import leading_pod
from tests.support.waiting import wait_until

pytestmark = pytest.mark.soak

FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"
JAIL = "kubereduce-jail"


@contextmanager
def throttled(release, namespace):
    """The operator's requests for the namespace's pods and statuses get one seat, which an endless request holds."""
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    account = {"kind": "ServiceAccount", "serviceAccount": {"namespace": release.namespace, "name": release.name}}
    rule = {
        "verbs": ["*"],
        "apiGroups": ["*"],
        "resources": ["mapreducejobs/status", "pods"],
        "namespaces": [namespace],
    }
    specs = {
        "PriorityLevelConfiguration": {"type": "Limited", "limited": limited},
        "FlowSchema": {
            "priorityLevelConfiguration": {"name": JAIL},
            "matchingPrecedence": 50,
            "rules": [{"subjects": [account], "resourceRules": [rule]}],
        },
    }
    try:
        for kind, spec in specs.items():
            body = {"apiVersion": FLOW_CONTROL, "kind": kind, "metadata": {"name": JAIL}, "spec": spec}
            kubectl("create", "-f", "-", stdin=body)
        kubectl("wait", "--for=condition=Dangling=False", f"flowschema/{JAIL}")
        operator = f"--as=system:serviceaccount:{release.namespace}:{release.name}"
        endless = ["kubectl", operator, "create", "--raw", f"/api/v1/namespaces/{namespace}/pods", "-f", "-"]
        with subprocess.Popen(endless, stdin=subprocess.PIPE) as request:
            request.stdin.write(b" " * 2**20)
            request.stdin.flush()
            wait_until(lambda: metric("current_executing_requests"), "the seat to be taken")
            yield
    finally:
        kubectl("delete", "--ignore-not-found", f"flowschema/{JAIL}", f"prioritylevelconfiguration/{JAIL}")


def metric(name):
    lines = kubectl("get", "--raw", "/metrics").splitlines()
    counted = (line for line in lines if line.startswith(f"apiserver_flowcontrol_{name}"))
    return sum(float(line.rpartition(" ")[2]) for line in counted if JAIL in line)


def test_a_throttled_operator_holds_the_next_stage_back_and_then_goes_on(scene, release, namespace):
    held = scene.gate.hold("map-2")
    job = scene.start()
    held.wait()
    before = metric("rejected_requests_total")
    with throttled(release, namespace.name):
        held.release()
        wait_until(lambda: metric("rejected_requests_total") >= before + 3, "the operator to be throttled")
        assert not job.pods("reduce")
    assert not scene.finish(job).failures


@contextmanager
def silenced(pod):
    """Drops every packet of the connections that the pod has to the API server now. New ones work."""
    address = pod["status"]["podIP"]
    lines = run("ss", "-Htn", "state", "established", "sport", "=", ":6443").splitlines()
    ports = ",".join(line.rpartition(":")[2].strip() for line in lines if address in line)
    assert ports
    rules = f"""table inet silence {{
        chain in {{ type filter hook input priority 0; ip saddr {address} tcp sport {{ {ports} }} drop; }}
        chain out {{ type filter hook output priority 0; ip daddr {address} tcp dport {{ {ports} }} drop; }}
    }}"""
    run("nft", rules)
    try:
        yield
    finally:
        run("nft", "delete", "table", "inet", "silence")


def test_a_job_ends_while_the_operators_watches_are_stalled(scene, cluster, release):
    cluster.require_node_faults()
    held = scene.gate.hold("map-2")
    job = scene.start()
    held.wait()
    with silenced(leading_pod(release)):
        held.release()
        scene.finish(job)
