"""The `jobtrail hold` command."""

from typing import Any

import click

from monitor.cli.action_commands import action_options, reason_option, run_action
from monitor.client import Client


@click.command(epilog="Example: jobtrail hold --batch scan --status idle --reason 'the input is wrong'")
@reason_option
@action_options
async def hold(client: Client, **options: Any) -> None:
    """Hold jobs: stop them, and keep them in the queue until they are released."""
    await run_action(client.hold, "held", **options)
