"""kubereduce on the cluster, through MinIO."""

import json
import os
import re
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from benchmarks.cluster import spark
from benchmarks.cluster.timing import apply_and_wait, clear
from benchmarks.digests import Digest, digest
from benchmarks.local import KUBEREDUCE, Machine, bytes_shuffled
from benchmarks.measure import NoResult, Run
from benchmarks.races import Contender
from benchmarks.workloads import Workload
from kubereduce_api.status import JobStatus, Phase
from tests.support.cluster import Cluster, Namespace, platforms
from tests.support.cluster.commands import run as run_command


class Site:
    def __init__(self, machine: Machine, cleanup: ExitStack) -> None:
        os.environ["MINIO_PROMETHEUS_AUTH_TYPE"] = "public"  # for the MinIO that is started next
        self._machine, self._cleanup = machine, cleanup
        self.cluster = cleanup.enter_context(Cluster.connect())
        self._namespace = cleanup.enter_context(self.cluster.new_namespace())
        self._store, self._bucket = self.cluster.store, self._namespace.bucket
        self._uploaded: set[Path] = set()
        os.environ.update(self._store.env)

    def upload(self, source: Path) -> str:
        url = f"{self._bucket}/in/{source.name}/"
        if source not in self._uploaded:
            files = sorted(source.iterdir())
            batch = 32 if len(files) > 100 else 2
            self._store.fs.put(list(map(str, files)), [url + file.name for file in files], batch_size=batch)
            self._uploaded.add(source)
        return url

    def on_cluster(self, workload: Workload, source: Path, copies: int = 1) -> Contender:
        url = self.upload(source)

        def run_jobs(folder: Path) -> Run:
            with self._fresh_output() as requests:
                manifests = self._manifests(workload, url, copies)
                try:
                    run = apply_and_wait(
                        self._namespace, manifests, ".status.completionTime", self._machine.limits().seconds
                    )
                    self._note(
                        run, [JobStatus.model_validate(job["status"]) for job in self._namespace.get("mrj")["items"]]
                    )
                finally:
                    clear(self._namespace)
            run.notes |= requests
            return run

        return Contender("kubereduce, on the cluster", run_jobs, lambda folder: self._digest(workload, folder, copies))

    def through_store(self, workload: Workload, source: Path) -> Contender:
        arguments = self._machine.job_arguments(workload, self.upload(source), f"{self._bucket}/out/job-0/")

        def run_job(folder: Path) -> Run:
            with self._fresh_output() as requests:
                run = self._machine.run_job(arguments, folder)
            run.notes |= requests
            return run

        return Contender("kubereduce run, through MinIO", run_job, lambda folder: self._digest(workload, folder, 1))

    def spark(self, workload: str, source: Path) -> list[Contender]:
        name = "spark_on_cluster"
        if name not in self._machine.chosen_peers or not isinstance(self.cluster.platform, platforms.Testbed):
            return []
        return [spark.spark_on_cluster(self._spark_namespace, workload, source, self._machine.limits(name).seconds)]

    @cached_property
    def _spark_namespace(self) -> Namespace:
        namespace = self._cleanup.enter_context(self.cluster.new_namespace())
        spark.allow_spark(namespace)
        return namespace

    def _manifests(self, workload: Workload, url: str, copies: int) -> list[dict]:
        storage = [f"--set=storage.endpoint={self._store.endpoint}", f"--set=storage.secretName={Namespace.secret}"]
        arguments = self._machine.job_arguments(workload, url, f"{self._bucket}/out/")
        printed = run_command(KUBEREDUCE, "submit", *arguments, *storage, "--dry-run", "--json")
        manifests = [json.loads(printed) for _ in range(copies)]
        for n, manifest in enumerate(manifests):
            manifest["metadata"] = {"name": f"job-{n}"}
            manifest["spec"]["output"]["path"] = f"{self._bucket}/out/job-{n}/"
        return manifests

    @staticmethod
    def _note(run: Run, statuses: list[JobStatus]) -> None:
        for status in statuses:
            if status.phase != Phase.SUCCEEDED:
                raise NoResult(f"failed\n{status.message}")
        run.shuffled = sum(bytes_shuffled(status.counters) for status in statuses)
        run.notes["tasks"] = " by ".join(f"{stage.tasks:,}" for stage in statuses[0].stages)
        run.notes["failed attempts"] = sum(stage.failed for status in statuses for stage in status.stages)

    @contextmanager
    def _fresh_output(self) -> Iterator[dict[str, str]]:
        """Gives a dict that, after the block, holds the requests that MinIO served during it."""
        if self._bucket.keys("out/"):
            self._store.fs.rm(f"{self._bucket}/out/", recursive=True)
        notes, before = {}, self._requests()
        yield notes
        notes["requests"] = f"{self._requests() - before:,}"

    def _requests(self) -> int:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self._store.endpoint}/minio/metrics/v3/api/requests") as response:
            counts = re.findall(r"^minio_api_requests_total\{.*\} (\S+)$", response.read().decode(), re.MULTILINE)
        return round(sum(map(float, counts)))

    def _digest(self, workload: Workload, folder: Path, copies: int) -> Digest:
        self._store.fs.get(f"{self._bucket}/out/", str(folder / "out"), recursive=True, batch_size=4)
        digests = {digest(folder / "out" / f"job-{n}", ordered=workload.is_ordered) for n in range(copies)}
        return digests.pop() if len(digests) == 1 else Digest(-1, -1)
