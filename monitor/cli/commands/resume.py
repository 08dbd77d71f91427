"""The `jobtrail resume` command."""

from typing import Any

import click

from monitor.cli.action_commands import act, action_options
from monitor.client import Client


@click.command(epilog="Example: jobtrail resume 123.4")
@action_options
async def resume(client: Client, **options: Any) -> None:
    """Let suspended jobs go on."""
    await act(client.resume, "resumed", **options)
