"""Runs a command against a test cluster on which this checkout's image and chart are installed.

A cluster that is up already is used and left up. One that had to be started is taken down afterwards.
"""

import argparse
import os
import signal
import subprocess
import sys
from contextlib import ExitStack

from tests.support.cluster import platforms
from tests.support.cluster.commands import CommandFailed, run
from tests.support.cluster.release import Release, current_image
from tests.support.tools import ROOT, search_path

NO_CLUSTER = "No cluster can run here: kind and minikube need Docker on Linux. For the testbed, see tests/testbed."
INSIDE = "from tests.support.cluster import Release; "


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def install(platform: platforms.Platform) -> None:
    """The build needs the package index, and Helm needs the cluster. The testbed has them on separate networks."""
    inside = [*platform.enter, sys.executable, "-c"]
    image = current_image()
    if run(*inside, f"{INSIDE}print(Release().image)", cwd=ROOT).strip() != image:
        say(f"Building {image}")
        platform.build(image, ROOT)
    say(f"Installing the release {Release.name}")
    run(*inside, f"{INSIDE}Release().install({image!r})", cwd=ROOT)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tests.support.cluster", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the cluster up afterwards")
    parser.add_argument("--as-is", action="store_true", help="build and install nothing")
    parser.add_argument("--optional", action="store_true", help="run the command even where no cluster can run")
    parser.add_argument("--meanwhile", metavar="SHELL", help="run this on the host while the cluster is prepared")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    os.environ["PATH"] = search_path()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))

    platform = platforms.choose()
    if platform is None and not args.optional:
        sys.exit(NO_CLUSTER)
    with ExitStack() as cleanup:
        meanwhile = cleanup.enter_context(subprocess.Popen(args.meanwhile or "true", shell=True))
        if platform is None:
            say(NO_CLUSTER)
        else:
            os.environ.update({platforms.VARIABLE: platform.name, "KUBECONFIG": str(platform.kubeconfig)})
            if not platforms.is_up(platform):
                say(f"Starting a cluster ({platform.name})")
                if not args.keep:
                    cleanup.callback(platform.down)
                platform.up()
            if not args.as_is:
                install(platform)
        enter = platform.enter if platform else ()
        failed_meanwhile = meanwhile.wait()
        status = subprocess.call([*enter, *(args.command or ["true"])])
        if failed_meanwhile:
            say(f"Failed, further up: {args.meanwhile}")
        return status or failed_meanwhile


try:
    sys.exit(main())
except CommandFailed as failure:
    sys.exit(str(failure))
