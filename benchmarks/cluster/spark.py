"""PySpark on the testbed: a driver pod, and one executor pod for each core, on the host's own disk."""

import json
from pathlib import Path

from benchmarks.cluster.timing import apply_and_wait, clear
from benchmarks.digests import digest
from benchmarks.measure import NoResult, Run
from benchmarks.peers import CORES
from benchmarks.races import Contender
from benchmarks.workloads import CHECKOUT, WORKLOADS
from tests.support.cluster import Namespace

IMAGE = "localhost/spark:peer"


def allow_spark(namespace: Namespace) -> None:
    """Its pods mount the host's folders, and its driver creates pods."""
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce-")
    namespace.kubectl(
        "create", "rolebinding", "driver", "--clusterrole=edit", f"--serviceaccount={namespace.name}:default"
    )


def driver_pod(namespace: str, workload: str, source: Path, folder: Path) -> dict:
    mounts = {"code": str(CHECKOUT / "benchmarks"), "input": str(source), "output": str(folder)}
    settings = {
        "spark.master": "k8s://https://kubernetes.default.svc",
        "spark.kubernetes.namespace": namespace,
        "spark.kubernetes.container.image": IMAGE,
        "spark.kubernetes.driver.pod.name": "driver",
        "spark.executor.instances": str(CORES),
        "spark.executor.cores": "1",
        "spark.executor.memory": "2g",
        "spark.executor.memoryOverhead": "3g",
        "spark.executorEnv.PYTHONPATH": str(CHECKOUT),
        **{
            f"spark.kubernetes.executor.volumes.hostPath.{name}.{side}.path": path
            for name, path in mounts.items()
            for side in ("options", "mount")
        },
    }
    container = {
        "name": "driver",
        "image": IMAGE,
        "command": ["python", "-m", "benchmarks.peers", "spark_rdd", workload, str(source), str(folder / "out")],
        "env": [
            {"name": "SPARK_LOCAL_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            {"name": "SPARK_SETTINGS", "value": json.dumps(settings)},
            {"name": "PYTHONPATH", "value": str(CHECKOUT)},
        ],
        "volumeMounts": [{"name": name, "mountPath": path} for name, path in mounts.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path}} for name, path in mounts.items()]
    spec = {"restartPolicy": "Never", "containers": [container], "volumes": volumes}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "driver"}, "spec": spec}


def spark_on_cluster(namespace: Namespace, workload: str, source: Path, seconds: float) -> Contender:
    def run_spark(folder: Path) -> Run:
        pod = driver_pod(namespace.name, workload, source, folder)
        try:
            run = apply_and_wait(namespace, [pod], ".status.containerStatuses[0].state.terminated.finishedAt", seconds)
            log = namespace.kubectl("logs", "driver", "--tail=30")
        finally:
            clear(namespace)
        if not (folder / "out" / "_SUCCESS").exists():
            raise NoResult(f"failed\n{log}")
        run.shuffled = next((int(line) for line in reversed(log.splitlines()) if line.isdigit()), None)
        return run

    ordered = WORKLOADS[workload].is_ordered
    return Contender("spark_on_cluster", run_spark, lambda folder: digest(folder / "out", ordered=ordered), True)
