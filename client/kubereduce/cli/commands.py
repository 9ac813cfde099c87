"""The commands and their flags. Each imports its work only when it runs, so that `--help` is instant."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from kubereduce.cli import completion
from kubereduce.errors import ClusterError, SpecError
from kubereduce.terminal.text import answer, say
from kubereduce_api import __version__
from kubereduce_api.redaction import redact

if TYPE_CHECKING:
    from kubereduce.cluster.connection import Cluster

BAD_USAGE = 2

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

JobPath = Annotated[str, Argument(metavar="JOB", help="A job file (.py), a manifest, or - for a manifest on stdin.")]
Inputs = Annotated[
    list[str] | None, Option("--input", "-i", metavar="PATH", help="A file, folder or quoted glob. Repeatable.")
]
Output = Annotated[str | None, Option("--output", "-o", metavar="FOLDER", help="The folder that receives the parts.")]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="PATH=VALUE",
        help="Sets a field of the spec, such as reducers=4. Repeatable.",
        autocompletion=completion.settings,
    ),
]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Memory for each process, such as 2Gi.")]
Pdb = Annotated[bool, Option("--pdb", help="Runs in this process, and opens the debugger at the failing record.")]
Json = Annotated[bool, Option("--json", help="Prints the result to stdout as JSON.")]
Port = Annotated[int, Option(min=0, max=65535, help="The status page's local port. 0 takes any that is free.")]
Name = Annotated[str, Argument(metavar="NAME", help="The job's name.", autocompletion=completion.job_names)]
AnyName = Annotated[
    str | None, Argument(metavar="[NAME]", help="A job's name. Default: all jobs.", autocompletion=completion.job_names)
]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="Default: the context's namespace.")]
Context = Annotated[str | None, Option(help="The kubeconfig context. Default: the current one.")]
Kubeconfig = Annotated[str | None, Option(metavar="FILE", help="Default: KUBECONFIG, or ~/.kube/config.")]

# A glob that the shell has expanded arrives as extra arguments, which get an error of their own.
_TAKES_A_JOB = {"allow_extra_args": True}


@contextmanager
def _usage_errors() -> Iterator[None]:
    try:
        yield
    except (SpecError, ClusterError) as error:
        say(f"error: {redact(str(error))}")
        raise typer.Exit(BAD_USAGE) from None


def _refuse_extras(command: typer.Context) -> None:
    if command.args:
        raise SpecError(
            f"unexpected argument {command.args[0]}: give each input its own -i, "
            "and put quotes around a glob, as in -i 'logs/*.gz'"
        )


def _cluster(namespace: str | None, context: str | None, kubeconfig: str | None) -> "Cluster":
    from kubereduce.cluster.connection import Cluster

    return Cluster(namespace, context, kubeconfig)


def _print_version(wanted: bool) -> None:
    if wanted:
        answer(f"kubereduce {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Prints the version.")] = False,
) -> None:
    """MapReduce for Python, on Kubernetes and on this machine.

    Exit status: 0 succeeded, 1 the job failed, 2 bad usage or spec.
    """


@app.command(context_settings=_TAKES_A_JOB)
def run(
    command: typer.Context,
    job: JobPath,
    inputs: Inputs = None,
    output: Output = None,
    settings: Settings = None,
    memory: Memory = None,
    sequential: Annotated[bool, Option("--sequential", help="Runs in this process, for debuggers.")] = False,
    pdb: Pdb = False,
    tasks: Annotated[
        list[str] | None,
        Option("--task", metavar="TASK", help="Runs only this task, such as map-3, and publishes nothing. Repeatable."),
    ] = None,
    ui: Annotated[bool, Option("--ui", help="Serves the status page while the job runs.")] = False,
    port: Port = 0,
    json: Json = False,
) -> None:
    """Runs a job on this machine.

    \b
    kubereduce run job.yaml
    kubereduce run job.py -i 'logs/*.gz' -o out --set reducers=4
    """
    from kubereduce.cli.running import RunFlags, run_here
    from kubereduce.specs.definition import Definition

    with _usage_errors():
        _refuse_extras(command)
        definition = Definition.from_flags(job, inputs or [], output, settings or [])
        run_here(definition, RunFlags(memory, sequential or pdb, pdb, tasks or [], port if ui else None, json))


@app.command(context_settings=_TAKES_A_JOB)
def submit(
    command: typer.Context,
    job: JobPath,
    inputs: Inputs = None,
    output: Output = None,
    settings: Settings = None,
    name: Annotated[str | None, Option(help="The job's exact name. Default: a fresh one.")] = None,
    wait: Annotated[bool, Option("--wait", help="Shows progress until the job ends.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Prints the manifest, and submits nothing.")] = False,
    json: Json = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Starts a job on a cluster, and prints its name.

    \b
    kubereduce submit job.yaml --wait
    kubereduce submit job.py -i s3://data/logs/ -o s3://data/out/ --set storage.secretName=s3
    """
    from kubereduce.cli import remote
    from kubereduce.specs.definition import Definition

    with _usage_errors():
        _refuse_extras(command)
        definition = Definition.from_flags(job, inputs or [], output, settings or [])
        if dry_run:
            remote.print_manifest(definition, name, namespace, json)
        else:
            remote.submit(definition, name, namespace, context, kubeconfig, wait=wait, json=json)


