"""Wires sources, the store, sinks and the listeners together, and runs them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

import structlog
from aiohttp import web

from monitor.daemon.api import sockets
from monitor.daemon.api.metrics import Metrics
from monitor.daemon.api.routes import Routes
from monitor.daemon.config import Config
from monitor.daemon.instance_lock import lock_instance
from monitor.daemon.ssh_connections import SshConnections
from monitor.daemon.supervisor import Supervisor
from monitor.model.locations import STORE_NAME
from monitor.store import backup
from monitor.store.database import Database

_PRUNE_SECONDS = 60


class _Stop(Exception):
    """A TaskGroup has no other way to cancel all of its tasks."""


@contextlib.asynccontextmanager
async def running(config: Config, inherited: socket.socket | None = None) -> AsyncIterator[Supervisor]:
    """The daemon runs, and its socket answers, for as long as the block does. A bug in any task ends both.

    `inherited` is a socket that systemd listens on, to be served instead of the config's.
    """
    settings, group = config.daemon, config.daemon.socket_group
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(lock_instance(settings.state_dir, None if inherited else settings.socket, group))
        unix = stack.enter_context(
            sockets.adopted(inherited, group) if inherited else sockets.bound(settings.socket, group)
        )
        tcp = stack.enter_context(sockets.tcp(*settings.metrics_address)) if settings.metrics_address else None
        db = await stack.enter_async_context(Database.open(settings.state_dir / STORE_NAME))
        await backup.renew_if_restored(db)
        logins = await stack.enter_async_context(contextlib.aclosing(SshConnections()))
        try:
            async with asyncio.TaskGroup() as tasks:
                supervisor = Supervisor(db, logins, tasks)
                metrics = Metrics(db, supervisor.sources, supervisor.deliveries)
                await supervisor.apply(config)
                tasks.create_task(_keep_pruning(supervisor, metrics))
                api = metrics.added_to(Routes(db, supervisor.sources, supervisor.deliveries, tasks).application())
                async with contextlib.AsyncExitStack() as servers:
                    if tcp:
                        await servers.enter_async_context(sockets.serving(metrics.added_to(web.Application()), tcp))
                    await servers.enter_async_context(sockets.serving(api, unix))
                    structlog.get_logger().info("ready", socket=unix.getsockname(), sources=", ".join(config.sources))
                    yield supervisor
                raise _Stop
        except* _Stop:
            pass


async def _keep_pruning(supervisor: Supervisor, metrics: Metrics) -> None:
    while True:
        await asyncio.sleep(min(supervisor.config.daemon.retention_seconds / 2, _PRUNE_SECONDS))
        await metrics.count_transitions()
        await supervisor.prune()
