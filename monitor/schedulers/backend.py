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

    # The format's name. The store keeps it with each file's position, so it must never change.
    name: str
    # Says from a file's first line whether the file is in this format.
    recognises: Callable[[bytes], bool]
    # Turns new bytes of a file into observations. It takes the bytes from `ParseState.offset` on, that state, which it
    # advances, the time zone that the file is written in, and the file's modification time.
    parse: Callable[[bytes, ParseState, tzinfo, float], ParseResult]


class Backend(Struct, frozen=True, kw_only=True):
    """One kind of scheduler. An entry point in the group `jobtrail.schedulers` names such a record."""

    # One of the scheduler's programs, such as condor_q. A PATH that has it is taken to have them all.
    program: str
    # What to tell a user when that program can't be found.
    not_found_advice: str
    # Makes a source's poller from its tools and its `owners` key. It is usually a subclass of `QueuePoller`.
    poller: Callable[[SchedulerTools, Sequence[str]], Poller]
    # A pattern for each way that users write the id of a job or of a cluster, such as 12 and 12.3. They decide which
    # source an id is meant for. `model.ids.id_parts` splits an id into its cluster and its index.
    id_spellings: tuple[re.Pattern[str], ...]
    # Makes the controller, which submits jobs and acts on them. The default one reads a job's output,
    # and refuses to submit or to act.
    controller: Callable[[SchedulerTools], Controller] = Controller
    # Whether other people use the scheduler too. Clients then wait longer between the polls that they ask for.
    is_shared: bool = True
    # Whether jobs can still appear once a submit's script is over and `find_submitted` has found none.
    may_take_jobs_late: bool = True
    # The keys of `[sources.NAME]` that only this scheduler has, such as `cluster`. Each takes one word as its value.
    # The values that a config gives arrive in `SchedulerTools.options`.
    source_keys: tuple[str, ...] = ()
    # Those of them that take a whole number above zero instead. It arrives as its digits.
    number_keys: tuple[str, ...] = ()
    # Some sites have many servers, each with its own queue. This is the one of `source_keys` that names a server.
    server_key: str | None = None
    # Makes the object that lists such a site's servers.
    server_finder: Callable[[SchedulerTools], ServerFinder] | None = None
    # The environment variables by which a login chooses its default server.
    server_variables: tuple[str, ...] = ()
    # The flags of `jobtrail submit` that are this scheduler's own. Their values arrive in `JobDescription.options`.
    submit_options: tuple[SubmitOption, ...] = ()
    # Says what problem each of the scheduler's codes and reasons stands for. Without it, a job's problem is worked out
    # only from how the job exited, and from its use against its request.
    problems: ProblemTable = ProblemTable()
    # Matches the lines that the scheduler adds to a job's stderr. They say why it failed only if the program does not.
    stderr_lines: re.Pattern[str] | None = None
    # The kinds of log that the scheduler writes. A file that none of them recognises is read as the first kind.
    log_formats: tuple[LogFormat, ...] = ()
    # Asks a host for the zone that the logs there are written in. Without it they are in UTC.
    log_zone: Callable[[Host], Awaitable[tzinfo]] | None = None
    # Reads an ended DAG's files, to tell which nodes failed or never ran. It takes the host's files, the DAG's own
    # job, and the names of the nodes that are known to have failed.
    read_dag: Callable[[Files, Job, Collection[str]], Awaitable[DagFiles]] | None = None
    # Says what the site needs of a source's settings, for `config check --connect`. It must change nothing.
    check_site: Callable[[SchedulerTools, SiteUse], AsyncIterator[CheckResult]] | None = None

    def __post_init__(self) -> None:
        if not all(isinstance(spelling, re.Pattern) for spelling in self.id_spellings):
            raise TypeError("id_spellings must be compiled regular expressions")
        if missing_methods := getattr(self.poller, "__abstractmethods__", None):
            raise TypeError(f"the poller lacks {' and '.join(sorted(missing_methods))}")
        if len({log_format.name for log_format in self.log_formats}) < len(self.log_formats):
            raise ValueError("two log formats have the same name")
        for option in self.submit_options:
            if not re.fullmatch(r"[a-z][a-z0-9_]*", option.name) or option.name in JobDescription.__struct_fields__:
                raise ValueError(f"a submit option can't be named {option.name!r}")
            if option.type not in (str, int, bool):
                raise TypeError(f"the submit option {option.name!r} must be a str, an int or a bool")

    def recognises_id(self, text: str) -> bool:
        """Returns whether this text has the form of one of the scheduler's ids."""
        return any(spelling.fullmatch(text) for spelling in self.id_spellings)
