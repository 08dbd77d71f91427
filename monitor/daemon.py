"""Wires sources, the store, sinks and the listeners together, and runs them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from monitor import backup
from monitor.api import listener
from monitor.api.routes import Routes
from monitor.claims import STORE_NAME, claim
from monitor.config import Config
from monitor.crew import Crew
from monitor.logins import Logins
from monitor.metrics import Metrics
from monitor.store.database import Database

_PRUNE_SECONDS = 60


class _Stop(Exception):
    """A TaskGroup has no other way to cancel all of its tasks."""


@contextlib.asynccontextmanager
async def running(config: Config, inherited: socket.socket | None = None) -> AsyncIterator[Crew]:
    """The daemon runs, and its socket answers, for as long as the block does. A bug in any task ends both.

    `inherited` is a socket that systemd listens on, to be served instead of the config's.
    """
    settings, group = config.daemon, config.daemon.socket_group
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(claim(settings.state_dir, None if inherited else settings.socket, group))
        unix = stack.enter_context(
            listener.adopted(inherited, group) if inherited else listener.bound(settings.socket, group)
        )
        tcp = stack.enter_context(listener.tcp(*settings.metrics_address)) if settings.metrics_address else None
        db = await stack.enter_async_context(Database.open(settings.state_dir / STORE_NAME))
        await backup.renew_if_restored(db)
        logins = await stack.enter_async_context(contextlib.aclosing(Logins()))
        try:
            async with asyncio.TaskGroup() as tasks:
                crew = Crew(db, logins, tasks)
                metrics = Metrics(db, crew.sources, crew.deliveries)
                await crew.apply(config)
                tasks.create_task(_keep_pruning(crew, metrics))
                api = metrics.added_to(Routes(db, crew.sources, crew.deliveries, tasks).application())
                async with contextlib.AsyncExitStack() as servers:
                    if tcp:
                        await servers.enter_async_context(listener.serving(metrics.added_to(web.Application()), tcp))
                    await servers.enter_async_context(listener.serving(api, unix))
                    structlog.get_logger().info("ready", socket=unix.getsockname(), sources=", ".join(config.sources))
                    yield crew
                raise _Stop
        except* _Stop:
            pass


async def _keep_pruning(crew: Crew, metrics: Metrics) -> None:
    while True:
        await asyncio.sleep(min(crew.config.daemon.retention_seconds / 2, _PRUNE_SECONDS))
        await metrics.count_transitions()
        await crew.prune()
