import os
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.waiting import wait_until

STUCK_IN_NATIVE_CODE = """
import os, pathlib, re
def mapper(key, line):
    pathlib.Path("draft").write_text(str(os.getpid()))
    os.rename("draft", "pid")
    re.match("(a+)+$", "a" * 99 + "b")
"""


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGHUP, signal.SIGKILL])
def test_a_stuck_worker_does_not_outlive_the_command(tmp_path, ending):
    (tmp_path / "job.py").write_text(STUCK_IN_NATIVE_CODE)
    with subprocess.Popen(
        [sys.executable, "-m", "kubereduce", "run", "job.py", "-i", "job.py", "-o", "out"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as command:
        wait_until((tmp_path / "pid").exists, "the mapper to start")
        worker = psutil.Process(int((tmp_path / "pid").read_text()))
        command.send_signal(ending)
    try:
        wait_until(lambda: has_ended(worker), "the worker to end", 20)
    finally:
        if not has_ended(worker):
            worker.kill()
    assert ending == signal.SIGKILL or not (tmp_path / "out").exists()
