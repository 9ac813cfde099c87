"""Runs the benchmark again, where it can reach the test cluster. Images are built first, since that needs the index."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.cluster.spark import IMAGE
from benchmarks.workloads import CHECKOUT
from tests.support.cluster import platforms
from tests.support.cluster.commands import run


def is_inside() -> bool:
    platform = platforms.PLATFORMS.get(os.environ.get(platforms.VARIABLE, ""))
    return platform is not None and os.environ.get("KUBECONFIG") == str(platform.kubeconfig)


def run_inside(arguments: list[str], *, wants_spark: bool, as_is: bool) -> int:
    platform = platforms.choose()
    if platform is None:
        print("No cluster can run here, so the cluster's suites are left out: see CONTRIBUTING.md.", file=sys.stderr)
        return 1
    with ExitStack() as cleanup:
        if not platforms.is_up(platform):
            cleanup.callback(platform.down)
            platform.up()
        if wants_spark and isinstance(platform, platforms.Testbed):
            load_spark_image(platform)
        harness = [sys.executable, "-m", "tests.support.cluster", *(["--as-is"] if as_is else [])]
        return subprocess.call([*harness, sys.executable, "-m", "benchmarks", *arguments], cwd=CHECKOUT)


def load_spark_image(testbed: platforms.Testbed) -> None:
    if IMAGE in run(*testbed.enter, "kubectl", "get", "nodes", "-o", "jsonpath={..images}"):
        return
    print(f"Building {IMAGE}", file=sys.stderr)
    with TemporaryDirectory() as folder:
        context = shutil.copytree(Path(__file__).with_name("spark-image"), Path(folder, "context"))
        modules = Path(shutil.which("jlink") or sys.exit("Spark needs JDK 17")).resolve().parent.parent / "jmods"
        run("jlink", "--add-modules", "ALL-MODULE-PATH", "--module-path", modules, "--output", context / "java")
        run(context / "java/bin/java", "-Xshare:dump")
        testbed.build(IMAGE, context)
