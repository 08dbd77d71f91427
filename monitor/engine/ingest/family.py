"""Keeps a configured source on its first server, and gives each further server of its site a child source."""

import asyncio
import contextlib
import itertools
import re
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import TYPE_CHECKING

import structlog

from monitor.hosts.shell import Shell
from monitor.model.errors import SourceError, UsageError
from monitor.model.positions import SourceState
from monitor.model.servers import EVERY_SERVER, Server
from monitor.rules.jobs.table import ACTIVE
from monitor.schedulers.server_finder import ServerFinder
from monitor.store.database import Database
from monitor.store.source_store import SourceStore

if TYPE_CHECKING:
    from monitor.engine.ingest.source import Source

# The longest that a log waits for the first list of the site's servers, and a poll for a new child's first poll.
_WAIT_SECONDS = 30
# A source that names no server seldom shares a log, and a hung scheduler must not keep its logs from being read.
_SHORT_WAIT_SECONDS = 2
_RECHECK_SECONDS = 0.05
_JOBS_SAMPLED = 100


class Family:
    """A configured source, which is the parent, and its children. `start_child` adds one to `sources` and runs it."""

    def __init__(
        self,
        name: str,
        sources: Mapping[str, "Source"],
        db: Database,
        start_child: Callable[[str, str], Awaitable[None]],
    ) -> None:
        self.name, self._sources, self._db, self._start_child = name, sources, db, start_child
        self._adding, self._made_at = asyncio.Lock(), time.monotonic()
        # Set once the site has first been asked for its servers, whether or not it answered.
        self._has_asked_site = asyncio.Event()
        self._new_children: set[str] = set()
        # The site's servers with their addresses, as last listed, and those whose history has been searched.
        self._listed: dict[str, list[str]] = {}
        self._searched: set[str] = set()
        # The addresses that the site has been asked about since the last poll.
        self._asked_about: set[str] = set()

    @property
    def parent(self) -> "Source":
        return self._sources[self.name]

    @property
    def members(self) -> list["Source"]:
        """The parent and its children."""
        return [source for source in self._sources.values() if source.family is self]

    async def before_poll(self) -> None:
        """Starts a child for each server that needs one, and waits for its first poll. The parent's poll calls it.

        A client that has waited for the parent's poll so knows of the jobs on a server that is new.
        """
        parent = self.parent
        if finder := parent.scheduler.server_finder(parent.host.for_scheduler):
            self._asked_about.clear()
            try:
                if self._follows_every_server:
                    await self._follow_used(finder)
                else:
                    await self._follow_default(finder)
            except SourceError:
                # A default that is down must not keep the parent from polling a server of its own.
                if self._follows_every_server or (parent.scheduler.server.name is None and len(self.members) == 1):
                    raise
            finally:
                self._has_asked_site.set()
            deadline = time.monotonic() + _WAIT_SECONDS
            while any(map(self._is_starting, self._new_children)) and time.monotonic() < deadline:
                await asyncio.sleep(_RECHECK_SECONDS)
            self._new_children.clear()

    async def default_member(self) -> "Source":
        """Returns the member whose server is the default now. Raises UsageError if a server has to be named."""
        parent = self.parent
        finder = parent.scheduler.server_finder(parent.host.for_control)
        if finder is None:
            return parent
        with contextlib.suppress(SourceError):
            # A workflow can submit thousands of times, so no server is asked while the settings name one we have.
            name = await finder.default_in_settings()
            known = self._with_server(name) if name else None
            if known and (known.scheduler.server.is_default or self._follows_every_server):
                return known
            if member := await self._follow_default(finder):
                return member
        if not self._follows_every_server:
            # The default does not answer. The one that last was the default will say why.
            return next((each for each in self.members if each.scheduler.server.is_default), parent)
        names = ", ".join(self._child_name(server) for server in sorted(await finder.listed())[:20])
        raise UsageError(
            f"The login of {self.name} has no default {parent.config.backend.server_key} that answers. "
            f"Choose one with --source: {names or 'the site lists none'}."
        )

    async def member_named(self, name: str) -> "Source | None":
        """Returns the child that has or would get this name, which it starts if the site has such a server."""
        if finder := self.parent.scheduler.server_finder(self.parent.host.for_control):
            for server in sorted(await finder.listed()):
                if self._child_name(server) == name:
                    return await self._member_for(server, finder)
        return None

    async def foreign_addresses(self, member: "Source", addresses: Collection[str], is_asked_for: bool) -> set[str]:
        """Returns those of these addresses, from submit events in a log, whose jobs are not this member's.

        A log that the user asked for may tell of jobs whose server no source has. They stay with the parent.
        """
        config, own = member.config, member.scheduler.server
        if config.poll_seconds and member is self.parent and not own.addresses:
            await self._wait_until_site_is_asked()
        if not own.addresses and own.is_default and member is self.parent:
            return set()
        if config.poll_seconds and (unknown := set(addresses) - self._followed_addresses() - self._asked_about):
            self._asked_about |= unknown
            with contextlib.suppress(SourceError):
                await self._ask_about(unknown, member.host.new_shell())
        others = set(addresses).difference(own.addresses)
        if member is not self.parent or config.server not in (None, EVERY_SERVER):
            return others
        listed = () if is_asked_for else itertools.chain.from_iterable(self._listed.values())
        return others & self._followed_addresses().union(listed)

    async def foreign_jobs(self, member: "Source", ids: set[str], is_asked_for: bool) -> set[str]:
        """Returns those of these ids, from log events with no submit event before them, that are not this member's."""
        if not (ids := ids - await self._stored_ids(member, ids)) or (is_asked_for and member is not self.parent):
            return ids
        foreign: set[str] = set()
        for other in self.members:
            if other is not member:
                foreign |= await self._stored_ids(other, ids)
        return foreign

    async def _stored_ids(self, member: "Source", ids: set[str]) -> set[str]:
        await member.tracker.flush()
        return {job.id for job in await SourceStore(self._db, member.name).submissions_of(ids)}

    @property
    def _follows_every_server(self) -> bool:
        return self.parent.config.server == EVERY_SERVER

    def _is_starting(self, name: str) -> bool:
        source = self._sources.get(name)
        return source is not None and not (source.is_up or source.is_down)

    def _followed_addresses(self) -> set[str]:
        return {address for source in self._sources.values() for address in source.scheduler.server.addresses}

    async def _wait_until_site_is_asked(self) -> None:
        longest = _WAIT_SECONDS if self.parent.config.server else _SHORT_WAIT_SECONDS
        if not self._has_asked_site.is_set() and (left := self._made_at + longest - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._has_asked_site.wait(), left)

    async def _ask_about(self, addresses: set[str], shell: Shell) -> None:
        """Finds out whether these are the addresses of a new default, of a server that has moved, or of another."""
        if finder := self.parent.scheduler.server_finder(shell):
            if not self._follows_every_server:
                with contextlib.suppress(SourceError):
                    await self._follow_default(finder)
            await self._list(finder)
            if self._follows_every_server:
                for server, listed in self._listed.items():
                    if addresses.intersection(listed):
                        await self._member_for(server, finder)

    async def _list(self, finder: ServerFinder) -> None:
        """Lists the site's servers anew, and gives each member its server's present addresses."""
        self._listed = await finder.listed()
        for server in (member.scheduler.server for member in self.members):
            server.add_addresses(self._listed.get(server.name or "", []))

    async def _follow_default(self, finder: ServerFinder) -> "Source | None":
        """Returns the member that has the default server, which may be a new one, or None if there is no default."""
        if (default := await finder.default()) is None:
            return None
        is_for_a_child = self._follows_every_server or default in self.parent.tracker.state.children.values()
        await self._keep_first_server(finder, None if is_for_a_child else default)
        member = await self._member_for(default, finder)
        if self._follows_every_server:
            return member
        for each in self.members:
            if each.scheduler.server.is_default != (each is member):
                each.scheduler.server.is_default = each is member
                await self._locate_and_save(each, finder)
        return member

    async def _follow_used(self, finder: ServerFinder) -> None:
        """Starts a child for each server of the site that has the watched owners' jobs."""
        for member in self.members:
            member.scheduler.server.is_default = False
        await self._keep_first_server(finder, None)
        await self._list(finder)
        if others := self._listed.keys() - {member.scheduler.server.name for member in self.members}:
            used = await finder.in_use(others, self.parent.config.owners, in_history=others - self._searched)
            self._searched |= others
            for server in sorted(used):
                await self._member_for(server, finder)

    async def _keep_first_server(self, finder: ServerFinder, default: str | None) -> None:
        """Gives a parent that has no server yet the one that its stored jobs are from, or else this one."""
        parent = self.parent
        if parent.scheduler.server.name is None:
            store = SourceStore(self._db, self.name)
            jobs = await store.submissions_of(await store.unended_ids(_JOBS_SAMPLED))
            global_ids = [*(job.global_id for job in jobs if job.status in ACTIVE), parent.tracker.state.history_cursor]
            names = (finder.name_in(global_id) for global_id in global_ids if global_id)
            if first := next(filter(None, names), default):
                server = parent.scheduler.server
                # The default has just answered without being named. `locate` says whether that can be relied on.
                server.name, server.is_default, server.is_local = first, first == default, first == default
                await self._locate_and_save(parent, finder)

    async def _member_for(self, server: str, finder: ServerFinder) -> "Source":
        """Returns the member that has this server, and starts a child if none has."""
        if member := self._with_server(server):
            return member
        async with self._adding:
            if member := self._with_server(server):
                return member
            old = self.parent.scheduler.server.name
            if old and await finder.is_renamed(old, server):
                self.parent.scheduler.server.name = server
                await self._locate_and_save(self.parent, finder)
                return self.parent
            return await self._add_child(server, finder)

    def _with_server(self, name: str) -> "Source | None":
        return next((member for member in self.members if member.scheduler.server.name == name), None)

    async def _add_child(self, server_name: str, finder: ServerFinder) -> "Source":
        name, server, parent = self._child_name(server_name), Server(name=server_name, is_default=False), self.parent
        await finder.locate(server)
        store, parents_store = SourceStore(self._db, name), SourceStore(self._db, self.name)
        # Its jobs are news from when the parent began to watch, and it follows the logs that the parent was given.
        state = await store.state() or SourceState(watched_since=parent.tracker.state.watched_since)
        state.server = server
        await self._db.commit([store.state_write(state)])
        await store.save_patterns(await parents_store.patterns())
        parent.tracker.state.children[name] = server_name
        await self._save(parent)
        structlog.get_logger().info("a further server is followed", source=name, server=server_name)
        self._new_children.add(name)
        await self._start_child(name, self.name)
        if name not in self._sources:
            raise SourceError(f"The source {self.name} is being reloaded. Try again.")
        return self._sources[name]

    def _child_name(self, server: str) -> str:
        """Returns the name that a server's child has had, or else the shortest that is free."""
        if member := self._with_server(server):
            return member.name
        children = self.parent.tracker.state.children
        for name, its_server in children.items():
            if its_server == server and name not in self._sources:
                return name
        # For ap7.example.org the endings are ap7, ap7-example-org, ap7-example-org-2, and so on.
        short, whole = re.sub(r"[^\w-]", "-", re.split("[.@]", server)[0]), re.sub(r"[^\w-]", "-", server)
        endings = itertools.chain([short, whole], (f"{whole}-{number}" for number in itertools.count(2)))
        names = (f"{self.name}.{ending}" for ending in endings)
        return next(name for name in names if name not in children and name not in self._sources)

    async def _locate_and_save(self, member: "Source", finder: ServerFinder) -> None:
        if member.scheduler.server.name:
            await finder.locate(member.scheduler.server)
        await self._save(member)

    async def _save(self, member: "Source") -> None:
        # While the tracker is at work, the state can hold a cursor that is ahead of the stored jobs.
        await member.tracker.heartbeat()
        await self._db.commit_or_queue([SourceStore(self._db, member.name).state_write(member.tracker.state)])
