"""The `jobtrail remove` command."""

from typing import Any

import click

from monitor.cli.action_commands import action_options, reason_option, run_action
from monitor.client import Client


@click.command(epilog="Example: jobtrail remove 123 --clean")
@reason_option
@click.option("--clean", is_flag=True, help="Also delete the files that `submit` made for them, ended or not.")
@action_options
async def remove(client: Client, **options: Any) -> None:
    """Remove jobs from the queue."""
    await run_action(client.remove, "removed", **options)
