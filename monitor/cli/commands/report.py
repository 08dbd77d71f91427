"""`jobtrail report`."""

import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from monitor.cli import render
from monitor.cli.options import PATH, Command, Selection, is_plugin_id, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.errors import NoDaemon, NoMatch, UsageError
from monitor.model.selector import Selector

if TYPE_CHECKING:
    from monitor.rules.advice.report.builder import ReportBuilder


def _with_files(command: Command) -> Command:
    @functools.wraps(command)
    def separate(ids: tuple[str, ...], **options: Any) -> Any:
        files = [Path(word) for word in ids if not _is_id(word)]
        return command(ids=tuple(filter(_is_id, ids)), files=files, **options)

    for parameter in vars(separate)["__click_params__"]:
        if isinstance(parameter, click.Argument):
            parameter.metavar = "[ID|LOG]..."
    return separate


def _is_id(word: str) -> bool:
    try:
        Selector.parse([("id", word)], is_plugin_id)
    except UsageError:
        return False
    # logs/123 could be either.
    return not ("/" in word and os.path.isfile(word))


@click.command(epilog="Example: jobtrail report --batch scan --html scan.html")
@_with_files
@with_selection
@click.option("--json", "as_json", is_flag=True, help="Print it all as one line of JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print a row for each job, safe to open in a spreadsheet.")
@click.option("--html", type=PATH, metavar="FILE", help='Write one page with plots. "-" is stdout.')
@click.option("--timezone", metavar="TZ", help="The zone that log files were written in. Default: this machine's.")
@with_client
async def report(
    client: Client, selection: Selection, files: Sequence[Path], as_json: bool, as_csv: bool, html: Path | None,
    timezone: str | None,
) -> None:  # fmt: skip
    """Sum up jobs: outcomes, causes, hosts, times, use against the request, and what to request next time.

    Give log files in place of IDs, and it needs no daemon: jobtrail report job.log old/*.log.gz
    """
    from monitor.cli import logfiles
    from monitor.cli.render.report.csv_rows import write_sheet
    from monitor.cli.render.report.text import write_report
    from monitor.client.reporter import gather

    if as_json + as_csv + bool(html) > 1:
        raise click.UsageError("Give only one of --json, --csv and --html.")
    if html and html.is_file() and not _is_page(html):
        raise UsageError(f"--html would overwrite {html}, which is not a page. Give it a name such as report.html.")
    if files:
        campaign = logfiles.campaign(files, timezone, selection)
    else:
        try:
            campaign = await gather(client, selection.ids, selection.filters, with_events=not as_csv)
            await warn_if_stale(client)
        except (NoDaemon, NoMatch):
            if not (files := list(map(Path, selection.selector.logs))) or not all(map(os.path.isfile, files)):
                raise
            campaign = logfiles.campaign(files, timezone, selection)
    if as_csv:
        write_sheet(campaign.jobs)
    elif html:
        words = str(selection).split()
        title = ", ".join(file.name for file in files) or " ".join(each.removeprefix("--") for each in words)
        _write_page(html, title or "All jobs", campaign)
    else:
        (render.write_json if as_json else write_report)(campaign.report())


def _is_page(path: Path) -> bool:
    """`report --html *.log` must not cost the first log."""
    with path.open("rb") as file:
        return path.suffix.lower() in (".html", ".htm") or file.read(9).lower() in (b"", b"<!doctype")


def _write_page(path: Path, title: str, campaign: "ReportBuilder") -> None:
    from monitor.cli.render.report.page import page

    document = page(title, campaign.report(), campaign.work()).encode()
    if str(path) == "-":
        sys.stdout.buffer.write(document)
        return
    try:
        path.write_bytes(document)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}.") from None
    if path.is_file():
        render.write(f"Wrote {path}.")
