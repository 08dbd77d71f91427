"""The `Backend` record: all that the rest of jobtrail knows about one kind of scheduler."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from datetime import tzinfo
from typing import NamedTuple, Protocol

from msgspec import Struct

from monitor.hosts.files import Files
from monitor.hosts.host import Host
from monitor.model.checks import CheckResult, SiteUse
from monitor.model.control import JobDescription, SubmitOption
from monitor.model.dags import DagFiles
from monitor.model.observations import ParseResult, ParseState
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.records import Job
from monitor.rules.advice.problem_table import ProblemTable
from monitor.schedulers.controller import Controller
from monitor.schedulers.server_finder import ServerFinder
from monitor.schedulers.tools import SchedulerTools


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
    # Makes a source's poller from its tools and its `owners` key. It is usually a subclass of `QueuePoller`.
    poller: Callable[[SchedulerTools, Sequence[str]], Poller]
    # Every way that users write the id of a job or of a cluster. `model.ids.id_parts` splits such an id.
    id_spellings: tuple[re.Pattern[str], ...]
    # Makes a controller. The default reads output, and refuses to submit or to act.
    controller: Callable[[SchedulerTools], Controller] = Controller
    # The keys of `[sources.NAME]` that are this scheduler's own. Each names something, such as a cluster, in one word.
    # The values that are given arrive in `SchedulerTools.options`.
    source_keys: tuple[str, ...] = ()
    # For a scheduler whose sites have many servers: the one of those keys that names a server, and what finds them.
    server_key: str | None = None
    server_finder: Callable[[SchedulerTools], ServerFinder] | None = None
    # The flags of `jobtrail submit` that are this scheduler's own. Their values arrive in `JobDescription.options`.
    submit_options: tuple[SubmitOption, ...] = ()
    # What the scheduler's codes and reasons mean. Without it, only exits and use against limits give a job a problem.
    problems: ProblemTable = ProblemTable()
    # A file that none of these recognises is read as the first.
    log_formats: tuple[LogFormat, ...] = ()
    # Asks a host for the zone that the logs there are written in. Without it they are in UTC.
    log_zone: Callable[[Host], Awaitable[tzinfo]] | None = None
    # Reads what the files of an ended DAG say. It takes the DAG's own job, and the nodes that are known to have failed.
    read_dag: Callable[[Files, Job, Collection[str]], Awaitable[DagFiles]] | None = None
    # Says what the site needs of a source's settings, for `config check --connect`. It must change nothing.
    check_site: Callable[[SchedulerTools, SiteUse], AsyncIterator[CheckResult]] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(spelling, re.Pattern) for spelling in self.id_spellings):
            raise TypeError("id_spellings must be compiled regular expressions")
        if unwritten := getattr(self.poller, "__abstractmethods__", None):
            raise TypeError(f"the poller lacks {' and '.join(sorted(unwritten))}")
        if len({log_format.name for log_format in self.log_formats}) < len(self.log_formats):
            raise ValueError("two log formats have the same name")
        for option in self.submit_options:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", option.name) or option.name in JobDescription.__struct_fields__:
                raise ValueError(f"a submit option can't be named {option.name!r}")
            if option.type not in (str, int, bool):
                raise TypeError(f"the submit option {option.name!r} must be a str, an int or a bool")

    def spells(self, job: str) -> bool:
        """Returns whether this scheduler writes an id in that way."""
        return any(spelling.fullmatch(job) for spelling in self.id_spellings)
