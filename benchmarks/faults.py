"""What faults cost: a job of sleeping tasks on nine workers, undisturbed and then with one fault each.

    python -m tests.support.cluster python -m benchmarks.faults

Tasks sleep, so the machine's cores are not the limit, and the scenarios that leave the operator alone run side by side.
The time is from `kubectl apply` to Complete.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.support.cluster import Cluster, Job
from tests.support.faults import kill_operator, pool, running_pods

WORKERS = 9
RECORDS_PER_TASK = 20
SLOWDOWN = 20

CODE = f"""
import os, time

def mapper(offset, line, ctx):
    time.sleep(float(ctx.params["pause"]) * ({SLOWDOWN} if os.path.exists("/tmp/slow") else 1))
    yield line, 1

reducer = sum
"""


def _one_worker(job: Job) -> str:
    return str(running_pods(job, "map")[0]["metadata"]["name"])


def kill_worker(_: Cluster, job: Job) -> None:
    job.namespace.kubectl("delete", "pod", _one_worker(job), "--force", "--grace-period=0")


def slow_worker(_: Cluster, job: Job) -> None:
    job.namespace.kubectl("exec", _one_worker(job), "--", "touch", "/tmp/slow")


@dataclass(frozen=True)
class Scenario:
    name: str
    fault: Callable[[Cluster, Job], None] = lambda cluster, job: None
    backups: bool = True
    alone: bool = False


SCENARIOS = [
    Scenario("baseline"),
    Scenario("worker-killed", kill_worker),
    Scenario("worker-slowed", slow_worker),
    Scenario("worker-slowed-no-backups", slow_worker, backups=False),
    Scenario("operator-killed", lambda cluster, _: kill_operator(cluster), alone=True),
]


@dataclass(frozen=True)
class Result:
    seconds: float
    backups: int
    outcome: object


def measure(cluster: Cluster, scenario: Scenario, tasks: int, task_seconds: float, delay: float) -> Result:
    with cluster.new_namespace() as namespace:
        namespace.bucket.write("in/lines.txt", "".join(f"{n % 1000:03}\n" for n in range(tasks * RECORDS_PER_TASK)))
        time.sleep(delay)
        began = time.monotonic()
        job = namespace.apply(
            CODE,
            input={"splitSize": 4 * RECORDS_PER_TASK},
            reducers=1,
            params={"pause": str(task_seconds / RECORDS_PER_TASK)},
            backupTasks=scenario.backups,
            map=pool(WORKERS, memory="300Mi", cpu="10m"),
            reduce=pool(),
        )
        time.sleep(0.4 * tasks * task_seconds / WORKERS)
        scenario.fault(cluster, job)
        namespace.kubectl("wait", "--for=condition=Complete", "mrj/job", "--timeout=30m")
        seconds = time.monotonic() - began
        backups = namespace.get("events", "--field-selector=reason=BackupStarted")["items"]
        return Result(seconds, len(backups), (job.parts(), job.status().counters))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=270)
    parser.add_argument("--task-seconds", type=float, default=4)
    parser.add_argument("--only", nargs="+", choices=[scenario.name for scenario in SCENARIOS[1:]])
    args = parser.parse_args()
    chosen = [
        SCENARIOS[0],
        *(scenario for scenario in SCENARIOS[1:] if scenario.name in (args.only or [scenario.name])),
    ]

    results: dict[Scenario, Result] = {}
    with Cluster.connect() as cluster, ThreadPoolExecutor(len(chosen)) as threads:
        for group in [s for s in chosen if not s.alone], *([s] for s in chosen if s.alone):
            # Starting nine pods does take the cores, so the jobs start apart.
            runs = [
                threads.submit(measure, cluster, scenario, args.tasks, args.task_seconds, 15 * rank)
                for rank, scenario in enumerate(group)
            ]
            results |= {scenario: run.result() for scenario, run in zip(group, runs, strict=True)}

    baseline = results[SCENARIOS[0]]
    print("| Scenario | Seconds | Cost | Backups |\n|---|--:|--:|--:|")
    for scenario, result in results.items():
        assert result.outcome == baseline.outcome, f"{scenario.name} changed the parts or the counters"
        cost = result.seconds - baseline.seconds
        share = cost / baseline.seconds
        print(f"| {scenario.name} | {result.seconds:.1f} | {cost:+.1f} s, {share:+.1%} | {result.backups} |")


if __name__ == "__main__":
    main()
