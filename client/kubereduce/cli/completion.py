"""What the shell offers after Tab."""

import sys

import click

from kubereduce.errors import ClusterError

# The last line of an answer to kubectl says whether to add the names of files.
_WITH_FILES, _WITHOUT_FILES = ":0", ":4"


def settings(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    from kubereduce.specs.fields import field_paths

    return [path for path in field_paths() if path.startswith(incomplete)]


def job_names(ctx: click.Context, parameter: click.Parameter, incomplete: str) -> list[str]:
    from kubereduce.cluster.connection import Cluster
    from kubereduce.cluster.jobs import list_jobs

    try:
        jobs = list_jobs(Cluster(*map(ctx.params.get, ("namespace", "context", "kubeconfig"))))
    except ClusterError:
        return []
    return [job["metadata"]["name"] for job in jobs if job["metadata"]["name"].startswith(incomplete)]


def complete_for_kubectl() -> None:
    """`kubectl_complete-mr`, which kubectl calls with the words typed so far."""
    from click.shell_completion import ShellComplete

    from kubereduce.cli.commands import app

    *words, incomplete = sys.argv[1:] or [""]
    offers = ShellComplete(app, {}, "kubereduce", "").get_completions(words, incomplete)
    plain = [offer.value for offer in offers if offer.type == "plain"]
    print(*plain, _WITHOUT_FILES if len(plain) == len(offers) else _WITH_FILES, sep="\n")
