"""The pod for a worker: safe defaults, then the job's template, then what no template may change."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import PurePosixPath

from kubereduce_api import names, pods
from kubereduce_api.limits import MAX_NAME_CHARS, MIB
from kubereduce_api.quantities import parse_bytes
from kubereduce_api.spec import Resources
from kubereduce_api.tasks import Job
from kubereduce_operator.kube.client import Object
from kubereduce_operator.pods.template import NODE_PREFERENCES, checked_template, merge
from kubereduce_operator.scheduler import PodSize, Role
from kubereduce_operator.settings import Settings

CLEANUP_ROLE = "cleanup"
JOB_ANNOTATION = f"{names.GROUP}/deleted-job"

_CLEANUP_SECONDS = 3600
_TOKEN, _JOB, _CODE = map(PurePosixPath, (pods.TOKEN_FILE, pods.DELETED_JOB_FILE, names.MOUNTED_CODE))


def short_name(job_name: str) -> str:
    """The part of a job's name that fits in a label."""
    return job_name[:MAX_NAME_CHARS].rstrip("-.")


@dataclass(frozen=True)
class PodBuilder:
    """Both methods raise Refused for a template that the job may not use."""

    job: Job
    image: str
    settings: Settings

    def worker(self, role: Role, size: PodSize, memory: int, shunned_nodes: Sequence[str] = ()) -> Object:
        """`memory` is above the size's own after a kill."""
        job = self.job
        pool = job.spec.map if role is Role.MAP else job.spec.reduce
        token = {"serviceAccountToken": {"path": _TOKEN.name, "audience": pods.TOKEN_AUDIENCE}}
        pod = self._pod(role, secrets.token_hex(4), _sized(pool.resources, size, memory), token)
        pod["metadata"]["ownerReferences"] = [reference_to(job.name, job.uid) | {"controller": True}]
        # The plan task freezes the code, so later pods start even if the ConfigMap has gone.
        if role is Role.MAP and (source := job.spec.code.config_map):
            volume = {"configMap": {"name": source.name, "items": [{"key": source.key, "path": _CODE.name}]}}
            pod = merge(pod, _mounted("kubereduce-code", volume, _CODE.parent))
        if shunned_nodes:
            pod = merge(pod, _away_from(shunned_nodes))
        return pod

    def cleanup(self, size: PodSize, job_json: str) -> Object:
        """Has no owner and needs no coordinator, since its job is gone. `job_json` is all that it needs to know."""
        field = {"fieldPath": f"metadata.annotations['{JOB_ANNOTATION}']"}
        source = {"downwardAPI": {"items": [{"path": _JOB.name, "fieldRef": field}]}}
        # A map pod's size is known to pass the namespace's limits.
        sized = _sized(self.job.spec.map.resources, size._replace(slots=1), size.memory)
        pod = self._pod(CLEANUP_ROLE, self.job.uid[:8], sized, source)
        pod["metadata"]["annotations"][JOB_ANNOTATION] = job_json
        pod["spec"]["activeDeadlineSeconds"] = _CLEANUP_SECONDS
        return pod

    def _pod(self, role: str, suffix: str, sized: Object, identity: Object) -> Object:
        job, settings = self.job, self.settings
        assert job.namespace
        metadata = {
            "name": f"{short_name(job.name)}-{role}-{suffix}",
            "namespace": job.namespace,
            "labels": {names.JOB_LABEL: short_name(job.name), names.UID_LABEL: job.uid, names.ROLE_LABEL: role},
        }
        address = {"name": pods.COORDINATOR_VARIABLE, "value": settings.coordinator_url}
        layers = [
            checked_template(job.spec.pod_template, job.namespace, settings),
            {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [sized]}},
            {"spec": {"containers": [{"name": names.WORKER_CONTAINER, "image": self.image, "env": [address]}]}},
            _mounted("kubereduce", {"projected": {"sources": [identity]}}, _TOKEN.parent),
        ]
        return reduce(merge, layers, _defaults(job, settings))


def reference_to(job_name: str, uid: str) -> Object:
    return {"apiVersion": names.API_VERSION, "kind": names.KIND, "name": job_name, "uid": uid}


def _sized(resources: Resources, size: PodSize, memory: int) -> Object:
    """Memory always has a limit, which the worker spills to stay under. CPU has none unless the job asks."""
    requests = {"cpu": resources.limits.get("cpu", 1), "memory": size.memory, **resources.requests}
    requests["memory"] = _quantity(parse_bytes(requests["memory"]) * memory // size.memory)
    limits = resources.limits | {"memory": _quantity(memory)}
    variables = {pods.SLOTS_VARIABLE: size.slots, pods.MEMORY_VARIABLE: memory}
    return {
        "name": names.WORKER_CONTAINER,
        "resources": {"requests": requests, "limits": limits},
        "env": [{"name": name, "value": str(value)} for name, value in variables.items()],
    }


def _quantity(size: int) -> str:
    return str(size) if size % MIB else f"{size // MIB}Mi"


def _defaults(job: Job, settings: Settings) -> Object:
    worker: Object = {
        "name": names.WORKER_CONTAINER,
        "command": ["python", "-m", "kubereduce_worker.pod"],
        "volumeMounts": [{"name": "tmp", "mountPath": pods.DISK}],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    if job.spec.storage.secret_name:
        worker["envFrom"] = [{"secretRef": {"name": job.spec.storage.secret_name}}]
    if job.spec.image is None:
        worker["imagePullPolicy"] = settings.worker_pull_policy
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"annotations": {"kubectl.kubernetes.io/default-container": names.WORKER_CONTAINER}},
        "spec": {
            "containers": [worker],
            "volumes": [{"name": "tmp", "emptyDir": {}}],
            "imagePullSecrets": [{"name": secret} for secret in settings.worker_pull_secrets],
            "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "terminationGracePeriodSeconds": 10,
        },
    }


def _away_from(nodes: Sequence[str]) -> Object:
    elsewhere = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
    wish = {"weight": 100, "preference": {"matchFields": elsewhere}}
    return {"spec": {"affinity": {"nodeAffinity": {NODE_PREFERENCES: [wish]}}}}


def _mounted(name: str, volume: Object, folder: PurePosixPath) -> Object:
    mount = {"name": name, "mountPath": str(folder), "readOnly": True}
    worker = {"name": names.WORKER_CONTAINER, "volumeMounts": [mount]}
    return {"spec": {"volumes": [{"name": name, **volume}], "containers": [worker]}}
