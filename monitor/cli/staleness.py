"""Warns when the daemon's answers may be out of date."""

from monitor.cli import render
from monitor.client import Client
from monitor.model.staleness import staleness_warnings


async def warn_if_stale(client: Client) -> None:
    """Prints a warning for each source that is down or behind, and for a store that can't be written."""
    health = await client.health()
    for warning in staleness_warnings(health.sources, health.store_error):
        render.warn(warning)
