import json
import subprocess

from tests.support.tools import find


class CommandFailed(Exception):
    """Its text is what the command printed."""


def run(program: str, *args: object, stdin: object = None, check: bool = True, **options) -> str:
    """Returns standard output. `stdin` is text, or anything else as JSON."""
    command = [find(str(program)) or str(program), *map(str, args)]
    text = stdin if isinstance(stdin, str) else "" if stdin is None else json.dumps(stdin)
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", **options)
    if check and done.returncode:
        raise CommandFailed(f"{done.stdout[-4000:]}{done.stderr[-8000:]}")
    return done.stdout


def succeeds(program: str, *args: object) -> bool:
    try:
        run(program, *args, timeout=30)
    except (CommandFailed, OSError, subprocess.TimeoutExpired):
        return False
    return True


def kubectl(*args: object, stdin: object = None, check: bool = True) -> str:
    return run("kubectl", *args, stdin=stdin, check=check)


def helm(*args: object, stdin: object = None, check: bool = True) -> str:
    return run("helm", *args, stdin=stdin, check=check)


def get(*args: object) -> dict:
    return json.loads(kubectl("get", *args, "-o", "json"))
