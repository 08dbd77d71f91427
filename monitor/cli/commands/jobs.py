"""`jobtrail jobs`."""

import contextlib
import sys
import time
from collections import Counter

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, search_option, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.errors import NoMatch
from monitor.model.packs import is_allocation
from monitor.model.records import Job

# The most allocations that are listed in a terminal.
_ALLOCATION_ROWS = 20


@click.command(epilog="Example: jobtrail jobs --batch 'scan*' --status failed,held")
@with_selection
@search_option
@json_option
@with_client
async def jobs(client: Client, selection: Selection, as_json: bool) -> None:
    """List jobs. An ID is 123, 123.4 or ap/123.4, or p3 for a pack's tasks and p3.17 for one."""
    listed, found, is_cut = [], False, False
    # Those that were not asked for by id or by log are listed apart.
    allocations: list[Job] = []
    has_allocations_apart = bool(selection.selector.for_counting().roles)
    async with contextlib.aclosing(client.jobs(*selection.ids, **selection.filters)) as matching:
        async for job in matching:
            found = True
            if as_json:
                render.write_json(job)
                continue
            if has_allocations_apart and is_allocation(job):
                if len(allocations) < _ALLOCATION_ROWS or not sys.stdout.isatty():
                    allocations.append(job)
                continue
            listed.append(job)
            if is_cut := len(listed) > render.TABLE_ROWS and sys.stdout.isatty():
                break
    await warn_if_stale(client)
    if not found and str(selection):
        raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    if not as_json:
        # Only a summary knows of the jobs that a factory has yet to make, and an id with a proc selects none of those.
        ids, allocation_counts = selection.selector.ids, None
        if is_cut or not ids or any(each.proc is None for each in ids):
            summary = await client.summary(*selection.ids, tries="all", **selection.filters)
            counts, allocation_counts = summary.counts, summary.allocations
        else:
            counts = Counter(job.status for job in listed)
        render.write_jobs(listed, counts, now=time.time())
        if allocation_counts:
            render.write_allocations(allocations, allocation_counts, time.time())
