"""Does a running service's duties: reloads when asked, keeps the status line true, and pings the watchdog."""

import asyncio
import contextlib
import time
from collections.abc import Callable

import structlog
from msgspec.structs import replace

from monitor.daemon.config import NEED_RESTART, Config
from monitor.daemon.supervisor import Supervisor
from monitor.daemon.systemd.protocol import ServiceManager
from monitor.model.errors import UsageError
from monitor.model.pacing import Pace
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.store import queries

# Counting the jobs of a large store takes time.
_STATUS_UPDATES = Pace(factor=100, shortest=1, longest=30)
_PINGS_PER_PERIOD = 4


class SystemdService:
    """The daemon as systemd sees it. Without systemd, it still reloads the config when asked."""

    def __init__(self, supervisor: Supervisor, manager: ServiceManager, read_config: Callable[[], Config]) -> None:
        self._supervisor, self._manager, self._read_config = supervisor, manager, read_config
        self._log = structlog.get_logger()
        self._config_problem: str | None = None

    async def run(self, reload_asked: asyncio.Event) -> None:
        """Tells systemd that the daemon is ready, and runs until cancelled. Call this once the socket answers."""
        try:
            async with asyncio.TaskGroup() as tasks:
                if self._manager.address:
                    self._manager.notify("READY=1", await self._status())
                    tasks.create_task(self._keep_status())
                if self._manager.watchdog_seconds:
                    tasks.create_task(self._keep_pinging(self._manager.watchdog_seconds / _PINGS_PER_PERIOD))
                while await reload_asked.wait():
                    reload_asked.clear()
                    self._manager.notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")
                    await self._reload()
                    self._manager.notify("READY=1", await self._status())
                    try:
                        self._manager.answer_reload(self._config_problem)
                    except OSError as error:
                        self._log.warning("systemd can't be told how the reload went", reason=str(error))
        finally:
            self._manager.notify("STOPPING=1", "STATUS=")

    async def _reload(self) -> None:
        try:
            config = await asyncio.to_thread(self._read_config)
            await self._supervisor.check(config)
        except Exception as error:
            # A plug-in's class can raise anything as it is loaded.
            self._config_problem = str(error) if isinstance(error, UsageError) else repr(error)
            self._log.error("config was not reloaded, and the old one stays", reason=self._config_problem)
            return
        self._config_problem = None
        fixed = {key: getattr(self._supervisor.config.daemon, key) for key in NEED_RESTART}
        if waiting := [key for key, value in fixed.items() if getattr(config.daemon, key) != value]:
            self._log.warning("some changes take effect only at a restart", keys=", ".join(waiting))
        changed = await self._supervisor.apply(replace(config, daemon=replace(config.daemon, **fixed)))
        self._log.info("config was reloaded", changed=", ".join(changed) or "no source or sink")

    async def _keep_status(self) -> None:
        shown, took = None, 0.0
        while True:
            await asyncio.sleep(_STATUS_UPDATES.pause_after(took))
            began = time.monotonic()
            status = await self._status()
            if status != shown:
                self._manager.notify(status)
                shown = status
            took = time.monotonic() - began

    async def _status(self) -> str:
        supervisor, parts = self._supervisor, []
        # A count that takes too long is no reason to stop.
        with contextlib.suppress(UsageError):
            summary = await queries.summary(supervisor.db, Selector(sources=tuple(supervisor.sources)))
            counts = ", ".join(f"{summary.counts[status]} {status}" for status in JobStatus if status in summary.counts)
            total = "1 job" if summary.total == 1 else f"{summary.total} jobs"
            parts.append(f"{total}: {counts}" if counts else total)
        parts += [f"source {name} is down" for name, each in supervisor.sources.items() if each.is_down]
        sinks = [delivery.health() for delivery in supervisor.deliveries.values()]
        parts += [f"sink {sink.name} is failing" for sink in sinks if sink.failing_since]
        if supervisor.db.error:
            parts.append("the store can't be written")
        if self._config_problem:
            parts.append(f"config not reloaded: {printable(self._config_problem)[:500]}")
        return f"STATUS={'; '.join(parts)}"

    async def _keep_pinging(self, pause: float) -> None:
        """Pings the watchdog for as long as every tracker answers.

        A tracker never waits for a host, and a catch-up is many short steps, so only a stuck one does not.
        """
        while True:
            async with asyncio.TaskGroup() as tasks:
                sources = self._supervisor.sources.values()
                pending = {tasks.create_task(source.tracker.heartbeat()) for source in sources}
                while pending:
                    _, pending = await asyncio.wait(pending, timeout=pause)
                    # A restart would not make room on a full disk.
                    if pending and self._supervisor.db.error:
                        self._manager.notify("WATCHDOG=1")
            self._manager.notify("WATCHDOG=1")
            await asyncio.sleep(pause)
