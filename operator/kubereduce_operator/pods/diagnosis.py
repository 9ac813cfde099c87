"""Reads a pod's state, or a refusal to create one, in the scheduler's terms."""

import re
from enum import StrEnum
from http import HTTPStatus
from typing import NamedTuple

from kubereduce_api.names import WORKER_CONTAINER
from kubereduce_api.pods import TERMINATED
from kubereduce_api.quantities import parse_quantity
from kubereduce_api.reasons import Reason
from kubereduce_operator.kube.client import ApiError, Object

_CHECK_IMAGE = "Check spec.image, and imagePullSecrets in podTemplate"
_FIXES = {
    "ErrImagePull": _CHECK_IMAGE,
    "ImagePullBackOff": _CHECK_IMAGE,
    "ErrImageNeverPull": _CHECK_IMAGE,
    "InvalidImageName": _CHECK_IMAGE,
    "ImageInspectError": _CHECK_IMAGE,
    "CreateContainerConfigError": "Check storage.secretName and podTemplate",
    "CreateContainerError": "Check spec.image and podTemplate",
    "RunContainerError": "Check spec.image and podTemplate",
}
_DISK_WORDS = ("ephemeral local storage", "local ephemeral storage", "EmptyDir volume")
_QUOTA = re.compile(r"exceeded quota: .*requested: (\S+), used: \S+, limited: (\S+)")


class State(StrEnum):
    """The values of those that are trouble appear as the reason of the PodsReady condition."""

    STARTING = "Starting"
    NO_QUOTA = "WaitingForQuota"
    NO_NODE = "Unschedulable"
    SLOW = "SlowStart"
    STUCK = "PodCannotStart"
    RUNNING = "Running"
    ENDED = "Ended"


class Diagnosis(NamedTuple):
    state: State
    message: str = ""
    reason: Reason = Reason.WORKER_LOST
    """For a pod that has ended or is stuck."""
    too_large: bool = False
    """The pod would not fit even if nothing else were running."""


def cannot_start(message: str) -> Diagnosis:
    return Diagnosis(State.STUCK, message, Reason.POD_CANNOT_START)


def diagnose(pod: Object, *, gone: bool = False) -> Diagnosis:
    """Judges by the worker container, since a sidecar can keep the pod running after it."""
    status, state = pod.get("status", {}), worker_state(pod)
    terminated = state.get("terminated", {})
    if disrupted := _disruption(status):
        return disrupted
    if gone or "deletionTimestamp" in pod["metadata"]:
        return Diagnosis(State.ENDED, "the pod was deleted")
    if terminated.get("exitCode") == TERMINATED and not is_finished(pod):
        return Diagnosis(State.RUNNING)  # the kubelet says why it stopped a pod only along with the final phase
    if terminated and terminated.get("reason") != "ContainerStatusUnknown":
        return _exit("the worker", terminated)
    if is_finished(pod):
        return _failed_early(status)
    return Diagnosis(State.RUNNING) if "running" in state else _pending(status)


def diagnose_refusal(error: ApiError) -> Diagnosis:
    # Without the pod's name, which is new on every try, the message stays the same.
    cause = re.sub(r'^[Pp]ods? "[^"]+" is (forbidden|invalid): ', "", str(error))
    if quota := _QUOTA.search(cause):
        wanted, allowed = (dict(entry.split("=") for entry in group.split(",")) for group in quota.groups())
        too_large = any(parse_quantity(amount) > parse_quantity(allowed[name]) for name, amount in wanted.items())
        return Diagnosis(State.NO_QUOTA, f"waiting for quota: {cause}", too_large=too_large)
    if error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY) and "admission" not in cause.lower():
        return Diagnosis(State.STUCK, f"podTemplate or resources make an invalid pod: {cause}", Reason.INVALID_JOB)
    return cannot_start(f"the cluster refused the pod: {cause}")._replace(too_large="maximum memory" in cause)


def diagnose_delay(warnings: list[Object]) -> Diagnosis:
    """For a pod that is long in starting. A volume that cannot be mounted shows only in the kubelet's Events."""
    causes = [warning.get("message", "") for warning in warnings if warning.get("reason") != "FailedScheduling"]
    for cause in causes:
        if re.search(r'(configmap|secret) "[^"]+" not found|references non-existent', cause):
            return cannot_start(f"{cause}. Check code.configMap, and the volumes in podTemplate")
    cause = causes[-1] if causes else "its image is being pulled, or an init container is running"
    return Diagnosis(State.SLOW, f"waiting for a pod to start: {cause}")


def worker_state(pod: Object) -> Object:
    containers = pod.get("status", {}).get("containerStatuses", [])
    return next((each.get("state", {}) for each in containers if each["name"] == WORKER_CONTAINER), {})


def is_finished(pod: Object) -> bool:
    """Whether every container has stopped for good."""
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def _condition(status: Object, kind: str) -> Object:
    return next((each for each in status.get("conditions", []) if each["type"] == kind), {})


def _disruption(status: Object) -> Diagnosis | None:
    target = _condition(status, "DisruptionTarget")
    if status.get("reason") != "Evicted" and target.get("status") != "True":
        return None
    cause = (status.get("message") or target.get("message", "")).strip()
    if any(words in cause for words in _DISK_WORDS):
        fix = "Raise ephemeral-storage in map.resources or reduce.resources"
        return Diagnosis(State.ENDED, f"the pod was evicted: {cause} {fix}", Reason.OUT_OF_DISK)
    verb = "preempted" if target.get("reason") == "PreemptionByScheduler" else "evicted"
    return Diagnosis(State.ENDED, f"the pod was {verb}: {cause}")


def _exit(who: str, terminated: Object) -> Diagnosis:
    code, last_words = terminated["exitCode"], terminated.get("message", "").strip()[-1000:]
    # The runtime says OOMKilled if any process in the container ever was, even when the first one ended well.
    if code and terminated.get("reason") == "OOMKilled":
        return Diagnosis(State.ENDED, f"{who} was killed for passing the pod's memory limit", Reason.OUT_OF_MEMORY)
    if code == 0 or code > 128:
        return Diagnosis(State.ENDED, f"{who} was stopped (exit status {code})")
    return Diagnosis(State.ENDED, f"{who} exited with status {code}: {last_words or 'no output'}", Reason.CRASHED)


def _failed_early(status: Object) -> Diagnosis:
    for container in status.get("initContainerStatuses", []):
        terminated = container.get("state", {}).get("terminated", {})
        if terminated.get("exitCode"):
            return _exit(f"the init container {container['name']}", terminated)
    return Diagnosis(State.ENDED, f"the pod ended: {status.get('message') or status.get('reason') or 'no cause given'}")


def _pending(status: Object) -> Diagnosis:
    for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
        waiting = container.get("state", {}).get("waiting", {})
        if fix := _FIXES.get(waiting.get("reason")):
            return cannot_start(f"{waiting['reason']}: {waiting.get('message', '').rstrip('.')}. {fix}")
    scheduled = _condition(status, "PodScheduled")
    if scheduled.get("status") != "False":
        return Diagnosis(State.STARTING)
    cause = scheduled.get("message") or scheduled.get("reason", "")
    # The scheduler looks for pods to preempt only on nodes that are large enough.
    too_large = "Insufficient memory" in cause and "not helpful" in cause and "No preemption victims" not in cause
    return Diagnosis(State.NO_NODE, f"waiting for a node: {cause}", too_large=too_large)
