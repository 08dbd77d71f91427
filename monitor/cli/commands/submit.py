"""The `jobtrail submit` command."""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import Any

import click

from monitor.cli import complete, render
from monitor.cli.action_commands import read_seconds, read_size, request_options
from monitor.cli.options import Command, json_option, with_client
from monitor.cli.transfer_progress import sending_progress
from monitor.client import Client
from monitor.model.control import SubmitOption, flag_name
from monitor.model.errors import UsageError
from monitor.model.times import parse_duration

# Keys of click's `Context.meta`.
_BACKEND_FLAGS = "jobtrail.submit.backend_flags"
_BACKEND_VALUES = "jobtrail.submit.backend_values"
_EACH_HELP = "A job for each row of this CSV file, with the row's values in place of {column}. - is stdin."
_AFTER_OK_HELP = "Start only when this job or cluster has succeeded; commas separate several."
_SEND_HELP = "First copy this file or folder from here to the work folder."
_SAMPLE_HELP = "Record what each job uses this often, such as 10s. `off` undoes a default."


class _SubmitCommand(click.Command):
    """A command that keeps apart the words after `--`, and that also has the flags which back ends declare."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # click drops the `--`, and here it tells a command from a file.
        end = args.index("--") if "--" in args else len(args)
        flags = {word.partition("=")[0] for word in args[:end] if word.startswith("-")}
        if flags <= self._common_flags() and not ctx.resilient_parsing:
            # Back ends are slow to import, and most calls use none of their flags.
            ctx.meta[_BACKEND_FLAGS] = []
        ctx.meta[_BACKEND_VALUES] = {}
        rest = super().parse_args(ctx, args[:end])
        ctx.params |= {"command": args[end + 1 :], "options": ctx.meta[_BACKEND_VALUES]}
        return rest

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        if _BACKEND_FLAGS not in ctx.meta:
            ctx.meta[_BACKEND_FLAGS] = _backend_flags(taken={*self._common_flags(), "--help"})
        return [*super().get_params(ctx), *ctx.meta[_BACKEND_FLAGS]]

    def _common_flags(self) -> set[str]:
        return {flag for parameter in self.params for flag in parameter.opts}


def _backend_flags(taken: set[str]) -> list[click.Option]:
    """Makes a flag for each submit option of the installed back ends. The daemon checks the values' types."""
    from monitor.schedulers.registry import working_backends

    declared: dict[str, dict[str, SubmitOption]] = {}
    for scheduler, backend in working_backends():
        for option in backend.submit_options:
            declared.setdefault(option.name, {})[scheduler] = option
    flags = []
    for name, by_scheduler in declared.items():
        if flag_name(name) not in taken:
            option = next(iter(by_scheduler.values()))
            # The second form undoes a default from the config.
            spelling = f"{flag_name(name)}/{flag_name(f'no_{name}')}" if option.type is bool else flag_name(name)
            flag = click.Option(
                [spelling, name],
                default=None,
                metavar=None if option.type is bool else option.metavar,
                help=f"{option.help} Only for {' and '.join(by_scheduler)}.",
                expose_value=False,
                callback=_keep_backend_value,
            )
            flags.append(flag)
    return flags


def _keep_backend_value(ctx: click.Context, flag: click.Parameter, value: str | bool | None) -> None:
    if value is not None:
        ctx.meta[_BACKEND_VALUES][flag.name] = value


def _sample_seconds(_ctx: click.Context, _: click.Parameter, text: str | None) -> int | None:
    if text is None or text == "off":
        return None if text is None else 0
    if (seconds := parse_duration(text)) < 1:
        raise UsageError(f'--sample takes 1s or more, or off, and not "{text[:40]}".')
    return round(seconds)


def _duration_option(field: str, help: str) -> Callable[[Command], Command]:
    return click.option(flag_name(field), field, metavar="DURATION", callback=read_seconds, help=help)


@click.command(cls=_SubmitCommand, epilog="Example: jobtrail submit --memory 2G --count 10 -- ./fit.sh 'run one'")
@click.argument("words", nargs=-1, metavar="FILE [WORD]... | -- COMMAND [ARGUMENT]...", shell_complete=complete.files)
@click.option(
    "--source", metavar="NAME", shell_complete=complete.FILTERS["source"], help="Where, if there are several."
)
@click.option("--workdir", metavar="DIR", help="The folder on the access point to submit from.")
@request_options
@click.option("--nodes", type=int, metavar="N", help="Run on this many machines at once.")
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass on your own.")
@click.option("--account", metavar="NAME", help="The account or accounting group.")
@click.option("--image", metavar="IMAGE", help="The container image.")
@click.option("--batch", "--batch-name", metavar="NAME", help="The batch name.")
@click.option("--count", type=int, metavar="N", help="How many jobs.")
@click.option("--each", metavar="TABLE", shell_complete=complete.files, help=_EACH_HELP)
@click.option("--commands", metavar="FILE", shell_complete=complete.files, help="A job for each line of shell in FILE.")
@click.option("--max-running", type=int, metavar="N", help="Run at most this many of the jobs at once.")
@click.option("--after-ok", metavar="ID", multiple=True, shell_complete=complete.ids, help=_AFTER_OK_HELP)
@click.option("--stdout", metavar="PATH", help="The file for a job's output.")
@click.option("--stderr", metavar="PATH", help="The file for a job's errors.")
@click.option("--sample", "sample_seconds", metavar="DURATION", callback=_sample_seconds, help=_SAMPLE_HELP)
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
    env: tuple[str, ...],
    extra: tuple[str, ...],
    after_ok: tuple[str, ...],
    wait: bool,
    as_json: bool,
    **fields: Any,
) -> None:
    """Submit a submit file, a DAG, a batch script or a command, and print the id. Paths are the access point's."""
    file, *words_after = (*words, *command) if words else (None, *command)
    fields |= {"env": dict(map(_variable, env)), "extra": list(extra), "after_ok": list(after_ok)}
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


def _variable(text: str) -> tuple[str, str]:
    """Returns the name and value that one --env gives. A name alone takes its value from our own environment."""
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise UsageError(f'There is no variable "{name[:80]}" here to pass on. Write --env NAME=VALUE.')
    return name, value if has_value else os.environ[name]
