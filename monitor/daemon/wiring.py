"""Wires sources, the store, sinks and the listeners together, and runs them."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path

import structlog
from aiohttp import web

from monitor.daemon import owner_file
from monitor.daemon.api import sockets
from monitor.daemon.api.http_server import serving
from monitor.daemon.api.json_responses import errors_as_problem_json
from monitor.daemon.api.metrics import Metrics
from monitor.daemon.api.routes import Routes
from monitor.daemon.config import Config, DaemonConfig
from monitor.daemon.instance_lock import lock_instance
from monitor.daemon.open_files import connection_limits
from monitor.daemon.owner_file import NoRoom, OwnerFile
from monitor.daemon.ssh_connections import SshConnections
from monitor.daemon.supervisor import Supervisor
from monitor.model.errors import UsageError
from monitor.model.locations import STORE_NAME
from monitor.rules.advice.problem_table import ProblemTable
from monitor.schedulers import registry
from monitor.store import backup
from monitor.store.database import Database

_PRUNE_SECONDS = 60
_RETRY_SECONDS = 1


class _Stop(Exception):
    """Raised inside a TaskGroup to cancel all of its tasks, for which it has no other way."""


@contextlib.asynccontextmanager
async def running(
    config: Config, inherited: socket.socket | None = None, progress: Callable[[str], None] = lambda _: None
) -> AsyncIterator[Supervisor]:
    """Runs the daemon, with its socket answering, for as long as the block runs. A bug in any task ends both.

    `inherited` is a socket that systemd listens on, to be served instead of the config's.
    `progress` is given a line every few seconds while the store is upgraded.
    """
    settings, limits = config.daemon, connection_limits()
    async with contextlib.AsyncExitStack() as stack:
        unix, owning = await stack.enter_async_context(_exclusive_use(settings, inherited))
        tcp = stack.enter_context(sockets.tcp(*settings.metrics_address)) if settings.metrics_address else None
        async with _reporting_upgrade(unix, progress) as note_progress:
            opening = Database.open(settings.state_dir / STORE_NAME, note_progress, partial(_problem_table, config))
            db = await stack.enter_async_context(opening)
        connections = await stack.enter_async_context(contextlib.aclosing(SshConnections()))
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(asyncio.wait_for(owning, None))
                supervisor = Supervisor(db, connections, tasks)
                metrics = Metrics(db, supervisor.sources, supervisor.deliveries, settings.metrics_owners)
                await _wait_for_start(tasks.create_task(_start(supervisor, config)), db, unix)
                tasks.create_task(_keep_pruning(supervisor, metrics))
                routes = Routes(db, supervisor.sources, supervisor.deliveries, supervisor.policies, tasks)
                api = metrics.added_to(routes.application())
                async with contextlib.AsyncExitStack() as servers:
                    if tcp:
                        metrics_only = metrics.added_to(web.Application())
                        await servers.enter_async_context(serving(metrics_only, tcp, limits.on_metrics_port))
                    await servers.enter_async_context(serving(api, unix, limits.on_socket))
                    structlog.get_logger().info("ready", socket=unix.getsockname(), sources=", ".join(config.sources))
                    yield supervisor
                raise _Stop
        except* _Stop:
            pass


@contextlib.asynccontextmanager
async def _exclusive_use(
    settings: DaemonConfig, inherited: socket.socket | None
) -> AsyncIterator[tuple[socket.socket, asyncio.Task[None]]]:
    """Keeps every other daemon, on any host, from the state folder and the socket.

    Gives the socket, and a task that raises UsageError if another host takes the store over.
    """
    group = settings.socket_group
    store_owner = OwnerFile.of_store(settings.state_dir)
    socket_owner = None if inherited else OwnerFile.of_socket(settings.socket)
    # Before the lock: where that does reach other hosts, it can't say which one holds it.
    store_owner.refuse_if_elsewhere()
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock_instance(settings.state_dir, None if inherited else settings.socket, group))
        if socket_owner:
            socket_owner.acquire()
            stack.callback(socket_owner.release)
        unix = stack.enter_context(
            sockets.adopted(inherited, group) if inherited else sockets.bound(settings.socket, group)
        )
        stack.callback(store_owner.release)
        await _acquire_when_there_is_room(store_owner, unix)
        owning = asyncio.create_task(_keep_owning(settings.state_dir, store_owner, socket_owner))
        stack.callback(owning.cancel)
        yield unix, owning


async def _acquire_when_there_is_room(store_owner: OwnerFile, unix: socket.socket) -> None:
    try:
        store_owner.acquire()
    except NoRoom as error:
        reason = f"{error} Nothing is lost; the daemon starts when there is room."
        structlog.get_logger().error("store is stalled", reason=reason)
        async with _refusing(unix, lambda: reason):
            while True:
                await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(NoRoom):
                    store_owner.acquire()
                    return


async def _keep_owning(state_dir: Path, store_owner: OwnerFile, socket_owner: OwnerFile | None) -> None:
    # In a thread, as a file server can hang.
    while True:
        await asyncio.sleep(owner_file.TOUCH_SECONDS)
        if not await asyncio.to_thread(store_owner.touch):
            raise UsageError(f"The owner file in {state_dir} was removed or taken over, so this daemon has stopped.")
        if socket_owner:
            await asyncio.to_thread(socket_owner.touch)


@contextlib.asynccontextmanager
async def _reporting_upgrade(
    unix: socket.socket, progress: Callable[[str], None]
) -> AsyncIterator[Callable[[str], None]]:
    """Gives a function that passes on an upgrade's progress. Clients are told it too, if the upgrade takes long."""
    lines: list[str] = []

    def note(line: str) -> None:
        lines.append(line)
        progress(line)

    async def refuse_meanwhile() -> None:
        while len(lines) < 2:
            await asyncio.sleep(0.1)
        async with _refusing(unix, lambda: f"The daemon is {lines[-1]}. Try again when that is done."):
            await asyncio.Future()

    refusing = asyncio.create_task(refuse_meanwhile())
    try:
        yield note
    finally:
        refusing.cancel()
        await asyncio.wait([refusing])


