from monitor.cli import render
from monitor.client import Client

_BEHIND_BYTES = 64 * 1024


async def warn_if_stale(client: Client) -> None:
    health = await client.health()
    if health.store_error:
        render.warn(f"This may be out of date. {health.store_error}")
    for source in health.sources:
        if source.status == "down":
            render.warn(f"This may be out of date, as {source.name} is down. {source.reason}")
        elif source.status == "starting":
            render.warn(f"This may be incomplete, as {source.name} is still starting.")
        elif source.unread_bytes > _BEHIND_BYTES:
            render.warn(f"This may be incomplete, as {source.name} has {render.size(source.unread_bytes)} yet to read.")
