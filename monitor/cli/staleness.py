from monitor.cli import render
from monitor.client import Client
from monitor.model.responses import Health

_BEHIND_BYTES = 64 * 1024


def doubts(health: Health) -> list[str]:
    found = [f"This may be out of date. {health.store_error}"] if health.store_error else []
    for source in health.sources:
        if source.status == "down":
            found.append(f"This may be out of date, as {source.name} is down. {source.reason}")
        elif source.status == "starting":
            found.append(f"This may be incomplete, as {source.name} is still starting.")
        elif source.unread_bytes > _BEHIND_BYTES:
            found.append(
                f"This may be incomplete, as {source.name} has {render.format_size(source.unread_bytes)} yet to read."
            )
    return found


async def warn_if_stale(client: Client) -> None:
    for doubt in doubts(await client.health()):
        render.warn(doubt)
