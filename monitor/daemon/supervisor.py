"""Starts and stops the sources, sinks and alerts, so that what runs is what the config says."""

import asyncio
import dataclasses
import time

from msgspec.structs import replace

from monitor.daemon.attached_reports import AttachedReports
from monitor.daemon.config import Config
from monitor.daemon.ssh_connections import SshConnections
from monitor.engine.announce.announcer import Announcer
from monitor.engine.control.policies.supervisor import PolicySupervisor
from monitor.engine.control.stderr_keeper import StderrKeeper
from monitor.engine.ingest.family import Family
from monitor.engine.ingest.source import Source
from monitor.engine.ingest.source_config import SourceConfig
from monitor.engine.ingest.stored_scheduler import has_jobs, refuse_other_scheduler
from monitor.engine.selectors import resolve_for_sink
from monitor.rules.policies.policy import Policy
from monitor.sinks.delivery.loop import Delivery
from monitor.sinks.delivery.per_owner import PerOwnerDelivery
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.store import retention, submit_records
from monitor.store.database import Database
from monitor.store.source_store import SourceStore


class Supervisor:
    """Owns one task for each sink, each source, each source's alerts, and the stderr of each source's jobs."""

    def __init__(self, db: Database, connections: SshConnections, tasks: asyncio.TaskGroup) -> None:
        self.db, self._connections, self._tasks = db, connections, tasks
        self.config = Config()
        # Others hold these two, so they are changed in place.
        self.sources: dict[str, Source] = {}
        self.deliveries: dict[str, Delivery] = {}
        self._reports = AttachedReports(db, self.sources)
        self.policies = PolicySupervisor(db, self.sources)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._families: dict[str, Family] = {}
        # The parent of each child source, whose settings it shares.
        self._parents: dict[str, str] = {}
        # Pruning must not use a source that has stopped, nor pass a sink that is starting.
        self._changing = asyncio.Lock()

    async def check(self, config: Config) -> None:
        """Raises UsageError if the store can't take this config."""
        for name, source in config.sources.items():
            await refuse_other_scheduler(self.db, name, source.scheduler)

    async def apply(self, config: Config) -> list[str]:
        """Starts, stops or restarts only the tasks whose settings differ in this config, and returns their names.

        Raises UsageError as `check` does, and then changes nothing.
        """
        async with self._changing:
            await self.check(config)
            parents = {child: parent for child, parent in self._parents.items() if parent in config.sources}
            for name in config.sources.keys() - self.config.sources.keys():
                parents |= dict.fromkeys(await self._stored_children(name), name)
            return await self._change(
                config, {child: parents[child] for child in parents if child not in config.sources}
            )

    async def prune(self) -> None:
        """Deletes the events and ended jobs that are older than the retention, and that every sink has had."""
        async with self._changing:
            db, before = self.db, time.time() - self.config.daemon.retention_seconds
            delivered = min((delivery.cursor for delivery in self.deliveries.values()), default=db.last_seq)
            await retention.prune_events(db, before, delivered)
            for source in self.sources.values():
                await source.prune(before)
            await retention.prune_dropped_sources(db, self.sources, before)
            await submit_records.prune(db)
            await self.policies.prune(before)

    async def _change(self, config: Config, parents: dict[str, str]) -> list[str]:
        old, new = _wanted(self.config, self._parents), _wanted(config, parents)
        changed = [part for part in old | new if old.get(part) != new.get(part)]
        await self._stop([self._running.pop(part) for part in changed if part in self._running])
        self.config, self._parents = config, parents
        # One that restarts keeps its place until then, or its jobs would seem gone to a client.
        for name in self.sources.keys() - _sources(config, parents).keys():
            del self.sources[name]
        for name in self.deliveries.keys() - config.sinks.keys():
            del self.deliveries[name]
        await self._connections.keep_only(config.sources.values())
        usable = {name for name, source in _sources(config, parents).items() if not source.read_only}
        await self.policies.configure(_policies(config, parents), usable)
        await self._start()
        return changed

    async def _stored_children(self, parent: str) -> list[str]:
        """Returns the children that a source has had, but for those whose jobs have all been pruned."""
        state, children = await SourceStore(self.db, parent).state(), []
        for name in state.children if state else ():
            child = await SourceStore(self.db, name).state()
            if child and (child.server.is_default or await has_jobs(self.db, name)):
                children.append(name)
        return children

    async def _start_child(self, name: str, parent: str) -> None:
        async def start() -> None:
            async with self._changing:
                if parent in self.config.sources:
                    await self._change(self.config, self._parents | {name: parent})

        # As the daemon's own task, since a reload can cancel the source that asks.
        await asyncio.wait([self._tasks.create_task(start())])

    async def _stop(self, tasks: list[asyncio.Task[None]]) -> None:
        if tasks:
            async with self.db.between_commits():
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)

    async def _start(self) -> None:
        # Sinks first: a new one starts at the next event, and must not miss the first of a new source.
        for name, sink in _sinks(self.config, self._parents).items():
            if (part := f"sink {name}") not in self._running:
                kind = PerOwnerDelivery if sink.per_owner else Delivery
                self.deliveries[name] = await kind.load(name, sink, self.db, self._reports.page)
                self._running[part] = self._tasks.create_task(self.deliveries[name].run(self._next_poll))
        wanted = _sources(self.config, self._parents)
        # All are loaded before any runs, since a source shares out a log's jobs by what the others are.
        loaded = {
            name: await self._load(name, wanted[name]) for name in wanted if f"source {name}" not in self._running
        }
        self.sources |= loaded
        for name, source in loaded.items():
            self._running[f"source {name}"] = self._tasks.create_task(source.run())
            self._running[f"stderr of {name}"] = self._tasks.create_task(StderrKeeper(source, self.db).run())
        for name in wanted:
            if (part := f"alerts of {name}") not in self._running:
                announcer = Announcer(self.sources[name], self.db, self.config.alerts)
                self._running[part] = self._tasks.create_task(announcer.run())

    async def _load(self, name: str, config: SourceConfig) -> Source:
        source, parent = (
            await Source.load(name, config, self._connections.host(config), self.db),
            self._parents.get(name, name),
        )
        if earlier := self.sources.get(name):
            source.schedule.continue_from(earlier.schedule)
        source.family = self._families.setdefault(parent, Family(parent, self.sources, self.db, self._start_child))
        if source.tracker.state.scheduler != config.scheduler:
            source.tracker.state.scheduler = config.scheduler
            await self.db.commit_or_queue([SourceStore(self.db, name).state_write(source.tracker.state)])
        return source

    async def _next_poll(self, name: str) -> None:
        """Waits for a source's next poll, also if the source is yet to start, or a reload replaces it meanwhile."""
        asked = None
        while True:
            async with self._changing:
                source = self.sources.get(name)
            if source is None or source is asked:
                return
            asked = source
            await source.next_poll()


