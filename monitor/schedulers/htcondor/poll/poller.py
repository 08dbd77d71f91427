"""Polls one schedd with condor_q and condor_history, in a fixed number of commands."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import MAX_OUTPUT_BYTES, TooMuchOutput
from monitor.model.errors import SourceError
from monitor.model.polls import PollRequest, Snapshot
from monitor.schedulers.htcondor import ads, constraints
from monitor.schedulers.htcondor.classads import text
from monitor.schedulers.htcondor.poll.unchanged_jobs import SkippedJobs, WaitingJobs
from monitor.schedulers.htcondor.schedd import HISTORY, QUEUE, Schedd, parse_ads
from monitor.schedulers.queue_poller import watched_owners
from monitor.schedulers.tools import SchedulerTools

# How many of the newest history records, of all owners, the first poll looks through.
FIRST_HISTORY_SCAN = 10_000
# How many a later poll takes. After a long absence, all of them could be over the limit on output at every try.
MAX_HISTORY_ADS = 100_000
_TIMEOUTS = {QUEUE: 120, HISTORY: 600}


class _ToolOutput(NamedTuple):
    program: str
    output: bytes


class CondorPoller:
    """Lists a schedd's factories, queue and history, but leaves out the jobs that have only waited since last time."""

    def __init__(self, tools: SchedulerTools, owners: Sequence[str]) -> None:
        self._tools, self._schedd, self._owners = tools, Schedd(tools), owners

    async def poll(self, request: PollRequest) -> Snapshot:
        """Returns what the schedd says now. Raises SourceError rather than give an answer cut short."""
        waiting = request.memo if isinstance(request.memo, WaitingJobs) else WaitingJobs()
        try:
            snapshot = await self._poll(request, waiting) or await self._poll(request, WaitingJobs())
        except SourceError:
            self._tools.programs.forget()
            raise
        assert snapshot, "with no waiting job known, none is left out"
        return snapshot

    async def _poll(self, request: PollRequest, waiting: WaitingJobs) -> Snapshot | None:
        """Polls once, and returns None if the waiting jobs that it left out are no longer as they were."""
        login = await fetch_login_info(self._tools.shell)
        owners = watched_owners(self._owners, login.user)
        owned = constraints.owned_by(owners)
        wanted = f"{owned} || {constraints.in_clusters(request.also)}" if owners and request.also else owned
        bytes_left = MAX_OUTPUT_BYTES

        async def fetch(
            program: str, constraint: str, *options: str, attributes: str | None = ads.ATTRIBUTES
        ) -> _ToolOutput:
            nonlocal bytes_left
            try:
                output = await self._schedd.fetch_json(
                    program,
                    *options,
                    constraint=constraint,
                    attributes=attributes,
                    timeout=_TIMEOUTS[program],
                    limit=bytes_left,
                )
            except TooMuchOutput:
                raise SourceError(
                    f"A poll's answer is over {MAX_OUTPUT_BYTES >> 20} MiB. "
                    "Name fewer `owners`, or follow logs alone with --poll-interval off."
                ) from None
            bytes_left -= len(output)
            return _ToolOutput(program, output)

        totals = await fetch(QUEUE, f"({owned}) && {waiting.constraint()}", "-totals", attributes=None)
        skipped = SkippedJobs(waiting, _totals(totals.output), owners)
        left_out = skipped.constraint()
        changed = f"({wanted}) && (({owned}) && {left_out}) =!= true" if left_out else wanted
        unseen = ["-scanlimit", str(FIRST_HISTORY_SCAN)] if request.history_cursor is None else []
        unseen += [*_since(request.history_cursor), "-limit", str(MAX_HISTORY_ADS)]
        outputs = [
            # In the order that jobs move: out of a factory, into the queue, into the history. So none slips between.
            await fetch(QUEUE, wanted, "-factory"),
            await fetch(QUEUE, changed),
            # History is not in time order, so the only safe place to stop a scan is a record that was seen before.
            # The newest is asked for first: the scans then overlap, and leave no gap.
            await fetch(HISTORY, constraints.ALL_JOBS, "-limit", "1"),
            await fetch(HISTORY, wanted, *unseen),
        ]
        if request.search:
            outputs.append(await fetch(HISTORY, constraints.in_clusters(request.search), *_since(request.search_since)))
        # A large queue takes seconds to read, and the logs and the socket must not wait for that.
        return await asyncio.to_thread(_snapshot, outputs, skipped, login.now, owners, await self._schedd.address())


def _snapshot(
    outputs: list[_ToolOutput], skipped: SkippedJobs, now: float, owners: frozenset[str] | None, address: str | None
) -> Snapshot | None:
    """Parses a poll's outputs into a snapshot, or returns None if the skipped jobs can't be accounted for."""
    factories, queue, newest, history, *searched = (parse_ads(*output) for output in outputs)
    if (accounted := skipped.account_for(queue, history, int(now))) is None:
        return None
    unchanged, waiting = accounted
    if len(history) >= MAX_HISTORY_ADS:
        structlog.get_logger().warning("older history is passed over", read=MAX_HISTORY_ADS)
    history += searched[0] if searched else []
    logs = defaultdict(set)
    for ad in factories + queue + history:
        if (owner := text(ad, "Owner")) and (owners is None or owner in owners):
            for path in ads.logs(ad):
                logs[path].add(owner)
    observed = [ads.observe(ad, "queue", now) for ad in queue] + [ads.observe(ad, "history", now) for ad in history]
    return Snapshot(
        time=int(now),
        ads=[observation for observation in observed if observation],
        factories=[factory for ad in factories if (factory := ads.factory(ad, int(now)))],
        unchanged=unchanged,
        memo=waiting,
        logs=logs,
        owners=owners,
        scheduler_address=address,
        history_cursor=(text(newest[0], "GlobalJobId") if newest else None) or "",
    )


def _totals(output: bytes) -> ads.Ad:
    """Returns the counts that `condor_q -totals` printed. With none to go by, a poll reads the whole queue."""
    try:
        [summary] = ads.read_ads(output)
    except ValueError:
        return {}
    return summary


def _since(cursor: str | None) -> list[str]:
    """Returns the options that stop condor_history at the cursor's record.

    A record that has rotated away stops nothing, and rightly: all that is left is newer.
    """
    return ["-since", constraints.with_global_id(cursor)] if cursor else []
