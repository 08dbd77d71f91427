"""What hold, release, suspend, resume and remove share: their options, the confirmation, and the report."""

import functools
import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import click

from monitor.cli import render
from monitor.cli.options import Command, Selection, json_option, search_option, with_client, with_selection
from monitor.model.control import flag_name
from monitor.model.control_messages import FACTOR_FIELDS, ActionReport
from monitor.model.errors import UsageError
from monitor.model.records import Request
from monitor.model.sizes import parse_factor, parse_size
from monitor.model.times import parse_duration
from monitor.rules.advice.commands import MAX_UNCONFIRMED_JOBS

_SKIPPED_NAMED = 20
_REQUEST_HELP = {
    "memory_bytes": "Memory, such as 512M or 4G.",
    "disk_bytes": "Scratch disk.",
    "cpus": "CPU cores.",
    "gpus": "GPUs.",
    "wall_seconds": "Time limit, such as 2h.",
}

reason_option = click.option("--reason", metavar="TEXT", help="Why, for the job's record.")


def action_options(command: Command) -> Command:
    """Adds the selector and the flags that every action has, and gives the command a client."""
    command = json_option(with_client(command))
    click.option("--yes", "-y", is_flag=True, help=f"Don't ask, even for more than {MAX_UNCONFIRMED_JOBS} jobs.")(
        command
    )
    click.option("--dry-run", is_flag=True, help="Say what would be done, and do nothing.")(command)
    return with_selection(search_option(command))


def request_options(command: Command, *, takes_factors: bool = False) -> Command:
    """Adds a flag for each field of `Request`, such as --memory, whose value is passed under the field's name."""
    for field in reversed(Request.__struct_fields__):
        value: dict[str, Any] = {"metavar": "N", "type": int}
        if field.endswith("_bytes"):
            value = {"metavar": "SIZE", "callback": read_size}
        elif field.endswith("_seconds"):
            value = {"metavar": "DURATION", "callback": read_seconds}
        text = _REQUEST_HELP[field]
        if takes_factors and field in FACTOR_FIELDS:
            value["callback"] = functools.partial(_read_factor_or, value["callback"])
            text += " A factor, such as 2x, multiplies each job's own."
        click.option(flag_name(field), field, help=text, **value)(command)
    return command


def request_or_factor_options(command: Command) -> Command:
    """Adds the flags of `request_options`. One that is given a factor, such as 2x, passes that in place of a figure."""

    @functools.wraps(command)
    def split(**options: Any) -> Any:
        for field, factor_field in FACTOR_FIELDS.items():
            if isinstance(options[field], float):
                options[factor_field] = options.pop(field)
        return command(**options)

    return request_options(split, takes_factors=True)


def _read_factor_or(
    read: Callable[..., int | None], ctx: click.Context, flag: click.Parameter, text: str | None
) -> Any:
    """Reads a flag's factor as a float, or else its figure as an int."""
    factor = parse_factor(text or "")
    return read(ctx, flag, text) if factor is None else factor


def read_size(_ctx: click.Context, _: click.Parameter, text: str | None) -> int | None:
    """Reads a flag's size, as a callback of click."""
    return None if text is None else parse_size(text)


def read_seconds(_ctx: click.Context, _: click.Parameter, text: str | None) -> int | None:
    """Reads a flag's duration, as a callback of click."""
    return None if text is None else round(parse_duration(text))


async def run_action(
    method: Callable[..., Awaitable[ActionReport]],
    done: str,
    selection: Selection,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    **options: Any,
) -> None:
    """Runs one of the client's actions, after asking if it is on many jobs, and prints the report.

    `done` is the past participle of what `method` does. It exits 1 if anything failed, or if there was nothing to do.
    """
    options |= selection.filters
    report = await method(*selection.ids, dry_run=dry_run or not yes, **options)
    if not (dry_run or yes):
        _confirm(report, done)
        report = await method(*selection.ids, as_of=report.as_of, **options)
    if as_json:
        for record in (*report.jobs, *({"file": path, "deleted": not dry_run} for path in report.cleaned)):
            render.write_json(record)
    else:
        _print_report(report, done, dry_run)
    for warning in report.warnings:
        render.warn(warning)
    results = {entry.result for entry in report.jobs}
    if "failed" in results or report.warnings or not (results & {"done", "planned"} or report.cleaned):
        sys.exit(1)


def _confirm(plan: ActionReport, done: str) -> None:
    """Asks the user before an action on many jobs, and exits unless the answer is yes."""
    planned = [entry for entry in plan.jobs if entry.result == "planned"]
    # Only a factory is planned with a detail, and it can stand for any number of jobs.
    count = plan.unmade + sum(entry.detail is None for entry in planned)
    if count <= MAX_UNCONFIRMED_JOBS and not (plan.cleaned and len(plan.jobs) > MAX_UNCONFIRMED_JOBS):
        return
    deleted = f", and {len(plan.cleaned):,} files deleted" if plan.cleaned else ""
    ask_to_go_ahead(f"{count:,} jobs would be {done}{deleted}")


def ask_to_go_ahead(what: str) -> None:
    """Says what would happen, and exits unless the user answers yes."""
    if not sys.stdin.isatty():
        raise UsageError(f"{what}. Add --yes to go ahead, or --dry-run to list them.")
    print(f"{what}. Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        render.warn("Nothing was done.")
        sys.exit(1)


def _print_report(report: ActionReport, done: str, dry_run: bool) -> None:
    words = {"done": done, "planned": f"would be {done}", "skipped": "skipped", "failed": f"not {done}"}
    counts = Counter[str](entry.result for entry in report.jobs)
    with_source = len({entry.source for entry in report.jobs}) > 1
    unnamed: Counter[str | None] = Counter()
    for entry in report.jobs:
        if entry.result == "skipped" and counts["skipped"] > _SKIPPED_NAMED:
            unnamed[entry.detail] += 1
        else:
            name = f"{entry.source}/{entry.job}" if with_source else entry.job
            render.write(f"{name} {words[entry.result]}" + (f": {entry.detail}" if entry.detail else ""))
    for detail, count in unnamed.most_common():
        render.write(f"{count:,} skipped, each as {detail}")
    deleted = "would be deleted" if dry_run else "deleted"
    for path in report.cleaned:
        render.write(f"{path} {deleted}")
    if len(report.jobs) > 1:
        totals = [f"{counts[result]:,} {word}" for result, word in words.items() if counts[result]]
        render.write(", ".join(totals + ([f"{len(report.cleaned):,} files {deleted}"] if report.cleaned else [])))