def _sources(config: Config, parents: dict[str, str]) -> dict[str, SourceConfig]:
    """Returns the settings of the config's sources and of their children."""
    return config.sources | {child: config.sources[parent] for child, parent in parents.items()}


def _sinks(config: Config, parents: dict[str, str]) -> dict[str, SinkConfig]:
    """Returns the config's sinks, each with a selector that names all the sources that it means."""
    backends = {name: source.backend for name, source in _sources(config, parents).items()}
    return {
        name: dataclasses.replace(sink, selector=resolve_for_sink(sink.selector, backends, parents))
        for name, sink in config.sinks.items()
    }


def _policies(config: Config, parents: dict[str, str]) -> list[Policy]:
    """Returns the config's policies, each with a selector that names all the sources that it means."""
    backends = {name: source.backend for name, source in _sources(config, parents).items()}
    return [
        replace(each, selector=resolve_for_sink(each.selector, backends, parents)) for each in config.policies.values()
    ]


def _wanted(config: Config, parents: dict[str, str]) -> dict[str, object]:
    """Returns the name of each task that should run, with all the settings that it depends on."""
    wanted: dict[str, object] = {}
    for name, sink in _sinks(config, parents).items():
        wanted[f"sink {name}"] = sink, sink.selector.sources, sink.selector.ids, sink.selector.dags
    for name, source in _sources(config, parents).items():
        wanted |= {f"source {name}": source, f"stderr of {name}": source, f"alerts of {name}": (source, config.alerts)}
    return wanted | {f"policy {name}": policy for name, policy in config.policies.items()}
