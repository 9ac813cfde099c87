"""Drives a test cluster: the testbed, kind or minikube. Plain classes, usable from threads and outside pytest.

    with Cluster.connect() as cluster, cluster.new_namespace() as namespace:
        namespace.bucket.write("in/a.txt", "some words")
        job = namespace.apply(CODE, reducers=3)
        job.wait()
        job.assert_same_as_local()

`python -m tests.support.cluster COMMAND` prepares a cluster and runs COMMAND where `connect` can reach it.
"""

from tests.support.cluster.cluster import Cluster
from tests.support.cluster.commands import CommandFailed, helm, kubectl
from tests.support.cluster.job import Job
from tests.support.cluster.namespace import Namespace
from tests.support.cluster.release import Release

__all__ = ["Cluster", "CommandFailed", "Job", "Namespace", "Release", "helm", "kubectl"]
