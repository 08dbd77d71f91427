"""Wires sources, the store, sinks and the socket together, and runs them."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence

import structlog

from monitor.api import listener
from monitor.api.routes import Routes
from monitor.claims import STORE_NAME, claim
from monitor.config import Config, SourceConfig
from monitor.hosts.host import Host
from monitor.hosts.openssh import OpenSshConnection
from monitor.hosts.ssh import SshConnection
from monitor.htcondor.schedd import Schedd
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
        deliveries = [await Delivery.load(name, route, db) for name, route in config.sinks.items()]
        connections: Connections = {}
        sources = []
        for name, source in config.sources.items():
            host = _host(source, connections)
            sources.append(await Source.load(name, source, host, Schedd(host, source.owners, source.setup), db))
        for connection in connections.values():
            stack.push_async_callback(connection.close)

        try:
            async with asyncio.TaskGroup() as tasks:
                for work in [source.run() for source in sources] + [delivery.run() for delivery in deliveries]:
                    tasks.create_task(work)
                tasks.create_task(_keep_pruning(db, sources, deliveries, settings.retention_seconds))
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


async def _keep_pruning(db: Database, sources: Sequence[Source], deliveries: Sequence[Delivery], keep: float) -> None:
    while True:
        await asyncio.sleep(min(keep / 2, _PRUNE_SECONDS))
        before = time.time() - keep
        await retention.prune_events(db, before, min((each.cursor for each in deliveries), default=db.last_seq))
        for source in sources:
            await source.prune(before)
        await retention.prune_dropped_sources(db, [source.name for source in sources], before)
