"""`jobtrail report`."""

import functools
import os
import sys
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import click

from monitor.cli import render
from monitor.cli.options import PATH, Command, Selection, is_plugin_id, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.client.totals import parse_edge
from monitor.model.errors import NoDaemon, NoMatch, UsageError
from monitor.model.records import Job
from monitor.model.report import Report
from monitor.model.selector import Selector
from monitor.model.totals import GROUPINGS, Totals


class _Period(NamedTuple):
    """The flags that ask for totals."""

    by: str | None
    start: datetime | None
    end: datetime | None


def _with_files(command: Command) -> Command:
    """Takes the words that are no ids out of a command's selector, and passes them as its `files`."""

    @functools.wraps(command)
    def separate(ids: tuple[str, ...], **options: Any) -> Any:
        files = [Path(word) for word in ids if not _is_id(word)]
        return command(ids=tuple(filter(_is_id, ids)), files=files, **options)

    for parameter in vars(separate)["__click_params__"]:
        if isinstance(parameter, click.Argument):
            parameter.metavar = "[ID|LOG]..."
    return separate


def _is_id(word: str) -> bool:
    is_file = os.path.isfile(word)
    try:
        # To PBS, 12.log is the job 12 on a server named log.
        Selector.parse([("id", word)], None if is_file else is_plugin_id)
    except UsageError:
        return False
    # logs/123 could be either.
    return not ("/" in word and is_file)


@click.command(epilog="Example: jobtrail report --batch scan --html scan.html")
@_with_files
@with_selection
@click.option(
    "--by", type=click.Choice(GROUPINGS, case_sensitive=False), help="Give totals of use, with a row for each."
)
@click.option("--from", "start", metavar="TIME", help="Give totals of use from then on: 30d, yesterday or 2026-12-01.")
@click.option("--to", "end", metavar="TIME", help="Give totals of use until then. A date means its start.")
@click.option("--json", "as_json", is_flag=True, help="Print it all as one line of JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each job or total, safe for a spreadsheet.")
@click.option("--html", type=PATH, metavar="FILE", help='Write one page with plots. "-" is stdout.')
@click.option("--timezone", metavar="TZ", help="The zone that log files were written in. Default: this machine's.")
@with_client
async def report(
    client: Client,
    selection: Selection,
    files: Sequence[Path],
    by: str | None,
    start: str | None,
    end: str | None,
    as_json: bool,
    as_csv: bool,
    html: Path | None,
    timezone: str | None,
) -> None:
    """Sum up jobs: outcomes, causes, hosts, times, use against the request, and what to request next time.

    Give log files in place of IDs, and it needs no daemon: jobtrail report job.log old/*.log.gz

    With --by, --from or --to it adds up what the jobs held and used: jobtrail report --by owner --from 30d
    """
    if as_json + as_csv + bool(html) > 1:
        raise click.UsageError("Give only one of --json, --csv and --html.")
    if html and html.is_file() and not _is_page(html):
        raise UsageError(f"--html would overwrite {html}, which is not a page. Give it a name such as report.html.")
    period = _Period(by, *(None if text is None else parse_edge(text) for text in (start, end)))
    if not files:
        try:
            found = await _ask_daemon(client, selection, period, as_csv, with_plots=bool(html))
            await warn_if_stale(client)
        except (NoDaemon, NoMatch):
            files = list(map(Path, selection.selector.logs))
            if not files or not all(map(os.path.isfile, files)):
                raise
    if files:
        found = await _read_files(files, timezone, selection.selector, period, as_csv, with_plots=bool(html))
    if found is None:
        return
    if html:
        words = str(selection).split()
        title = ", ".join(file.name for file in files) or " ".join(word.removeprefix("--") for word in words)
        _write_page(html, (title or "All jobs") + (f", by {by}" if by else ""), found)
    elif as_json:
        render.write_json(found)
    elif isinstance(found, Totals):
        from monitor.cli.render import totals_text

        (totals_text.write_csv if as_csv else totals_text.write_tables)(found)
    else:
        from monitor.cli.render.report_text import write_report

        write_report(found)


async def _ask_daemon(
    client: Client, selection: Selection, period: _Period, as_csv: bool, with_plots: bool
) -> Report | Totals | None:
    """Returns the daemon's report or totals, or prints its jobs as CSV and returns None."""
    if any(period):
        return await client.totals(*selection.ids, by=period.by, from_=period.start, to=period.end, **selection.filters)
    if not as_csv:
        return await client.report(*selection.ids, plots=with_plots, **selection.filters)
    if not await _write_csv(client.jobs(*selection.ids, nodes=True, **selection.filters), lambda _: time.time()):
        asked = str(selection)
        raise NoMatch(f"No job matches {asked}. `jobtrail jobs` lists them all." if asked else "There are no jobs.")
    return None


async def _read_files(
    files: Sequence[Path], timezone: str | None, selector: Selector, period: _Period, as_csv: bool, with_plots: bool
) -> Report | Totals | None:
    """As `_ask_daemon`, for the jobs in some log files."""
    from monitor.cli import standalone
    from monitor.engine.views.report import make_report, reported_selector
    from monitor.engine.views.scope import read_jobs
    from monitor.engine.views.totals import make_totals

    async with standalone.reading_once(files, timezone, selector) as scope:
        if any(period):
            return await make_totals(scope, *period, zone=None)
        if not as_csv:
            return await make_report(scope, with_plots)
        jobs = read_jobs(scope.db, await reported_selector(scope))
        await _write_csv((scope.as_shown(job) async for job in jobs), scope.present_for)
    return None


async def _write_csv(jobs: AsyncIterator[Job], present_for: Callable[[Job], float]) -> int:
    from monitor.cli.render.job_csv import write_csv

    return await write_csv(jobs, present_for)


def _is_page(path: Path) -> bool:
    """`report --html *.log` must not cost the first log."""
    with path.open("rb") as file:
        return path.suffix.lower() in (".html", ".htm") or file.read(9).lower() in (b"", b"<!doctype")


def _write_page(path: Path, title: str, found: Report | Totals) -> None:
    from monitor.render import report_page, totals

    document = (totals.page(title, found) if isinstance(found, Totals) else report_page.page(title, found)).encode()
    if str(path) == "-":
        sys.stdout.buffer.write(document)
        return
    try:
        path.write_bytes(document)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from None
    if path.is_file():
        render.write(f"Wrote {path}.")
