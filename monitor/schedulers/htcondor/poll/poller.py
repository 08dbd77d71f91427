"""Polls one schedd with condor_q and condor_history, in a fixed number of commands."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Sequence

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import MAX_OUTPUT_BYTES, TooMuchOutput
from monitor.model.errors import SourceError
from monitor.model.polls import PollRequest, Snapshot
from monitor.model.servers import EVERY_SERVER
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.classads import number, text, timestamp
from monitor.schedulers.htcondor.log_zone import note_schedd_zone
from monitor.schedulers.htcondor.poll.history import HistoryAnswer, HistoryReader
from monitor.schedulers.htcondor.poll.unchanged_jobs import SkippedJobs, WaitingJobs
from monitor.schedulers.htcondor.schedd import NO_SUCH_SCHEDD, QUEUE, Schedd, parse_ads
from monitor.schedulers.queue_poller import watched_owners
from monitor.schedulers.tools import USUAL_TIMEOUT, SchedulerTools

# How often a schedd that is elsewhere is asked for its zone, which changes with daylight saving time.
_ZONE_SECONDS = 300
_SPOOLING_HOLD = 16
# The name of each job's folder in a schedd's spool.
_SPOOL_FOLDER = re.compile(r"/cluster\d+\.proc\d+\.subproc0/")


class CondorPoller:
    """Lists a schedd's factories, queue and history, but leaves out the jobs that have only waited since last time."""

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        self._tools, self._schedd, self._owners = tools, Schedd(tools), owners
        self._history = HistoryReader(self._schedd)
        self._time_attribute = tools.options.get("time_attribute")
        self._zone_due_at = 0.0

    async def poll(self, request: PollRequest) -> Snapshot:
        """Returns what the schedd says now. Raises SourceError rather than give an answer cut short."""
        server = self._tools.server
        if server.name is None and (self._tools.options.get("schedd") == EVERY_SERVER or not server.is_default):
            # Each schedd is a child source's.
            return await self._no_jobs(request)
        waiting = request.memo if isinstance(request.memo, WaitingJobs) else WaitingJobs()
        try:
            snapshot = await self._poll(request, waiting) or await self._poll(request, WaitingJobs())
        except SourceError as error:
            self._tools.programs.forget()
            if server.is_default or request.active or not NO_SUCH_SCHEDD.search(str(error)):
                raise self._schedd.with_advice(error) from None
            # Sites retire schedds. One that is not the default, and had no job left, is not missed.
            return await self._no_jobs(request)
        assert snapshot, "with no waiting job known, none is left out"
        if time.monotonic() >= self._zone_due_at:
            self._zone_due_at = time.monotonic() + _ZONE_SECONDS
            await note_schedd_zone(self._schedd)
        return snapshot

    async def _no_jobs(self, request: PollRequest) -> Snapshot:
        login = await fetch_login_info(self._tools.shell)
        return Snapshot(time=int(login.now), ads=[], history_cursor=request.history_cursor)

    async def _poll(self, request: PollRequest, waiting: WaitingJobs) -> Snapshot | None:
        """Polls once, and returns None if the waiting jobs that it left out are no longer as they were."""
        address, asked_at = await self._schedd.locate(), time.monotonic()
        login = await fetch_login_info(self._tools.shell)
        owners = watched_owners(self._owners, login.user)
        owned = constraints.owned_by(owners)
        wanted = f"{owned} || {constraints.in_clusters(request.also)}" if owners and request.also else owned
        bytes_left = MAX_OUTPUT_BYTES

        async def fetch(
            program: str,
            constraint: str,
            *options: str,
            attributes: str | None = ads.attributes(self._time_attribute),
            timeout: float = USUAL_TIMEOUT,
        ) -> bytes:
            nonlocal bytes_left
            try:
                output = await self._schedd.fetch_json(
                    program, *options, constraint=constraint, attributes=attributes, timeout=timeout, limit=bytes_left
                )
            except TooMuchOutput:
                raise SourceError(
                    f"A poll's answer is over {MAX_OUTPUT_BYTES >> 20} MiB. "
                    "Name fewer `owners`, or follow logs alone with --poll-interval off."
                ) from None
            bytes_left -= len(output)
            return output

        totals = _totals(await fetch(QUEUE, f"({owned}) && {waiting.constraint()}", "-totals", attributes=None))
        offset = _clock_offset(totals, login.now, login.now + time.monotonic() - asked_at)
        self._tools.server.clock_offset = offset
        skipped = SkippedJobs(waiting, totals, owners)
        left_out = skipped.constraint()
        changed = f"({wanted}) && (({owned}) && {left_out}) =!= true" if left_out else wanted
        # In the order that jobs move: out of a factory, into the queue, into the history. So none slips between.
        factories = await fetch(QUEUE, wanted, "-factory")
        queue = await fetch(QUEUE, changed)
        history = await self._history.read(fetch, request, wanted)
        # A large queue takes seconds to read, and the logs and the socket must not wait for that.
        now = login.now + offset
        return await asyncio.to_thread(self._snapshot, factories, queue, history, skipped, now, owners, address)

    def _snapshot(
        self,
        factories_json: bytes,
        queue_json: bytes,
        history: HistoryAnswer,
        skipped: SkippedJobs,
        now: float,
        owners: frozenset[str] | None,
        address: str | None,
    ) -> Snapshot | None:
        """Parses a poll's outputs into a snapshot, or returns None if the skipped jobs can't be accounted for."""
        factories, queue = parse_ads(QUEUE, factories_json), parse_ads(QUEUE, queue_json)
        if (accounted := skipped.account_for(queue, history.ads, int(now))) is None:
            return None
        unchanged, waiting = accounted
        ended = history.ads + history.searched
        logs = defaultdict(set)
        for ad in factories + queue + ended:
            if (owner := text(ad, "Owner")) and (owners is None or owner in owners):
                for path in _unspooled_logs(ad):
                    logs[path].add(owner)
        observed = [ads.observe(ad, "queue", now, self._time_attribute) for ad in queue]
        observed += [ads.observe(ad, "history", now, self._time_attribute) for ad in ended]
        return Snapshot(
            time=int(now),
            ads=[observation for observation in observed if observation],
            factories=[factory for ad in factories if (factory := ads.factory(ad, int(now)))],
            unchanged=unchanged,
            memo=waiting,
            logs=logs,
            owners=owners,
            scheduler_address=address,
            history_cursor=history.cursor,
            history_error=history.history_error,
            warning=history.warning,
        )


def _unspooled_logs(ad: ads.Ad) -> list[str]:
    """Returns the job's logs, unless they are in the schedd's spool, which a login can't count on reading."""
    if number(ad, "HoldReasonCode") == _SPOOLING_HOLD:
        # Its ad has the folder that it was submitted from until its files have arrived.
        return []
    return [path for path in ads.logs(ad) if not _SPOOL_FOLDER.search(path)]


def _clock_offset(totals: ads.Ad, earliest: float, latest: float) -> float:
    """Returns how far the schedd's clock is ahead of the host's, given between which of the host's times it answered.

    It is the least that this can be, so that a poll is never dated after it began.
    """
    answered, slack = timestamp(totals, "ServerTime"), constraints.CLOCK_SLACK_SECONDS
    return 0 if not answered or earliest - slack <= answered <= latest + slack else answered - latest


def _totals(output: bytes) -> ads.Ad:
    """Returns the counts that `condor_q -totals` printed. With none to go by, a poll reads the whole queue."""
    try:
        [summary] = ads.read_ads(output)
    except ValueError:
        return {}
    return summary
