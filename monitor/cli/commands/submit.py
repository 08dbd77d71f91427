"""`jobtrail submit`."""

import contextlib
import os
import sys
from typing import Any

import click

from monitor.cli import complete, render
from monitor.cli.action_commands import request_options
from monitor.cli.options import json_option, with_client
from monitor.client import Client
from monitor.model.errors import UsageError


class _SplitAtDashes(click.Command):
    """click drops the `--`, and here it tells a command from a file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = args[end + 1 :]
        return rest


@click.command(cls=_SplitAtDashes, epilog="Example: jobtrail submit --memory 2G --count 10 -- ./fit.sh 'run one'")
@click.argument("words", nargs=-1, metavar="FILE [WORD]... | -- COMMAND [ARGUMENT]...", shell_complete=complete.files)
@click.option(
    "--source", metavar="NAME", shell_complete=complete.FILTERS["source"], help="Where, if there are several."
)
@click.option("--workdir", metavar="DIR", help="The folder on the access point to submit from.")
@request_options
@click.option("--nodes", type=int, metavar="N", help="Run on this many machines at once.")
@click.option("--requirements", metavar="EXPR", help="What a machine must meet (HTCondor).")
@click.option("--env", metavar="NAME[=VALUE]", multiple=True, help="Set a variable, or pass on your own.")
@click.option("--account", metavar="NAME", help="The account or accounting group.")
@click.option("--image", metavar="IMAGE", help="The container image (HTCondor).")
@click.option("--batch", "--batch-name", metavar="NAME", help="The batch name.")
@click.option("--count", type=int, metavar="N", help="How many jobs.")
@click.option("--extra", metavar="LINE", multiple=True, help="A line in the scheduler's own language.")
@click.option("--partition", metavar="NAME", help="The partition (Slurm).")
@click.option("--reservation", metavar="NAME", help="The reservation (Slurm).")
@click.option("--nodelist", metavar="NODES", help="The nodes to use (Slurm).")
@click.option("--exclude", metavar="NODES", help="The nodes to avoid (Slurm).")
@click.option("--exclusive", is_flag=True, help="Share the nodes with no other job (Slurm).")
@click.option("--tasks-per-node", type=int, metavar="N", help="Tasks on each node (Slurm).")
@click.option("--key", metavar="KEY", help="Submit only if nothing has been submitted with this key.")
@click.option("--dry-run", is_flag=True, help="Print what would be submitted.")
@click.option("--wait", is_flag=True, help="Wait for the jobs, and exit as `wait` does.")
@json_option
@with_client
async def submit(
    client: Client, words: tuple[str, ...], command: list[str], env: tuple[str, ...], extra: tuple[str, ...],
    wait: bool, as_json: bool, **options: Any,
) -> None:  # fmt: skip
    """Submit a submit file, a DAG, a batch script or a command, and print the id. Paths are the access point's."""
    file, *words_after = (*words, *command) if words else (None, *command)
    options |= {"env": dict(map(_variable, env)), "extra": list(extra)}
    try:
        submitted = await client.submit(*map(str, words_after), file=file, **options)
    except UnicodeEncodeError as error:
        raise UsageError(f"{error.object[:80]!r} is not UTF-8, which all that is submitted must be.") from None
    if submitted.warnings:
        render.warn(" ".join(submitted.warnings.split()))
    if as_json:
        render.write_json(submitted)
    else:
        for line in submitted.description.splitlines() if options["dry_run"] else submitted.ids:
            render.write(line.expandtabs())
    if wait and submitted.ids:
        from monitor.cli.waiting import wait_for
        from monitor.rules.verdicts.outcome import WaitGoal

        sys.stdout.flush()
        # So that stdout stays the ids alone.
        with contextlib.redirect_stdout(sys.stderr):
            sys.exit(await wait_for(client, submitted.ids, {"source": submitted.source}, WaitGoal(), None, False))


def _variable(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise UsageError(f'There is no variable "{name[:80]}" here to pass on. Write --env NAME=VALUE.')
    return name, value if has_value else os.environ[name]