@app.command()
def status(
    name: AnyName = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Shows progress until the job ends.")] = False,
    everywhere: Annotated[bool, Option("--all-namespaces", "-A", help="Lists the jobs of every namespace.")] = False,
    json: Json = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Shows a job's stages, counters and failures, or lists the jobs."""
    from kubereduce.cli import remote

    with _usage_errors():
        if name is None and watch:
            raise SpecError("--watch needs a job's name: `kubereduce status` lists them")
        if name is None:
            remote.list_all(_cluster(namespace, context, kubeconfig), everywhere, json)
        else:
            remote.show_status(_cluster(namespace, context, kubeconfig), name, watch, json)


@app.command()
def logs(
    name: Name,
    task: Annotated[str | None, Argument(metavar="[TASK]", help="A task or attempt, such as map-3.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Goes on printing until the job ends.")] = False,
    json: Annotated[bool, Option("--json", help="Prints each line as a JSON object.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Prints what a job, or one of its tasks, has printed."""
    from kubereduce.cli import remote

    with _usage_errors():
        remote.print_logs(_cluster(namespace, context, kubeconfig), name, task, follow, json)


@app.command()
def ui(
    name: AnyName = None,
    port: Port = 0,
    operator_namespace: Annotated[str | None, Option(help="Where the operator runs. Default: looked up.")] = None,
    browser: Annotated[bool, Option(help="On a terminal, opens the page in a browser.")] = True,
    json: Json = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Opens the operator's status page, through a port-forward."""
    from kubereduce.cli import remote

    with _usage_errors():
        remote.open_page(_cluster(namespace, context, kubeconfig), name, operator_namespace, port, browser, json)


@app.command()
def replay(
    name: Name,
    task: Annotated[str, Argument(metavar="TASK", help="The task, such as map-3.")],
    pdb: Pdb = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Runs the job's code without asking.")] = False,
    memory: Memory = None,
    json: Json = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Runs one task of a running or failed cluster job on this machine."""
    from kubereduce.cli.replaying import replay_task

    with _usage_errors():
        replay_task(_cluster(namespace, context, kubeconfig), name, task, memory, pdb=pdb, yes=yes, json=json)


@app.command()
def clean(
    output: Annotated[str, Argument(metavar="OUTPUT", help="A job's output folder, or its storage.scratch.")],
    force: Annotated[bool, Option("--force", help="Also removes scratch whose job may still be running.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Lists the scratch, and removes nothing.")] = False,
    json: Json = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Removes the scratch files that ended jobs have left."""
    from kubereduce.cli.cleaning import clean_output

    with _usage_errors():
        clean_output(output, lambda: _cluster(namespace, context, kubeconfig), force=force, dry_run=dry_run, json=json)
