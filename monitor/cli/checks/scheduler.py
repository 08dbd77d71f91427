"""Polls a source's scheduler as the daemon would, and checks the source's settings against its site."""

import contextlib
import time
from collections.abc import AsyncIterator
from datetime import tzinfo
from shlex import quote

from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.host import Host, LoginInfo
from monitor.hosts.shell import HostLost
from monitor.model.checks import CheckResult, SiteUse, first_few
from monitor.model.errors import SourceError
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.servers import EVERY_SERVER, Server
from monitor.render.formatting import pluralize
from monitor.schedulers.queue_poller import watched_owners
from monitor.schedulers.scheduler import Scheduler
from monitor.tail.patterns import absolute

_SERVERS_NAMED = 10
# A poll interval should be at least this many times as long as a poll takes.
_IDLE_FACTOR = 4


class SchedulerCheck:
    """Checks one source's scheduler. Call `poll` first, as `site_results` goes by its answers."""

    def __init__(self, config: SourceConfig, host: Host, login: LoginInfo) -> None:
        self._config, self._host, self._login = config, host, login
        self._first = config.scheduler_on(host)
        self._finder = self._first.server_finder(host.for_scheduler)
        self._answers: dict[Scheduler, Snapshot] = {}
        self._slowest_seconds = 0.0
        # Why the last poll that failed did so.
        self.error = ""

    @property
    def logs(self) -> set[str]:
        """The logs that the polled jobs name."""
        return {path for snapshot in self._answers.values() for path in snapshot.logs}

    @property
    def server_zone(self) -> tzinfo | None:
        """The zone that the first server writes logs in, if that is not the host's."""
        return next((scheduler.server_zone() for scheduler in self._answers), None)

    async def poll(self) -> AsyncIterator[CheckResult]:
        """Polls each server that the source would follow."""
        if not self._config.poll_seconds:
            yield CheckResult("scheduler", "skipped", 'poll_interval is "off".')
            return
        try:
            schedulers = await self._schedulers()
        except SourceError as error:
            yield self._failure(error)
            return
        for scheduler in schedulers:
            yield await self._poll(scheduler)
        if not schedulers:
            yield CheckResult("scheduler", "ok", f"no {self._config.backend.server_key} has your jobs yet")

    async def site_results(self) -> AsyncIterator[CheckResult]:
        """Yields what the site needs of the source's settings."""
        config, user = self._config, self._login.user
        defaults = None if config.read_only else config.submit_defaults.flags
        if defaults and defaults.workdir and not await self._can_work_in(defaults.workdir):
            text = f"{user} can't write in {defaults.workdir}. Make that folder, or change the default `workdir`."
            yield CheckResult("submit", "failed", text)
        if not config.poll_seconds:
            return
        if unknown := await self._unknown_owners():
            text = f'The host has no user {first_few(unknown)}. In `owners`, give login names, or "*" for everyone.'
            yield CheckResult("owners", "warning", text)
        if config.poll_seconds < _IDLE_FACTOR * self._slowest_seconds:
            text = (
                f"A poll takes {self._slowest_seconds:.1f} s, so one every {config.poll_seconds:g} s keeps the "
                f'scheduler busy. Set poll_interval to "{max(30, round(10 * self._slowest_seconds))}s" or more.'
            )
            yield CheckResult("polls", "warning", text)
        if result := await self._other_servers():
            yield result
        # A scheduler that fails would refuse any defaults.
        use = SiteUse(watched_owners(config.owners, user), user, config.poll_seconds, None if self.error else defaults)
        # The first of a site's servers stands for all, but for its history.
        found = await self._ask_site(next(iter(self._answers), self._first), use)
        for result in found:
            yield result
        for scheduler, snapshot in self._answers.items():
            if (problem := snapshot.history_error or snapshot.warning) and all(
                each.step != "history" for each in found
            ):
                text = f"{scheduler.server.name}: {problem}" if len(self._answers) > 1 else problem
                advice = "Ask the site's administrators whether its history can be opened to you."
                yield CheckResult("history", "failed" if snapshot.history_error else "warning", f"{text} {advice}")

    async def _schedulers(self) -> list[Scheduler]:
        if self._finder is None:
            return [self._first]
        if self._config.server == EVERY_SERVER:
            names = await self._finder.listed()
            used = await self._finder.in_use(names, self._config.owners, in_history=names)
            servers = [Server(name=name, is_default=False) for name in sorted(used)]
        else:
            servers = [Server(name=await self._finder.default())]
        for server in servers:
            if server.name:
                await self._finder.locate(server)
        return [self._config.scheduler_on(self._host, server) for server in servers]

    async def _poll(self, scheduler: Scheduler) -> CheckResult:
        began = time.monotonic()
        try:
            snapshot = self._answers[scheduler] = await scheduler.poller.poll(PollRequest())
        except SourceError as error:
            return self._failure(error)
        took = time.monotonic() - began
        self._slowest_seconds = max(self._slowest_seconds, took)
        whose = "everyone" if snapshot.owners is None else ", ".join(sorted(snapshot.owners))
        jobs, server = pluralize(len({ad.job for ad in snapshot.ads}), "job"), scheduler.server
        text = f"{self._config.scheduler} answered in {took:.1f} s, with {jobs} of {whose}"
        if server.name:
            text += f", on the {'' if server.is_local else 'remote '}{scheduler.backend.server_key} {server.name}"
        if offset := round(server.clock_offset):
            text += f", whose clock differs by {offset:+} s, which is allowed for"
        return CheckResult("scheduler", "ok", text)

    def _failure(self, error: SourceError) -> CheckResult:
        self.error = str(error).rstrip(".")
        return CheckResult(
            "scheduler", "failed", f"{self.error}. Check that its commands work when you log in by hand."
        )

    async def _other_servers(self) -> CheckResult | None:
        """Names the servers that have the owners' jobs and would not be followed."""
        key = self._config.backend.server_key or ""
        if self._finder is None:
            return None
        if self._config.server == EVERY_SERVER:
            with contextlib.suppress(SourceError):
                if self.error or await self._finder.default():
                    return None
            return CheckResult(key, "ok", f"this login has no default {key}, so `submit` needs --source to name one")
        try:
            listed = await self._finder.listed()
            others = listed.keys() - {scheduler.server.name for scheduler in self._answers}
            used = await self._finder.in_use(others, self._config.owners, in_history=others) if others else set()
        except SourceError as error:
            text = f"The site's other {key}s could not be asked for your jobs. {error}"
            return CheckResult(key, "skipped", text) if self._answers else None
        every = f'{key} = "*", or give --{key} "*"'
        if len(listed) > 1 and [scheduler.server.name for scheduler in self._answers] == [None]:
            text = f"This login has no one default {key}, and the site has {first_few(sorted(listed), _SERVERS_NAMED)}."
            return CheckResult(key, "warning", f"{text} To tell their jobs apart, set {every}.")
        if used:
            text = f"You have jobs on {first_few(sorted(used), _SERVERS_NAMED)}. "
            if self._answers and not self._config.server:
                text += f"The daemon follows another {key} only if that has been your default while it ran. "
            return CheckResult(key, "warning", f"{text}To follow each {key} that has your jobs, set {every}.")
        names = first_few(sorted(others), _SERVERS_NAMED)
        if others and not self._answers:
            return CheckResult(key, "warning", f"The site has {names}. Name one with `{key}`, or set {every}.")
        return CheckResult(key, "ok", f"none of your jobs is on the site's others: {names}") if others else None

    async def _ask_site(self, scheduler: Scheduler, use: SiteUse) -> list[CheckResult]:
        found = []
        try:
            async for result in scheduler.check_site(use):
                found.append(result)
        except HostLost:
            raise
        except SourceError as error:
            # After a failed poll it would only say the same again.
            if not self.error:
                found.append(CheckResult("site", "warning", f"Not all of the site's settings could be read. {error}"))
        return found

    async def _unknown_owners(self) -> list[str]:
        owners = sorted(set(self._config.owners) - {"*"})
        script = "".join(f"id -- {quote(owner)} >/dev/null 2>&1; echo $?\n" for owner in owners if owner.isprintable())
        codes = (await self._host.for_files.run(script, doing="id")).output.split() if script else []
        return [owner for owner, code in zip(filter(str.isprintable, owners), codes, strict=False) if code != b"0"]

    async def _can_work_in(self, folder: str) -> bool:
        if self._host.is_local and not folder.startswith(("/", "~")):
            # It is relative to wherever `submit` will be run.
            return True
        path = quote(absolute(folder, self._login.home))
        return (await self._host.for_files.run(f"cd {path} && [ -w . ]", doing="cd")).code == 0
