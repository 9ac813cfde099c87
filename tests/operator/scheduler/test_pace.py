"""What faults cost a job of nine workers and about two minutes, in simulated time."""

from functools import cache
from random import Random

import pytest

from tests.operator.scheduler.scenario import Job

WORKERS, STEP, POD_START_SECONDS = 9, 0.5, 2


@cache
def run(task_seconds, *, slowed=1, kill_at=None, backups=True):
    """Returns the seconds that the maps took, and the number of backups. Only the first pod is slowed or killed."""
    maps = WORKERS * 120 // task_seconds
    job, victim = Job.planned(maps=maps, map={"workers": WORKERS}, backupTasks=backups)
    began, ends, starting = job.now, {}, []
    while job.scheduler.status().stages[0].succeeded < maps:
        job.now += STEP
        job.scheduler.tick(job.now)
        if job.now - began == kill_at:
            job.delete(victim)
        live = [pod for pod in job.pods if pod.name not in job.scheduler.retired]
        starting += [job.now + POD_START_SECONDS] * (job.demand["map 2Gi"] - len(live) - len(starting))
        while starting and starting[0] <= job.now:
            starting.pop(0)
            live.append(job.pod("map"))
        for pod in live:
            if any(ends.get(str(assignment.ref), job.now + 1) <= job.now for assignment in pod.running.values()):
                pod.finish(save=False)
            for task, assignment in pod.beat().running.items():
                seconds = task_seconds * Random(task).uniform(0.8, 1.2) * (slowed if pod is victim else 1)
                ends.setdefault(str(assignment.ref), job.now + seconds)
        job.save()
    return job.now - began, job.events.count("BackupStarted")


@pytest.mark.parametrize("task_seconds", [2, 5])
def test_a_healthy_job_starts_no_backup(task_seconds):
    assert run(task_seconds)[1] == 0


@pytest.mark.parametrize("task_seconds", [2, 5])
def test_a_killed_worker_costs_at_most_five_percent(task_seconds):
    assert run(task_seconds, kill_at=60)[0] <= 1.05 * run(task_seconds)[0]


@pytest.mark.parametrize("task_seconds", [2, 5])
def test_a_worker_slowed_twentyfold_costs_at_most_ten_percent(task_seconds):
    assert run(task_seconds, slowed=20)[0] <= 1.10 * run(task_seconds)[0]


def test_it_costs_far_more_without_backups():
    assert run(5, slowed=20, backups=False)[0] > 1.3 * run(5)[0]
