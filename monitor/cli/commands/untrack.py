"""`jobtrail untrack` asks the daemon to stop following logs."""

import click

from monitor.cli import render
from monitor.cli.options import json_option, with_client
from monitor.client import Client


@click.command(epilog="Example: jobtrail untrack ~/runs/old")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--source", metavar="NAME", help="Whose logs they are, if the daemon has several sources.")
@json_option
@with_client
async def untrack(client: Client, paths: tuple[str, ...], source: str | None, as_json: bool) -> None:
    """Stop following logs: files, folders or globs. Their jobs are kept, and `track` undoes it.

    A log that the config or `jobtrail run` names by its path is followed again at the next start.
    """
    for path in await client.untrack(*paths, source=source):
        if as_json:
            render.write_json({"path": path})
        else:
            render.write(f"No longer following {path}")
