"""The benchmark's own judgement: a figure is worth nothing if a wrong output or a runaway peer gets past it."""

import os
import subprocess
import sys

import psutil
import pytest

from benchmarks.digests import digest
from benchmarks.measure import Limits, NoResult, Run, run_process
from benchmarks.races import Contender, Race, Referee
from tests.support.tools import ROOT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux")


def writing(name, *parts):
    def run(folder):
        for n, part in enumerate(parts):
            (folder / f"part-{n}").write_text(part)
        (folder / "_SUCCESS").write_text(name)
        return Run(seconds=1)

    return Contender(name, run, lambda folder: digest(folder, ordered=True))


def test_only_the_same_lines_in_order_agree(tmp_path):
    contenders = [
        writing("first", 'a"\nb\\\nc\n'),
        writing("in other parts", 'a"\n', "", "b\\\nc\n"),
        writing("changed", 'a"\nb\\\nd\n'),
        writing("doubled", 'a"\nb\\\nc\nc\n'),
        writing("parts out of order", "c\n", 'a"\nb\\\n'),
    ]
    results = Referee(tmp_path, 1, 1).hold(Race("race", contenders))
    assert [result.verdict for result in results] == ["3 lines", "agrees", "DIFFERS", "DIFFERS", "DIFFERS"]


def test_a_childs_memory_counts_and_the_limit_ends_it(tmp_path):
    child = "import os, time; print(os.getpid(), flush=True); held = b'x' * 200_000_000; time.sleep(100)"
    command = ["sh", "-c", '"$0" -c "$1"; true', sys.executable, child]
    with pytest.raises(NoResult, match=r"over 0\.125 GiB"):
        run_process(command, tmp_path, Limits(seconds=90, memory=2**27), dict(os.environ))
    pid = int((tmp_path / "stdout").read_text())
    wait_until(
        lambda: pid not in {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"}, "its end"
    )


def test_a_row_runs_from_the_command_line(tmp_path):
    flags = ["--workloads=input:parquet", "--scale=0.001", "--repeats=1", f"--work={tmp_path}"]
    table = subprocess.check_output([sys.executable, "-m", "benchmarks", "formats", *flags], cwd=ROOT, text=True)
    assert [row.split(" | ")[6] for row in table.splitlines() if "| parquet |" in row] == ["agrees"]
