"""The real scheduler under seeded fault schedules, and proof that the simulation notices a broken one."""

import pytest

from kubereduce_operator.scheduler import Scheduler
from kubereduce_operator.scheduler.ledger import TaskLedger
from kubereduce_operator.scheduler.stages import StageTasks
from tests.operator.scheduler.simulation import Violation, World

SCHEDULES = 2000
BATCH = 500


def run(seed, **options):
    try:
        return World(seed, **options).run()
    except Exception as error:
        error.add_note(f"seed {seed}, {options}")
        raise


@pytest.mark.parametrize("first", range(0, SCHEDULES, BATCH))
def test_every_fault_schedule_ends_with_the_right_result(first):
    for seed in range(first, first + BATCH):
        assert run(seed).stored.phase == "Succeeded"


@pytest.mark.parametrize(("seed", "faults"), [(1, ()), (2, ()), (3, ["damage"]), (4, ["damage", "network"])])
def test_the_operator_can_restart_at_every_point(seed, faults):
    steps = run(seed, faults=faults).steps
    for step in range(1, steps + 1):
        assert run(seed, faults=faults, restart_at=step).stored.phase == "Succeeded"


def accepts_results_of_replaced_input(self, index, attempt):
    return not self.done[index]


def accepts_a_second_result(self, index, attempt):
    return attempt.epoch >= max(self.first_epoch, self.repairs.get(index, 0))


def reuses_the_epoch(self):
    self.epoch = 1
    self.raise_barrier()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "rule"),
    [
        (StageTasks, "could_win", accepts_results_of_replaced_input, "no winner read replaced input"),
        (TaskLedger, "raise_epoch", reuses_the_epoch, "no attempt id is used twice"),
        (Scheduler, "may_replace", lambda self, stored: True, "the epoch never falls"),
        (StageTasks, "could_win", accepts_a_second_result, "each task counts once"),
        (TaskLedger, "is_open", True, "nothing is consumed before it is durable"),
    ],
    ids=["fencing of attempts", "fencing by epoch", "fencing of operators", "de-duplication", "durability"],
)
def test_the_simulation_catches_a_scheduler_without(monkeypatch, owner, name, broken, rule):
    monkeypatch.setattr(owner, name, broken)

    def breaks_the_rule(seed):
        try:
            World(seed).run()
        except Violation as violation:
            return str(violation) == rule
        return False

    assert any(map(breaks_the_rule, range(SCHEDULES)))
