"""`jobtrail jobs`."""

import contextlib
import sys
import time
from collections import Counter

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.errors import NoMatch


@click.command(epilog="Example: jobtrail jobs --batch 'scan*' --status failed,held")
@with_selection
@json_option
@with_client
async def jobs(client: Client, selection: Selection, as_json: bool) -> None:
    """List jobs. An ID is 123, 123.4 or ap/123.4."""
    listed, found, is_cut = [], False, False
    async with contextlib.aclosing(client.jobs(*selection.ids, **selection.filters)) as matching:
        async for job in matching:
            found = True
            if as_json:
                render.write_json(job)
                continue
            listed.append(job)
            if is_cut := len(listed) > render.TABLE_ROWS and sys.stdout.isatty():
                break
    await warn_if_stale(client)
    if not found and str(selection):
        raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    if not as_json:
        # Only a summary knows of the jobs that a factory has yet to make, and an id with a proc selects none of those.
        ids = selection.selector.ids
        if is_cut or not ids or any(each.proc is None for each in ids):
            counts = (await client.summary(*selection.ids, **selection.filters)).counts
        else:
            counts = Counter(job.status for job in listed)
        render.write_jobs(listed, counts, now=time.time())
