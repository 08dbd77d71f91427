"""`jobtrail status`, which asks the daemon how it, its sources and its sinks are doing."""

import click

from monitor.cli import render
from monitor.cli.options import json_option, with_client
from monitor.client import Client


@click.command(epilog="Example: jobtrail status --json")
@json_option
@with_client
async def status(client: Client, as_json: bool) -> None:
    """Show the health of the daemon, its sources and its sinks."""
    health = await client.health()
    if as_json:
        render.write_json(health)
    else:
        summary = await client.summary()
        render.write_health(health, summary.counts, summary.allocations or None)
