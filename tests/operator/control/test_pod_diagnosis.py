import pytest

from kubereduce_operator.kube.client import ApiError
from kubereduce_operator.pods.diagnosis import diagnose, diagnose_refusal


def worker(**state):
    return {"containerStatuses": [{"name": "proxy", "state": {"running": {}}}, {"name": "worker", "state": state}]}


def unschedulable(preemption):
    message = f"0/2 nodes are available: 2 Insufficient memory. preemption: 0/2 nodes are available: 2 {preemption}."
    return {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}


FAILED_INIT = [{"name": "fetch", "state": {"terminated": {"exitCode": 2, "message": "no such file"}}}]


@pytest.mark.parametrize(
    ("status", "state", "reason", "phrase"),
    [
        (worker(running={}), "Running", "WorkerLost", ""),
        (worker(terminated={"exitCode": 137, "reason": "OOMKilled"}), "Ended", "OutOfMemory", "memory limit"),
        (worker(terminated={"exitCode": 0, "reason": "OOMKilled"}), "Ended", "WorkerLost", "stopped"),
        (worker(terminated={"exitCode": 137, "reason": "Error"}), "Ended", "WorkerLost", "137"),
        (worker(terminated={"exitCode": 1, "message": "No module"}), "Ended", "Crashed", "No module"),
        (
            worker(waiting={"reason": "ImagePullBackOff", "message": "denied"}),
            "PodCannotStart",
            "PodCannotStart",
            "denied",
        ),
        (
            {"phase": "Failed", "reason": "Evicted", "message": "low on resource: memory"},
            "Ended",
            "WorkerLost",
            "evicted",
        ),
        ({"phase": "Failed", "reason": "OutOfcpu", "message": "Pod was rejected"}, "Ended", "WorkerLost", "rejected"),
        ({"phase": "Failed", "initContainerStatuses": FAILED_INIT}, "Ended", "Crashed", "fetch exited with status 2"),
    ],
)
def test_a_pod_is_judged_by_its_worker(status, state, reason, phrase):
    diagnosis = diagnose({"metadata": {}, "status": status})
    assert (diagnosis.state, diagnosis.reason) == (state, reason)
    assert phrase in diagnosis.message


def test_a_full_node_is_told_from_a_small_one():
    assert diagnose({"metadata": {}, "status": unschedulable("Preemption is not helpful for scheduling")}).too_large
    assert not diagnose({"metadata": {}, "status": unschedulable("No preemption victims found")}).too_large


@pytest.mark.parametrize(("limit", "too_large"), [("3Gi", True), ("4Gi", False)])
def test_a_full_quota_is_told_from_a_small_one(limit, too_large):
    amounts = (
        f"requested: limits.memory=4Gi,pods=1, used: limits.memory=2Gi,pods=5, limited: limits.memory={limit},pods=5"
    )
    diagnosis = diagnose_refusal(ApiError(403, f'pods "job-map-1" is forbidden: exceeded quota: team, {amounts}'))
    assert (diagnosis.state, diagnosis.too_large) == ("WaitingForQuota", too_large)
    assert "job-map-1" not in diagnosis.message
