"""One source's scheduler: a back end's parts, set up for one host."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, timedelta, timezone, tzinfo

from monitor.hosts.host import Host
from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import Shell
from monitor.model.checks import CheckResult, SiteUse
from monitor.model.observations import ParseResult, ParseState
from monitor.model.servers import Server
from monitor.schedulers.backend import Backend, LogFormat
from monitor.schedulers.controller import Controller
from monitor.schedulers.server_finder import ServerFinder
from monitor.schedulers.tools import SchedulerTools

# A file's format is chosen from its first line, or from this many bytes if the line is longer.
_FIRST_LINE_BYTES = 4096


class Scheduler:
    """A back end on one host. Its poller and its controllers share one search for the scheduler's programs."""

    def __init__(
        self,
        backend: Backend,
        host: Host,
        owners: Sequence[str] = (),
        setup: str | None = None,
        options: Mapping[str, str] = {},
        server: Server | None = None,
    ) -> None:
        self.server = server or Server()
        self.backend, self._host, self._options = backend, host, options
        self._programs = SchedulerPrograms(backend.program, setup, backend.not_found_advice, backend.server_variables)
        self.poller = backend.poller(self._tools(host.for_scheduler), owners)

    def controller(self, shell: Shell) -> Controller:
        """Makes a controller that runs its commands in this shell."""
        return self.backend.controller(self._tools(shell))

    def server_finder(self, shell: Shell) -> ServerFinder | None:
        """Makes a finder that runs its commands in this shell, if the scheduler's sites can have several servers."""
        return self.backend.server_finder(self._tools(shell)) if self.backend.server_finder else None

    async def check_site(self, use: SiteUse) -> AsyncIterator[CheckResult]:
        """Yields what the site needs of the settings of a source that uses it in this way."""
        if self.backend.check_site:
            async for result in self.backend.check_site(self._tools(self._host.for_scheduler), use):
                yield result

    async def log_zone(self) -> tzinfo:
        """Returns the time zone that the scheduler's logs are written in on this host."""
        return await self.backend.log_zone(self._host) if self.backend.log_zone else UTC

    def server_zone(self) -> tzinfo | None:
        """Returns the zone that the server writes logs in, if it is known to differ from `log_zone`."""
        return None if self.server.utc_offset is None else timezone(timedelta(seconds=self.server.utc_offset))

    def parse(self, data: bytes, state: ParseState, zone: tzinfo, modified: float) -> ParseResult:
        """Parses the next bytes of one of the scheduler's logs, as `parse_log` does."""
        return parse_log(self.backend.log_formats, data, state, zone, modified)

    def _tools(self, shell: Shell) -> SchedulerTools:
        return SchedulerTools(self._programs, shell, self._options, self.server)


def parse_log(
    formats: Sequence[LogFormat], data: bytes, state: ParseState, zone: tzinfo, modified: float
) -> ParseResult:
    """Parses the bytes from `state.offset` on, in the format that the file's first line shows, and advances `state`."""
    if not formats:
        state.offset += len(data)
        return ParseResult([], [])
    if state.offset == 0 and len(formats) > 1:
        first_line, newline, _ = data[:_FIRST_LINE_BYTES].partition(b"\n")
        if not newline and len(first_line) < _FIRST_LINE_BYTES:
            return ParseResult([], [])
        state.format = next((each.name for each in formats if each.recognises(first_line)), None)
    chosen = next((each for each in formats if each.name == state.format), formats[0])
    return chosen.parse(data, state, zone, modified)
