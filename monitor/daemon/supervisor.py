"""Starts and stops the sources, sinks and alerts, so that what runs is what the config says."""

import asyncio
import dataclasses
import time

from monitor.daemon.config import Config
from monitor.daemon.ssh_connections import SshConnections
from monitor.engine.announce.announcer import Announcer
from monitor.engine.control.stderr_keeper import StderrKeeper
from monitor.engine.ingest.source import Source
from monitor.engine.selectors import pick_sources_by_spelling
from monitor.sinks.delivery.loop import Delivery
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import retention
from monitor.store.database import Database


class Supervisor:
    """Owns one task for each sink, each source, each source's alerts, and the stderr of each source's jobs."""

    def __init__(self, db: Database, connections: SshConnections, tasks: asyncio.TaskGroup) -> None:
        self.db, self._connections, self._tasks = db, connections, tasks
        self.config = Config()
        # Others hold these two, so they are changed in place.
        self.sources: dict[str, Source] = {}
        self.deliveries: dict[str, Delivery] = {}
        self._running: dict[str, asyncio.Task[None]] = {}
        # Pruning must not use a source that has stopped, nor pass a sink that is starting.
        self._changing = asyncio.Lock()

    async def apply(self, config: Config) -> list[str]:
        """Starts, stops or restarts only the tasks whose settings differ in this config, and returns their names."""
        async with self._changing:
            old, new = _wanted(self.config), _wanted(config)
            changed = [part for part in old | new if old.get(part) != new.get(part)]
            await self._stop([self._running.pop(part) for part in changed if part in old])
            self.config = config
            # One that restarts keeps its place until then, or its jobs would seem gone to a client.
            for name in self.sources.keys() - config.sources.keys():
                del self.sources[name]
            for name in self.deliveries.keys() - config.sinks.keys():
                del self.deliveries[name]
            await self._connections.keep_only(config.sources.values())
            await self._start()
            return changed

    async def prune(self) -> None:
        """Deletes the events and ended jobs that are older than the retention, and that every sink has had."""
        async with self._changing:
            db, before = self.db, time.time() - self.config.daemon.retention_seconds
            delivered = min((delivery.cursor for delivery in self.deliveries.values()), default=db.last_seq)
            await retention.prune_events(db, before, delivered)
            for source in self.sources.values():
                await source.prune(before)
            await retention.prune_dropped_sources(db, self.sources, before)

    async def _stop(self, tasks: list[asyncio.Task[None]]) -> None:
        if tasks:
            async with self.db.between_commits():
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _start(self) -> None:
        # Sinks first: a new one starts at the next event, and must not miss the first of a new source.
        for name, sink in _sinks(self.config).items():
            if (part := f"sink {name}") not in self._running:
                self.deliveries[name] = await Delivery.load(name, sink, self.db)
                self._running[part] = self._tasks.create_task(self.deliveries[name].run(self._next_poll))
        for name, wanted in self.config.sources.items():
            if (part := f"source {name}") not in self._running:
                host = self._connections.host(wanted)
                source = await Source.load(name, wanted, host, self.db)
                self._running[part] = self._tasks.create_task(source.run())
                self._running[f"stderr of {name}"] = self._tasks.create_task(StderrKeeper(source, self.db).run())
                self.sources[name] = source
            if (part := f"alerts of {name}") not in self._running:
                announcer = Announcer(self.sources[name], self.db, self.config.alerts)
                self._running[part] = self._tasks.create_task(announcer.run())

    async def _next_poll(self, name: str) -> None:
        if name in self.sources:
            await self.sources[name].next_poll()


def _sinks(config: Config) -> dict[str, SinkConfig]:
    """Returns the config's sinks, with each id that they select tied to the sources that spell ids in that way."""
    backends = {name: source.backend for name, source in config.sources.items()}
    return {
        name: dataclasses.replace(sink, selector=pick_sources_by_spelling(sink.selector, backends))
        for name, sink in config.sinks.items()
    }


def _wanted(config: Config) -> dict[str, object]:
    """Returns the name of each task that should run, with all the settings that it depends on."""
    wanted: dict[str, object] = {}
    for name, sink in _sinks(config).items():
        wanted[f"sink {name}"] = sink, sink.selector.ids, sink.selector.dags
    for name, source in config.sources.items():
        wanted |= {f"source {name}": source, f"stderr of {name}": source, f"alerts of {name}": (source, config.alerts)}
    return wanted
