"""The `jobtrail suspend` command."""

from typing import Any

import click

from monitor.cli.action_commands import action_options, run_action
from monitor.client import Client


@click.command(epilog="Example: jobtrail suspend 123.4")
@action_options
async def suspend(client: Client, **options: Any) -> None:
    """Freeze running jobs where they are. They keep their slots."""
    await run_action(client.suspend, "suspended", **options)
