"""`jobtrail fetch`."""

import sys
from collections import Counter

import click
from msgspec.structs import replace

from monitor.cli import complete, render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.cli.transfer_progress import describe_files, transfer_progress
from monitor.client import Client
from monitor.model.files import Fetched
from monitor.model.text import valid_utf8

_NOTES_OF_A_KIND = 10
_FILE_HELP = "Also fetch what this path or glob matches in each job's folder."
_FURTHER = {
    "unended": "jobs have not ended",
    "missing": "files are missing",
    "failed": "could not be fetched",
    "warning": "warnings",
}


@click.command(epilog="Example: jobtrail fetch --batch scan --to results --file '*.root'")
@with_selection
@click.option("--to", metavar="DIR", required=True, shell_complete=complete.files, help="The folder to copy into.")
@click.option("--file", "files", metavar="GLOB", multiple=True, help=_FILE_HELP)
@json_option
@with_client
async def fetch(client: Client, selection: Selection, to: str, files: tuple[str, ...], as_json: bool) -> None:
    """Copy the outputs of ended jobs to this machine, each job's into a folder of its own.

    It exits 1 if a job has not ended or a file did not arrive. Run it again to bring only what is new.
    """
    if not str(selection):
        raise click.UsageError("Say which jobs: give an ID, or a selector such as --batch NAME.")
    with transfer_progress("Fetching") as show:
        fetched = await client.fetch(*selection.ids, to=to, files=files, on_progress=show, **selection.filters)
    if as_json:
        for record in (*(replace(file, path=valid_utf8(file.path)) for file in fetched.files), *fetched.notes):
            render.write_json(record)
    else:
        _print_notes(fetched)
        _print_totals(fetched, to)
    if not fetched.success:
        sys.exit(1)


def _print_notes(fetched: Fetched) -> None:
    counts = Counter[str]()
    for note in fetched.notes:
        counts[note.kind] += 1
        if counts[note.kind] <= _NOTES_OF_A_KIND:
            left_out = " was left out" if note.kind == "unended" else ""
            render.warn(f"{note.source}/{note.job}{left_out}: {note.detail.rstrip('.')}.")
    for kind, count in counts.items():
        if count > _NOTES_OF_A_KIND:
            render.warn(f"{count - _NOTES_OF_A_KIND:,} more {_FURTHER[kind]}. --json lists them all.")


def _print_totals(fetched: Fetched, to: str) -> None:
    new = [file for file in fetched.files if file.is_new]
    line = f"Fetched {describe_files(len(new), sum(file.size for file in new))} to {to}."
    if old := len(fetched.files) - len(new):
        line += f" {old:,} {'was' if old == 1 else 'were'} there already."
    render.write(line)
