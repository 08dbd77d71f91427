"""Tries one source: its login, clock, time zone and logs here, and its scheduler and site through the other checks."""

import contextlib
import re
from collections.abc import AsyncIterator, Collection, Iterator
from datetime import UTC, datetime, tzinfo

from monitor.cli.checks.login import check_login
from monitor.cli.checks.scheduler import SchedulerCheck
from monitor.engine.ingest.source_config import SourceConfig
from monitor.hosts.files import ByteRange, Unreadable
from monitor.hosts.host import Host, LoginInfo, fetch_login_info
from monitor.model.checks import CheckResult, Verdict, first_few
from monitor.model.errors import SourceError
from monitor.model.observations import ParseState
from monitor.model.positions import LogPattern
from monitor.render.formatting import pluralize
from monitor.tail.patterns import expand

# The newest logs are opened, and this much of each is read.
_LOGS_TRIED = 500
_BYTES_TRIED = 16 * 1024
_SKEW_SECONDS = 5


class SourceCheck:
    """Checks one source's login, scheduler, clock, time zone, logs and site."""

    def __init__(self, config: SourceConfig, host: Host) -> None:
        self._config, self._host = config, host
        self._scheduler = config.scheduler_on(host)
        self._named_by_jobs: Collection[str] = ()
        self._zone: tzinfo = UTC

    async def results(self) -> AsyncIterator[CheckResult]:
        """Runs the steps in order, yields the result of each as it comes, and closes the host."""
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(self._host.close)
            try:
                async for result in self._results():
                    yield result
            except SourceError as error:
                yield CheckResult("host", "failed", f"The check was cut short. {error}")

    async def _results(self) -> AsyncIterator[CheckResult]:
        has_logs = bool(self._config.backend.log_formats)
        try:
            await fetch_login_info(self._host.for_files)
            # Again, as the time that logging in took would count against the host's clock.
            login = await fetch_login_info(self._host.for_files)
        except SourceError as error:
            yield CheckResult("login", "failed", str(error))
            for step in ("scheduler", "clock", "zone", "logs") if has_logs else ("scheduler", "clock"):
                yield CheckResult(step, "skipped", "It needs the login.")
            async for result in check_login(self._config, self._host, None, ""):
                yield result
            return
        yield CheckResult("login", "ok", f"{login.user} on {self._config.ssh or 'this machine'}")
        scheduler = SchedulerCheck(self._config, self._host, login)
        async for result in scheduler.poll():
            yield result
        self._named_by_jobs = scheduler.logs
        yield _clock(login)
        if has_logs:
            yield await self._try_zone()
            try:
                async for result in self._try_logs(login, scheduler.server_zone):
                    yield result
            except SourceError as error:
                yield CheckResult("logs", "failed", str(error))
        async for result in check_login(self._config, self._host, login, scheduler.error):
            yield result
        async for result in scheduler.site_results():
            yield result

    async def _try_zone(self) -> CheckResult:
        try:
            self._zone = self._config.zone or await self._scheduler.log_zone()
        except SourceError as error:
            return CheckResult("zone", "failed", str(error))
        origin = "from the config" if self._config.zone else "from the host"
        return CheckResult("zone", "ok", f"{datetime.now(self._zone):%Z (UTC%z)}, {origin}")

    async def _try_logs(self, login: LoginInfo, server_zone: tzinfo | None) -> AsyncIterator[CheckResult]:
        files, zone = self._host.files, self._config.zone or server_zone or self._zone
        matches = await expand([LogPattern(text, 0) for text in self._config.logs], self._host, login.home)
        stats = await files.stat({*matches.paths, *self._named_by_jobs})
        absent = sorted(matches.named - stats.keys()) + matches.empty
        # A folder's "." is there only for a login that can enter it. A path given in `logs` may itself be a folder.
        folders = {path: (f"{path}/." if await files.stat([path]) else f"{_folder(path)}/.") for path in absent}
        entered = await files.stat(set(folders.values()))
        problems = _LogProblems(login.user)
        for path, folder in folders.items():
            problems.add("awaited" if folder in entered else "closed", path)
        for folder in matches.closed:
            if f"{folder}/." not in folders.values() or f"{folder}/." in entered:
                problems.add("unsearchable", folder)
        for path in sorted(set(self._named_by_jobs) - stats.keys()):
            problems.add("lost", path)

        logs = sorted((path for path in stats if stats[path].is_file), key=lambda path: -stats[path].modified)
        tried, good = logs[:_LOGS_TRIED], 0
        for path, data in zip(
            tried, await files.read([ByteRange(path, 0, _BYTES_TRIED) for path in tried]), strict=True
        ):
            if isinstance(data, Unreadable):
                problems.add("unreadable", f"{path} ({data.why})")
                continue
            good += 1
            state = ParseState()
            self._scheduler.parse(data, state, zone, stats[path].modified)
            if state.is_no_log and path in matches.named:
                problems.add("foreign", path)
            if state.contradicting_offset is not None:
                problems.add("zone", f"{path} (UTC{state.contradicting_offset / 3600:+g})")
        if good:
            rest = f", of the newest {len(tried)} among {len(logs)}" if len(logs) > len(tried) else ""
            yield CheckResult("logs", "ok", f"{pluralize(good, 'file')} readable{rest}")
        elif not problems.paths:
            yield CheckResult("logs", "ok", "none to follow yet")
        for result in problems.results():
            yield result


_ADVICE: dict[str, tuple[Verdict, str]] = {
    "closed": ("failed", "The folder of {paths} does not exist, or is closed to {user}. Mend `logs`, or its mode."),
    "unsearchable": ("failed", "{user} can't search {paths} for logs. Open it to that user, or narrow `logs`."),
    "unreadable": ("failed", "{user} can't read {paths}. Give it read access, or log in as the owner."),
    "foreign": ("failed", "No job events in {paths}. Name the file that the submit file gives as `log`."),
    "zone": ("failed", "The times in {paths} are in another zone. Set `timezone` in the config."),
    "awaited": ("warning", "No log yet at {paths}. It will be waited for."),
    "lost": (
        "warning",
        "Jobs name {paths}: gone, or in a folder that is closed to {user}. Their changes show only at each poll.",
    ),
}


class _LogProblems:
    """Collects the paths that have each kind of problem, as a thousand logs are likely to have the same one."""

    def __init__(self, user: str) -> None:
        self._user = user
        self.paths: dict[str, list[str]] = {}

    def add(self, kind: str, path: str) -> None:
        self.paths.setdefault(kind, []).append(path)

    def results(self) -> Iterator[CheckResult]:
        for kind, paths in self.paths.items():
            verdict, advice = _ADVICE[kind]
            yield CheckResult("logs", verdict, advice.format(paths=first_few(paths), user=self._user))


def _clock(login: LoginInfo) -> CheckResult:
    if abs(login.skew) < _SKEW_SECONDS:
        return CheckResult("clock", "ok", f"within {_SKEW_SECONDS} s of this machine's")
    way = "ahead of" if login.skew > 0 else "behind"
    text = f"{abs(login.skew):.0f} s {way} this machine's. Job times are by its clock. Turn on NTP on both."
    return CheckResult("clock", "warning", text)


def _folder(pattern: str) -> str:
    """Returns the last folder in a glob before any wildcard."""
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]
