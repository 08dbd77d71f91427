"""What hold, release, suspend, resume and remove share: their options, the confirmation, and the report."""

import sys
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import click

from monitor.cli import render
from monitor.cli.options import Command, Selection, json_option, with_client, with_selection
from monitor.model.control_messages import ActionReport
from monitor.model.errors import UsageError
from monitor.model.sizes import parse_size
from monitor.model.times import parse_duration

# More jobs than this need a confirmation.
MANY = 10
_SKIPPED_NAMED = 20

reason_option = click.option("--reason", metavar="TEXT", help="Why, for the job's record.")


def action_options(command: Command) -> Command:
    command = json_option(with_client(command))
    click.option("--yes", "-y", is_flag=True, help=f"Don't ask, even for more than {MANY} jobs.")(command)
    click.option("--dry-run", is_flag=True, help="Say what would be done, and do nothing.")(command)
    return with_selection(command)


def request_options(command: Command) -> Command:
    """They are named as the client's arguments are."""

    def size(_ctx: click.Context, _: click.Parameter, text: str | None) -> int | None:
        return None if text is None else parse_size(text)

    def seconds(_ctx: click.Context, _: click.Parameter, text: str | None) -> int | None:
        return None if text is None else round(parse_duration(text))

    options = [
        click.option("--memory", "memory_bytes", metavar="SIZE", callback=size, help="Memory, such as 512M or 4G."),
        click.option("--disk", "disk_bytes", metavar="SIZE", callback=size, help="Scratch disk."),
        click.option("--cpus", type=int, metavar="N", help="CPU cores."),
        click.option("--gpus", type=int, metavar="N", help="GPUs."),
        click.option("--time", "wall_seconds", metavar="DURATION", callback=seconds, help="Time limit, such as 2h."),
    ]
    for option in reversed(options):
        option(command)
    return command


async def act(
    method: Callable[..., Awaitable[ActionReport]], done: str, selection: Selection, dry_run: bool, yes: bool,
    as_json: bool, **options: Any,
) -> None:  # fmt: skip
    """`done` is the past participle of what `method` does."""
    options |= selection.filters
    report = await method(*selection.ids, dry_run=dry_run or not yes, **options)
    if not (dry_run or yes):
        _confirm(report, done)
        report = await method(*selection.ids, as_of=report.as_of, **options)
    if as_json:
        for record in (*report.jobs, *({"file": path, "deleted": not dry_run} for path in report.cleaned)):
            render.write_json(record)
    else:
        _write(report, done, dry_run)
    for warning in report.warnings:
        render.warn(warning)
    results = {acted.result for acted in report.jobs}
    if "failed" in results or report.warnings or not (results & {"done", "planned"} or report.cleaned):
        sys.exit(1)


def _confirm(plan: ActionReport, done: str) -> None:
    planned = [acted for acted in plan.jobs if acted.result == "planned"]
    # Only a factory is planned with a detail, and it can stand for any number of jobs.
    count = plan.unmade + sum(acted.detail is None for acted in planned)
    if count <= MANY and not (plan.cleaned and len(plan.jobs) > MANY):
        return
    what = f"{count:,} jobs would be {done}" + (f", and {len(plan.cleaned):,} files deleted" if plan.cleaned else "")
    if not sys.stdin.isatty():
        raise UsageError(f"{what}. Add --yes to go ahead, or --dry-run to list them.")
    print(f"{what}. Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        render.warn("Nothing was done.")
        sys.exit(1)


def _write(report: ActionReport, done: str, dry_run: bool) -> None:
    words = {"done": done, "planned": f"would be {done}", "skipped": "skipped", "failed": f"not {done}"}
    counts = Counter[str](acted.result for acted in report.jobs)
    with_source = len({acted.source for acted in report.jobs}) > 1
    unnamed: Counter[str | None] = Counter()
    for acted in report.jobs:
        if acted.result == "skipped" and counts["skipped"] > _SKIPPED_NAMED:
            unnamed[acted.detail] += 1
        else:
            name = f"{acted.source}/{acted.job}" if with_source else acted.job
            render.write(f"{name} {words[acted.result]}" + (f": {acted.detail}" if acted.detail else ""))
    for detail, count in unnamed.most_common():
        render.write(f"{count:,} skipped, each as {detail}")
    deleted = "would be deleted" if dry_run else "deleted"
    for path in report.cleaned:
        render.write(f"{path} {deleted}")
    if len(report.jobs) > 1:
        totals = [f"{counts[result]:,} {word}" for result, word in words.items() if counts[result]]
        render.write(", ".join(totals + ([f"{len(report.cleaned):,} files {deleted}"] if report.cleaned else [])))
