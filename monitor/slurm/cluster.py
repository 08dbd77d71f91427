"""Ask one Slurm cluster about its jobs, in a fixed number of commands."""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, tzinfo

import structlog
from msgspec import DecodeError, json

from monitor.hosts.host import Host, ask_login
from monitor.hosts.programs import Programs
from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.evidence import Observation, Parsed, ParseState
from monitor.model.ids import numbers
from monitor.model.polls import Question, Snapshot
from monitor.model.records import Job
from monitor.model.status import Cause, JobStatus
from monitor.model.text import printable
from monitor.slurm.accounting import FIRST_SECONDS, LAG_SECONDS, Accounting, Cursor
from monitor.slurm.observations import Runs, adds_nothing, are_of, is_still, observe, submitted_at
from monitor.slurm.records import Record
from monitor.slurm.tools import NoAccounting, Tools

# A job that has left the queue while accounting calls it alive is given this long. Some records never get their end.
RUNAWAY_SECONDS = 300
_NOT_FOUND = "Give a login node with --ssh, or load Slurm with `setup` in the config."


class Cluster:
    def __init__(self, host: Host, owners: Sequence[str] = (), setup: str | None = None) -> None:
        self._shell, self._owners = host.for_scheduler, owners
        self.programs = Programs("squeue", setup, _NOT_FOUND)
        self._tools = Tools(self.programs, self._shell)
        self._accounting = Accounting(self._tools)
        self._unknown_states: set[str] = set()
        self._absent_since: dict[str, int] = {}

    async def zone(self) -> tzinfo:
        return UTC

    def parse(self, data: bytes, state: ParseState, zone: tzinfo, modified: float) -> Parsed:
        """Slurm writes no job logs, so no file has anything to say."""
        state.offset += len(data)
        return Parsed([], [])

    async def poll(self, question: Question) -> Snapshot:
        login, known = await ask_login(self._shell), {job.job: job for job in question.active}
        now, owners = int(login.now), None if "*" in self._owners else frozenset(self._owners or [login.user])
        # A job is followed to its end even if its owner is no longer watched.
        users = ",".join(sorted(owners | {job.owner for job in known.values() if job.owner})) if owners else None
        # In the order that jobs move, so that none slips between.
        queue = await self._queue(users)
        cursor = _cursor(question.history_cursor, now)
        cursor.note_parts(queue.values(), now)
        absent = [job for job in known.values() if not is_still(job, queue.get(job.job))]
        snapshot, since = Snapshot(time=now, ads=[], owners=owners), cursor.since
        history: dict[str, list[Runs]] = {}
        try:
            history = await self._accounting.read(
                cursor, f"--user={users}" if users else "--allusers", queue, absent, now
            )
        except NoAccounting:
            cursor.since = now - LAG_SECONDS
        except HostLost:
            raise
        except SourceError as error:
            snapshot.lacking, cursor.failed_at = str(error), now
        snapshot.history_cursor = json.encode(cursor).decode()

        same = {job for job, record in queue.items() if job not in history and adds_nothing(record, known.get(job))}
        news = {job: record for job, record in queue.items() if job not in same}
        # A large queue takes a while, and the socket must not wait for that.
        ads = await asyncio.to_thread(list, self._observe(news, history, known, since, now))
        snapshot.ads = [ad for ad in ads if ad.job in known or not owners or (ad.labels or {}).get("owner") in owners]
        awaited = self._explain_absences(snapshot, absent, history, is_behind=now <= cursor.failed_at + LAG_SECONDS)
        unreadable = {job for job, record in news.items() if not (record.meaning and record.meaning.status)}
        snapshot.unchanged = same | awaited | unreadable
        return snapshot

    async def _queue(self, users: str | None) -> dict[str, Record]:
        try:
            return await self._tools.queue(*[f"--user={users}"] * bool(users))
        except HostLost:
            raise
        except SourceError as error:
            if "slurmctld" in str(error) and (also := await self._accounting.problem()):
                raise SourceError(f"{error}. {also}") from None
            raise

    def _observe(
        self, queue: Mapping[str, Record], history: Mapping[str, list[Runs]], known: Mapping[str, Job],
        since: int, now: int,
    ) -> Iterator[Observation]:  # fmt: skip
        """The queue has the last word on a job that it lists: accounting also shows ends that a requeue has undone."""
        for job in queue.keys() | history.keys():
            queued, candidates, ours = queue.get(job), history.get(job, []), known.get(job)
            found: list[tuple[Record, Runs, str]] = []
            if queued:
                found.append((queued, next((runs for runs in candidates if are_of(runs, queued)), []), "queue"))
            for runs in candidates:
                last = runs[-1]
                # One that was submitted during this poll may be in the queue by now.
                is_gone = last.submitted < now and not (queued and are_of(runs, queued))
                is_news = (last.ended or 0) >= since or (ours and _may_be(ours, runs))
                if is_gone and is_news and (last.is_over or not last.meaning):
                    found.append((last, runs, "history"))
            for record, runs, via in found:
                if seen := observe(record, runs, via, ours, now):
                    yield seen
                elif not record.meaning and record.state not in self._unknown_states:
                    self._unknown_states.add(record.state)
                    structlog.get_logger().warning("a job has an unknown state", state=printable(record.state), job=job)

    def _explain_absences(
        self, snapshot: Snapshot, absent: list[Job], history: Mapping[str, list[Runs]], is_behind: bool
    ) -> set[str]:
        """Returns those whose end accounting may yet tell. Any other with no ad is on its way to `missing`."""
        now = int(snapshot.time)
        self._absent_since = {job.job: self._absent_since.get(job.job, now) for job in absent}
        awaited = set()
        arrays = {(numbers(job)[0], runs[0].submitted) for job, each in history.items() for runs in each if "_" in job}
        for job in absent:
            runs = next((runs for runs in history.get(job.job, []) if _may_be(job, runs)), None)
            submitted = submitted_at(job)
            if runs and runs[-1].is_over:
                continue
            if is_behind or (runs and (not runs[-1].meaning or now < self._absent_since[job.job] + RUNAWAY_SECONDS)):
                awaited.add(job.job)
            elif not runs and not job.starts and (numbers(job.job)[0], submitted) in arrays:
                # Slurm takes a waiting task that is cancelled out of its array's record, and gives it none of its own.
                cancelled = Observation(job=job.job, time=now, via="history", cause=Cause.OBSERVED, submitted=submitted)
                cancelled.status, cancelled.reason = JobStatus.REMOVED, "cancelled"
                cancelled.global_id = f"{job.job}@{submitted}"
                snapshot.ads.append(cancelled)
        return awaited


def _cursor(text: str | None, now: int) -> Cursor:
    try:
        cursor = json.decode(text or "", type=Cursor)
    except DecodeError:
        return Cursor(since=now - FIRST_SECONDS)
    # The host's clock may have been set back.
    cursor.since, cursor.failed_at = min(cursor.since, now - LAG_SECONDS), min(cursor.failed_at, now)
    return cursor


def _may_be(job: Job, runs: Runs) -> bool:
    """Not if they were over before it was submitted, nor if they are of a job that was submitted after it."""
    submitted = submitted_at(job)
    return runs[-1].submitted >= submitted and (runs[0].submitted <= submitted or runs[0].restarts != 0)
