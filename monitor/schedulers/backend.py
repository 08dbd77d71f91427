"""The `Backend` record: all that the rest of jobtrail knows about one kind of scheduler."""

import re
from collections.abc import Awaitable, Callable, Sequence
from datetime import tzinfo
from typing import NamedTuple, Protocol

from msgspec import Struct

from monitor.hosts.host import Host
from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import Shell
from monitor.model.control import Controller
from monitor.model.observations import ParseResult, ParseState
from monitor.model.polls import PollRequest, Snapshot


class Poller(Protocol):
    """Asks one scheduler about its jobs."""

    async def poll(self, request: PollRequest) -> Snapshot:
        """Returns what the queue and the history say now. Raises SourceError rather than give an answer cut short."""


class LogFormat(NamedTuple):
    """One kind of file that a scheduler appends its jobs' events to."""

    # It is stored with each file's position, so it never changes.
    name: str
    # Says from a file's first line whether the file is in this format.
    recognises: Callable[[bytes], bool]
    # Takes the bytes from `ParseState.offset` on, the state to advance, the zone, and the file's modification time.
    parse: Callable[[bytes, ParseState, tzinfo, float], ParseResult]


class Backend(Struct, frozen=True, kw_only=True):
    """One kind of scheduler. An entry point in the group `jobtrail.schedulers` names such a record."""

    # One of the scheduler's programs, by which they are all found, and what to tell a user whose PATH lacks it.
    program: str
    not_found_advice: str
    # Makes a source's poller from its host, the programs there and the owners to watch.
    poller: Callable[[Host, SchedulerPrograms, Sequence[str]], Poller]
    # Makes a controller that runs the programs in the given shell.
    controller: Callable[[SchedulerPrograms, Shell], Controller]
    # Every way that users write the id of a job or of a cluster.
    id_spellings: tuple[re.Pattern[str], ...]
    # A file that none of these recognises is read as the first.
    log_formats: tuple[LogFormat, ...] = ()
    # Asks a host for the zone that the logs there are written in. Without it they are in UTC.
    log_zone: Callable[[Host], Awaitable[tzinfo]] | None = None

    def spells(self, job: str) -> bool:
        """Returns whether this scheduler writes an id in that way."""
        return any(spelling.fullmatch(job) for spelling in self.id_spellings)