def _problem_table(config: Config, source: str) -> ProblemTable:
    """Returns the table of a source's scheduler. A source that is no longer configured is taken to have the default."""
    configured = config.sources.get(source)
    return (configured.backend if configured else registry.load_backend(registry.DEFAULT_SCHEDULER)).problems


async def _start(supervisor: Supervisor, config: Config) -> None:
    await backup.renew_if_restored(supervisor.db)
    await supervisor.apply(config)


async def _wait_for_start(starting: asyncio.Task[None], db: Database, unix: socket.socket) -> None:
    """Waits until the sources and sinks are loaded. If a full disk holds that up, clients are told so meanwhile.

    The routes can't be served yet: without the sources, it would seem that there are no jobs.
    """
    while not starting.done() and not db.error:
        await asyncio.wait([starting], timeout=0.1)
    if not starting.done():
        await asyncio.wait([starting], timeout=_RETRY_SECONDS)
    if not starting.done():
        async with _refusing(unix, lambda: db.error or "The daemon is starting. Try again."):
            await asyncio.wait([starting])


def _refusing(unix: socket.socket, reason: Callable[[], str]) -> contextlib.AbstractAsyncContextManager[None]:
    """Answers every request on the socket with 503 and the reason, for as long as the block runs."""

    async def refuse(request: web.Request) -> web.Response:
        raise web.HTTPServiceUnavailable(text=reason())

    app = web.Application(middlewares=[errors_as_problem_json])
    app.router.add_route("*", "/{path:.*}", refuse)
    return serving(app, unix, connection_limits().on_socket)


async def _keep_pruning(supervisor: Supervisor, metrics: Metrics) -> None:
    while True:
        await asyncio.sleep(min(supervisor.config.daemon.retention_seconds / 2, _PRUNE_SECONDS))
        await metrics.count_transitions()
        await supervisor.prune()
