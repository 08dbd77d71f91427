"""The `jobtrail submit` command."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any

import click

from monitor.cli import complete, render
from monitor.cli.action_commands import read_seconds, read_size, request_options
from monitor.cli.backend_flags import CommandWithBackendFlags
from monitor.cli.options import Command, json_option, with_client
from monitor.cli.transfer_progress import sending_progress
from monitor.client import Client
from monitor.model.control import flag_name
from monitor.model.errors import UsageError

_EACH_HELP = "A job for each row of this CSV file, with the row's values in place of {column}. - is stdin."
_AFTER_OK_HELP = "Start only when this job or cluster has succeeded; commas separate several."
_RETRIES_HELP = "Retry each job up to N times: with twice what ran out, or after a node failure."
_SEND_HELP = "First copy this file or folder from here to the work folder."
_SAMPLE_HELP = "Record what each job uses this often, such as 10s. `off` undoes a default."
_NODES_HELP = "Run on this many nodes at once, on those that are idle now, or on all that are usable."
_LAUNCHER_HELP = "What starts the command as each task: srun, mpirun, none, or a command."
# The flags that `--help` lists under each heading, if the installed back ends have them.
_HELP_GROUPS = {
    "Where it runs": "source workdir account partition reservation constraint requirements nodelist exclude",
    "What a job asks for": "cpus memory disk gpus time exclusive",
    "One job on several nodes": "nodes min-nodes tasks tasks-per-node tasks-per-socket tasks-per-core smt launcher",
    "Many jobs": "count each commands batch max-running after-ok max-retries",
    "Packs of short tasks": "pack pack-time estimate concurrency task-cpus task-memory task-time depends-column",
    "Environment": "env image pre-run post-run",
    "Files and output": "send spool stdout stderr sample",
}


class _SubmitCommand(CommandWithBackendFlags):
    """A command that keeps apart the words after `--`, and whose help has its flags in groups."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click drops the `--`, and here it tells a command from a file.
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        helps = {flag.opts[0]: text for flag in flags if (text := flag.get_help_record(ctx))}
        groups = {
            title: [helps.pop(f"--{name}") for name in names.split() if f"--{name}" in helps]
            for title, names in _HELP_GROUPS.items()
        }
        for title, records in (groups | {"Other options": list(helps.values())}).items():
            with formatter.section(title):
                formatter.write_dl(records)


def _duration_option(field: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag_name(field), field, metavar="DURATION", callback=read_seconds, help=help)


@click.command(cls=_SubmitCommand, epilog="Example: jobtrail submit --memory 2G --count 10 -- ./fit.sh 'run one'")
@click.argument("words", nargs=-1, metavar="FILE [WORD]... | -- COMMAND [ARGUMENT]...", shell_complete=complete.files)
@click.option(
    "--source", metavar="NAME", shell_complete=complete.FILTERS["source"], help="Where, if there are several."
)
@click.option("--workdir", metavar="DIR", help="The folder on the access point to submit from.")
@request_options
@click.option("--nodes", metavar="N|idle|all", help=_NODES_HELP)
@click.option("--min-nodes", type=int, metavar="N", help="The fewest that idle or all may come to.")
@click.option("--tasks", type=int, metavar="N", help="The job's tasks in all, such as the ranks of an MPI program.")
@click.option("--tasks-per-socket", type=int, metavar="N", help="The most tasks on one socket.")
@click.option("--tasks-per-core", type=int, metavar="N", help="The most tasks on one core.")
@click.option("--smt/--no-smt", default=None, help="Use every hardware thread of a core, or only one.")
@click.option("--launcher", metavar="COMMAND", help=_LAUNCHER_HELP)
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass on your own.")
@click.option("--account", metavar="NAME", help="The account or accounting group.")
@click.option("--image", metavar="IMAGE", help="The container image.")
@click.option("--batch", "--batch-name", metavar="NAME", help="The batch name.")
@click.option("--count", type=int, metavar="N", help="How many jobs.")
@click.option("--each", metavar="TABLE", shell_complete=complete.files, help=_EACH_HELP)
@click.option("--commands", metavar="FILE", shell_complete=complete.files, help="A job for each line of shell in FILE.")
@click.option("--max-running", type=int, metavar="N", help="Run at most this many of the jobs at once.")
@click.option("--after-ok", metavar="ID", multiple=True, shell_complete=complete.ids, help=_AFTER_OK_HELP)
@click.option("--max-retries", type=int, metavar="N", help=_RETRIES_HELP)
@click.option("--stdout", metavar="PATH", help="The file for a job's output.")
@click.option("--stderr", metavar="PATH", help="The file for a job's errors.")
@click.option("--sample", "sample_seconds", metavar="DURATION", help=_SAMPLE_HELP)
@click.option("--send", metavar="PATH", multiple=True, shell_complete=complete.files, help=_SEND_HELP)
@click.option("--pre-run", metavar="COMMAND", help="A line of shell that must succeed before the job's command runs.")
@click.option("--post-run", metavar="COMMAND", help="A line of shell to run after it, however it ends.")
@click.option("--pack", type=int, metavar="N", help="Run the jobs as tasks, up to this many in each allocation.")
@_duration_option("pack_time_seconds", "Run them as tasks, as many in each allocation as fit in this time.")
@click.option("--estimate", metavar="DURATION|COLUMN", help="How long a task takes, or the column that says so.")
@click.option("--concurrency", type=int, metavar="N", help="How many tasks run at once in an allocation.")
@click.option("--task-cpus", type=int, metavar="N", help="One task's CPU cores.")
@click.option("--task-memory", "task_memory_bytes", metavar="SIZE", callback=read_size, help="One task's memory limit.")
@_duration_option("task_time_seconds", "One task's time limit.")
@click.option("--depends-column", metavar="COLUMN", help="The column that names the rows which a task waits for.")
@click.option("--extra", metavar="LINE", multiple=True, help="A line in the scheduler's own language.")
@click.option("--key", metavar="KEY", help="Submit only if nothing has been submitted with this key.")
@click.option("--dry-run", is_flag=True, help="Print what would be submitted.")
@click.option("--wait", is_flag=True, help="Wait for the jobs, and exit as `wait` does.")
@json_option
@with_client
async def submit(
    client: Client,
    words: tuple[str, ...],
    command: list[str],
    wait: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Submit a submit file, a DAG, a batch script or a command, and print the id. Paths are the access point's."""
    file, *words_after = (*words, *command) if words else (None, *command)
    try:
        with sending_progress() as show:
            submitted = await client.submit(*map(str, words_after), file=file, on_progress=show, **fields)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object[:80]!r} is not UTF-8, which all that is submitted must be.") from None
    if submitted.warnings:
        render.warn(" ".join(submitted.warnings.split()))
    if as_json:
        render.write_json(submitted)
    else:
        for line in submitted.description.splitlines() if fields["dry_run"] else submitted.ids:
            render.write(line.expandtabs())
    if wait and submitted.ids:
        from monitor.cli.waiting import wait_for
        from monitor.rules.verdicts.outcome import WaitGoal

        sys.stdout.flush()
        # So that stdout stays the ids alone.
        with contextlib.redirect_stdout(sys.stderr):
            sys.exit(await wait_for(client, submitted.ids, {"source": submitted.source}, WaitGoal(), None, False))
