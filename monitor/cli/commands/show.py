"""`jobtrail show`."""

import click

from monitor.cli import render
from monitor.cli.options import json_option, with_client
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.selector import IdPattern


@click.command(epilog="Example: jobtrail show 123.4")
@click.argument("id")
@json_option
@with_client
async def show(client: Client, id: str, as_json: bool) -> None:
    """Tell one job's story."""
    IdPattern.parse(id)
    story = await client.job(id)
    if as_json:
        render.write_json(story)
    else:
        render.write_story(story)
    await warn_if_stale(client)
