"""Wires sources, the store, sinks and the socket together, and runs them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection

import structlog

from monitor import schedulers
from monitor.api import listener
from monitor.api.routes import Routes
from monitor.claims import STORE_NAME, claim
from monitor.config import Config
from monitor.config.sources import SourceConfig
from monitor.hosts.host import Host
from monitor.hosts.openssh import OpenSshConnection
from monitor.hosts.ssh import SshConnection
from monitor.model.destination import Destination
from monitor.sinks.delivery import Delivery
from monitor.source import Source
from monitor.store import retention
from monitor.store.database import Database

_PRUNE_SECONDS = 60

Connections = dict[tuple[object, ...], SshConnection | OpenSshConnection]


class _Stop(Exception):
    """A TaskGroup has no other way to cancel all of its tasks."""


@contextlib.asynccontextmanager
async def running(config: Config) -> AsyncIterator[None]:
    """The daemon runs, and its socket answers, for as long as the block does. A bug in any task ends both."""
    settings = config.daemon
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(claim(settings.state_dir, settings.socket, settings.socket_group))
        socket = stack.enter_context(listener.bound(settings.socket, settings.socket_group))
        db = await stack.enter_async_context(Database.open(settings.state_dir / STORE_NAME))
        connections: Connections = {}
        sources: dict[str, Source] = {}
        for name, wanted in config.sources.items():
            host = _host(wanted, connections)
            sources[name] = await Source.load(name, wanted, host, schedulers.scheduler(wanted, host), db)
        deliveries = {name: await Delivery.load(name, route, db) for name, route in config.sinks.items()}
        for connection in connections.values():
            stack.push_async_callback(connection.close)

        async def next_poll(name: str) -> None:
            if name in sources:
                await sources[name].next_poll()

        try:
            async with asyncio.TaskGroup() as tasks:
                for source in sources.values():
                    tasks.create_task(source.run())
                for delivery in deliveries.values():
                    tasks.create_task(delivery.run(next_poll))
                tasks.create_task(_keep_pruning(db, sources.values(), deliveries.values(), settings.retention_seconds))
                async with listener.serving(Routes(db, sources, deliveries, tasks).application(), socket):
                    structlog.get_logger().info("ready", socket=str(settings.socket), sources=", ".join(config.sources))
                    yield
                raise _Stop
        except* _Stop:
            pass


def _host(source: SourceConfig, connections: Connections) -> Host:
    if source.ssh is None:
        return Host()
    login = Destination.parse(source.ssh), str(source.ssh_config) if source.ssh_config else None
    transport = OpenSshConnection if source.transport == "openssh" else SshConnection
    return Host(connections.setdefault((transport, *login), transport(*login)).open_shell)


async def _keep_pruning(
    db: Database, sources: Collection[Source], deliveries: Collection[Delivery], keep: float
) -> None:
    while True:
        await asyncio.sleep(min(keep / 2, _PRUNE_SECONDS))
        before = time.time() - keep
        await retention.prune_events(db, before, min((each.cursor for each in deliveries), default=db.last_seq))
        for source in sources:
            await source.prune(before)
        await retention.prune_dropped_sources(db, [source.name for source in sources], before)
