"""`jobtrail events`."""

import sys

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.client import Client
from monitor.model.errors import NoMatch


@click.command(epilog="Example: jobtrail events --follow --after now --status failed")
@with_selection
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events.")
@click.option("--after", default="0", metavar="SEQ", help='Start after this seq or event id, or "now".')
@json_option
@with_client
async def events(client: Client, selection: Selection, follow: bool, after: str, as_json: bool) -> None:
    """Print events, oldest first.

    Here --status is the status entered, and --since is the event's time.
    """
    found = False
    async for event in (client.subscribe if follow else client.events)(
        *selection.ids, after=after, **selection.filters
    ):
        found = True
        (render.write_json if as_json else render.write_event)(event)
        if follow:
            sys.stdout.flush()
    if not found and str(selection) and after == "0":
        raise NoMatch(f"No event matches {selection}. `jobtrail events` lists them all.")
