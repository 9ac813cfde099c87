"""What the shell offers after Tab."""

import os
import shlex
import sys

import typer

from kubereduce.errors import ClusterError


def settings(incomplete: str) -> list[str]:
    from kubereduce.specs.fields import field_paths

    return [path for path in field_paths() if path.startswith(incomplete)]


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from kubereduce.cluster.connection import Cluster
    from kubereduce.cluster.jobs import list_jobs

    try:
        jobs = list_jobs(Cluster(*map(ctx.params.get, ("namespace", "context", "kubeconfig"))))
    except ClusterError:
        return []
    return [job["metadata"]["name"] for job in jobs if job["metadata"]["name"].startswith(incomplete)]


def complete_for_kubectl() -> None:
    """`kubectl_complete-mr`, which kubectl calls with the words typed so far. They are handed on as bash would."""
    from kubereduce.cli.commands import app

    words = sys.argv[1:] or [""]
    os.environ.update(
        _KUBEREDUCE_COMPLETE="complete_bash", COMP_WORDS=shlex.join(["kubereduce", *words]), COMP_CWORD=str(len(words))
    )
    app(prog_name="kubereduce")
