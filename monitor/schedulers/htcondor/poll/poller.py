"""Ask one schedd about its jobs, in a fixed number of commands."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from shlex import join
from typing import NamedTuple

import structlog

from monitor.hosts.host import Host, fetch_login_info
from monitor.hosts.programs import SchedulerPrograms, first_line
from monitor.hosts.shell import MAX_OUTPUT_BYTES, TooMuchOutput
from monitor.model.errors import SourceError
from monitor.model.ids import ClusterId
from monitor.model.polls import PollRequest, Snapshot
from monitor.schedulers.htcondor import ads
from monitor.schedulers.htcondor.classads import schedd_identity, text
from monitor.schedulers.htcondor.poll.unchanged_jobs import SkippedJobs, WaitingJobs

# How many of the newest history records, of all owners, the first poll looks through.
FIRST_HISTORY_SCAN = 10_000
# How many a later poll takes. After a long absence, all of them could be over the limit on output at every try.
MAX_HISTORY_ADS = 100_000
_QUEUE_SECONDS, _HISTORY_SECONDS = 120, 600


class _Answer(NamedTuple):
    program: str
    output: bytes


class CondorPoller:
    def __init__(self, host: Host, programs: SchedulerPrograms, owners: Sequence[str] = ()) -> None:
        self._shell, self._programs, self._owners = host.for_scheduler, programs, owners

    async def poll(self, question: PollRequest) -> Snapshot:
        try:
            last = question.memo if isinstance(question.memo, WaitingJobs) else WaitingJobs()
            snapshot = await self._poll(question, last) or await self._poll(question, WaitingJobs())
        except SourceError:
            self._programs.forget()
            raise
        assert snapshot, "with no waiting job known, none is left out"
        return snapshot

    async def _poll(self, question: PollRequest, last: WaitingJobs) -> Snapshot | None:
        """None if the jobs that were left out are not as they were."""
        login = await fetch_login_info(self._shell)
        owners = None if "*" in self._owners else frozenset(self._owners or [login.user])
        theirs = " || ".join(f"Owner =?= {_string(owner)}" for owner in sorted(owners or ())) or "true"
        wanted = theirs + (f" || {_among(question.also)}" if owners and question.also else "")
        room = MAX_OUTPUT_BYTES

        async def ask(program: str, *options: str, constraint: str = "true") -> _Answer:
            nonlocal room
            limits = ["-allusers"] * (program == "condor_q") + ["-constraint", constraint] * (constraint != "true")
            output = await self._ask([program, *limits, *options], room)
            room -= len(output)
            return _Answer(program, output)

        totals = await ask("condor_q", "-totals", constraint=f"({theirs}) && {last.constraint()}")
        omission = SkippedJobs(last, _totals(totals), owners)
        omitted = omission.constraint()
        changed = f"({wanted}) && (({theirs}) && {omitted}) =!= true" if omitted else wanted
        unseen = ["-scanlimit", str(FIRST_HISTORY_SCAN)] if question.history_cursor is None else []
        unseen += [*_since(question.history_cursor), "-limit", str(MAX_HISTORY_ADS)]
        answers = [
            # In the order that jobs move: out of a factory, into the queue, into the history. So none slips between.
            await ask("condor_q", "-factory", constraint=wanted),
            await ask("condor_q", constraint=changed),
            # History is not in time order, so the only safe place to stop a scan is a record that was seen before.
            # The newest is asked for first: the scans then overlap, and leave no gap.
            await ask("condor_history", "-limit", "1"),
            await ask("condor_history", *unseen, constraint=wanted),
        ]
        if question.search:
            answers.append(
                await ask("condor_history", *_since(question.search_since), constraint=_among(question.search))
            )
        # A large queue takes seconds to read, and the logs and the socket must not wait for that.
        return await asyncio.to_thread(_snapshot, answers, omission, login.now, owners, await self._address())

    async def _ask(self, command: list[str], room: int) -> bytes:
        attributes = [] if "-totals" in command else ["-attributes", ads.ATTRIBUTES]
        program, script = command[0], join([*command, "-json", *attributes])
        timeout = _QUEUE_SECONDS if program == "condor_q" else _HISTORY_SECONDS
        try:
            result = await self._programs.run(self._shell, script, doing=program, timeout=timeout, limit=room)
        except TooMuchOutput:
            raise SourceError(
                f"A poll's answer is over {MAX_OUTPUT_BYTES >> 20} MiB. "
                "Name fewer `owners`, or follow logs alone with --poll-interval off."
            ) from None
        # condor_q prints nothing both for an empty queue and when the schedd is down.
        if result.code:
            raise SourceError(f"{program} failed: {first_line(result.errors) or f'exit {result.code}'}")
        return result.output

    async def _address(self) -> str | None:
        script = 'head -n 1 "$(condor_config_val SCHEDD_ADDRESS_FILE)"'
        result = await self._programs.run(self._shell, script, doing="condor_config_val")
        return schedd_identity(result.output.decode(errors="replace"))


def _snapshot(
    answers: list[_Answer], omission: SkippedJobs, now: float, owners: frozenset[str] | None, address: str | None
) -> Snapshot | None:
    factories, queue, newest, history, *searched = (_read(*answer) for answer in answers)
    if (accounted := omission.account_for(queue, history, int(now))) is None:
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
        ads=[seen for seen in observed if seen],
        factories=[factory for ad in factories if (factory := ads.factory(ad, int(now)))],
        unchanged=unchanged,
        memo=waiting,
        logs=logs,
        owners=owners,
        scheduler_address=address,
        history_cursor=(text(newest[0], "GlobalJobId") if newest else None) or "",
    )


def _read(program: str, output: bytes) -> list[ads.Ad]:
    try:
        return ads.read_ads(output)
    except ValueError as error:
        raise SourceError(f"The answer of {program} is cut short or unreadable: {error}.") from None


def _totals(answer: _Answer) -> ads.Ad:
    """With no count to go by, a poll reads the whole queue."""
    try:
        [summary] = ads.read_ads(answer.output)
    except ValueError:
        return {}
    return summary


def _string(value: str) -> str:
    """The tools read constraints in the old ClassAd syntax, where a backslash escapes nothing but a quote."""
    return '"' + value.replace('"', '\\"') + '"'


def _among(clusters: frozenset[ClusterId]) -> str:
    return f"member(ClusterId, {{{','.join(map(str, sorted(clusters)))}}})"


def _since(cursor: str | None) -> list[str]:
    """A record that has rotated away stops nothing, and rightly: all that is left is newer."""
    return ["-since", f"GlobalJobId =?= {_string(cursor)}"] if cursor else []
