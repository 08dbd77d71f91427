"""The `jobtrail resume` command."""

from typing import Any

import click

from monitor.cli.action_commands import action_options, run_action
from monitor.client import Client


@click.command(epilog="Example: jobtrail resume 123.4")
@action_options
async def resume(client: Client, **options: Any) -> None:
    """Let suspended jobs go on."""
    await run_action(client.resume, "resumed", **options)
