"""The `jobtrail release` command."""

from typing import Any

import click

from monitor.cli.action_commands import action_options, request_or_factor_options, run_action
from monitor.client import Client


@click.command(epilog="Example: jobtrail release --batch scan --memory 4G")
@request_or_factor_options
@action_options
async def release(client: Client, **options: Any) -> None:
    """Release held jobs. Any request that is given is set first."""
    await run_action(client.release, "released", **options)
