"""The `jobtrail rerun` command."""

import sys
from collections import defaultdict
from typing import Any

import click

from monitor.cli import render
from monitor.cli.action_commands import action_options, ask_to_go_ahead, request_or_factor_options
from monitor.cli.options import Selection
from monitor.client import Client
from monitor.model.control_messages import JobRerunResult, RerunReport
from monitor.rules.advice import sizing
from monitor.rules.advice.commands import MAX_UNCONFIRMED_JOBS

# More jobs than this with one result and reason get one line together.
_NAMED = 10
_WORDS = {"done": "rerun", "planned": "would be rerun", "skipped": "skipped", "failed": "not rerun"}


@click.command(epilog="Example: jobtrail rerun --batch scan --problem out_of_memory --memory 2x")
@request_or_factor_options
@action_options
async def rerun(client: Client, selection: Selection, dry_run: bool, yes: bool, as_json: bool, **options: Any) -> None:
    """Submit again the selected jobs that failed or were removed, and print the new ids.

    Their old stdout and stderr are kept, with .try1 added to the names. A job is rerun only once.
    """
    options |= selection.filters
    report = await client.rerun(*selection.ids, dry_run=dry_run or not yes, **options)
    if not (dry_run or yes) and (count := sum(entry.result == "planned" for entry in report.jobs)):
        if count > MAX_UNCONFIRMED_JOBS:
            ask_to_go_ahead(f"{count:,} jobs would be rerun")
        report = await client.rerun(*selection.ids, as_of=report.as_of, **options)
    if as_json:
        for entry in report.jobs:
            render.write_json(entry)
    else:
        # Only the new ids go to stdout, as for `submit`, so that a script can pass them on.
        for line in _lines(report, dry_run):
            (render.write if dry_run else render.warn)(line)
        for id in report.ids:
            render.write(id)
    for warning in report.warnings:
        render.warn(warning)
    results = {entry.result for entry in report.jobs}
    if "failed" in results or not results & {"done", "planned"}:
        if "failed" not in results:
            render.warn("There is nothing to rerun.")
        sys.exit(1)


def _lines(report: RerunReport, dry_run: bool) -> list[str]:
    """Returns a line for each job, or for many jobs that are alike. A dry run names all that it would rerun."""
    with_source, alike = len({entry.source for entry in report.jobs}) > 1, defaultdict(list)
    for entry in report.jobs:
        alike[entry.result, entry.detail].append(entry)
    lines = []
    for (result, detail), entries in alike.items():
        if len(entries) <= _NAMED or (dry_run and result == "planned"):
            lines += [_line(entry, with_source) for entry in entries]
        else:
            example = f", such as {entries[0].job}" if result == "failed" else ""
            lines.append(f"{len(entries):,} {_WORDS[result]}{example}" + (f": {detail}" if detail else ""))
    return lines


def _line(entry: JobRerunResult, with_source: bool) -> str:
    words = [f"{entry.source}/{entry.job}" if with_source else entry.job, _WORDS[entry.result]]
    if entry.detail:
        return f"{' '.join(words)}: {entry.detail}" + (f", as {entry.rerun_as}" if entry.rerun_as else "")
    words += ["as", entry.rerun_as] if entry.rerun_as else []
    flags = sizing.flags(entry.request)
    return " ".join([*words, "with", *flags] if flags else words)
