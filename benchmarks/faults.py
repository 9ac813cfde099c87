"""What faults cost: a job of sleeping tasks on nine workers, undisturbed and then with one fault each.

    python -m tests.support.cluster python -m benchmarks.faults

Tasks sleep, so the machine's cores are not the limit, and the scenarios overlap.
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


BASELINE = Scenario("baseline")
OPERATOR_KILLED = Scenario("operator-killed", lambda cluster, _: kill_operator(cluster))
SCENARIOS = [
    OPERATOR_KILLED,
    Scenario("worker-slowed-no-backups", slow_worker, backups=False),
    Scenario("worker-slowed", slow_worker),
    Scenario("worker-killed", kill_worker),
    BASELINE,
]


@dataclass(frozen=True)
class Result:
    seconds: float
    backups: int
    outcome: object


def _fault_time(tasks: int, task_seconds: float) -> float:
    return 0.4 * tasks * task_seconds / WORKERS


def measure(cluster: Cluster, scenario: Scenario, tasks: int, task_seconds: float) -> Result:
    with cluster.new_namespace() as namespace:
        namespace.bucket.write("in/lines.txt", "".join(f"{n % 1000:03}\n" for n in range(tasks * RECORDS_PER_TASK)))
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
        time.sleep(_fault_time(tasks, task_seconds))
        scenario.fault(cluster, job)
        namespace.kubectl("wait", "--for=condition=Complete", "mrj/job", "--timeout=30m")
        seconds = time.monotonic() - began
        backups = namespace.get("events", "--field-selector=reason=BackupStarted")["items"]
        return Result(seconds, len(backups), (job.parts(), job.status().counters))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=270)
    parser.add_argument("--task-seconds", type=float, default=4)
    parser.add_argument("--only", nargs="+", choices=[scenario.name for scenario in SCENARIOS])
    args = parser.parse_args()
    chosen = [each for each in SCENARIOS if not args.only or each.name in args.only or each is BASELINE]

    with Cluster.connect() as cluster, ThreadPoolExecutor(len(chosen)) as threads:
        runs = {}
        for scenario in chosen:
            runs[scenario] = threads.submit(measure, cluster, scenario, args.tasks, args.task_seconds)
            # Starting nine pods does take the cores, and the later jobs must not meet the operator's death.
            time.sleep(_fault_time(args.tasks, args.task_seconds) + 30 if scenario is OPERATOR_KILLED else 20)
        results = {scenario: run.result() for scenario, run in reversed(runs.items())}

    baseline = results[BASELINE]
    print("| Scenario | Seconds | Cost | Backups |\n|---|--:|--:|--:|")
    for scenario, result in results.items():
        assert result.outcome == baseline.outcome, f"{scenario.name} changed the parts or the counters"
        cost = result.seconds - baseline.seconds
        share = cost / baseline.seconds
        print(f"| {scenario.name} | {result.seconds:.1f} | {cost:+.1f} s, {share:+.1%} | {result.backups} |")


if __name__ == "__main__":
    main()
