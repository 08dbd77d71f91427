"""Ask one Slurm cluster about its jobs, in a fixed number of commands."""

import asyncio
from collections.abc import Sequence

from msgspec import json

from monitor.hosts.host import Host, fetch_login_info
from monitor.hosts.programs import SchedulerPrograms
from monitor.hosts.shell import HostLost
from monitor.model.errors import SourceError
from monitor.model.polls import PollRequest, Snapshot
from monitor.schedulers.slurm.accounting import LAG_SECONDS, Accounting, Cursor
from monitor.schedulers.slurm.answers import Answer, AnswerMerger
from monitor.schedulers.slurm.observations import is_still
from monitor.schedulers.slurm.records import SlurmRecord
from monitor.schedulers.slurm.tools import ControllerDown, NoAccounting, SlurmTools


class SlurmPoller:
    def __init__(self, host: Host, programs: SchedulerPrograms, owners: Sequence[str] = ()) -> None:
        self._shell, self._owners = host.for_scheduler, owners
        self._tools = SlurmTools(programs, self._shell)
        self._accounting, self._reader = Accounting(self._tools), AnswerMerger()

    async def poll(self, question: PollRequest) -> Snapshot:
        login, known = await fetch_login_info(self._shell), {job.job: job for job in question.active}
        now, owners = int(login.now), None if "*" in self._owners else frozenset(self._owners or [login.user])
        # A job is followed to its end even if its owner is no longer watched.
        users = ",".join(sorted(owners | {job.owner for job in known.values() if job.owner})) if owners else None
        # In the order that jobs move, so that none slips between.
        queue = await self._queue(users)
        cursor = Cursor.read(question.history_cursor, now)
        cursor.note_parts(queue.values(), now)
        absent = [job for job in known.values() if not is_still(job, queue.get(job.job))]
        answer = Answer(now=now, known=known, queue=queue, absent=absent, since=cursor.since, follows=cursor.polled_at)
        snapshot = Snapshot(time=now, ads=[], owners=owners)
        try:
            whose = f"--user={users}" if users else "--allusers"
            answer.history = await self._accounting.read(cursor, whose, queue, absent, now)
        except NoAccounting:
            cursor.since = now - LAG_SECONDS
        except HostLost:
            raise
        except SourceError as error:
            snapshot.lacking, cursor.failed_at = str(error), now
        answer.is_behind, cursor.polled_at = now <= cursor.failed_at + LAG_SECONDS, now
        snapshot.history_cursor = json.encode(cursor).decode()

        # A large queue takes a while, and the socket must not wait for that.
        ads, snapshot.unchanged = await asyncio.to_thread(self._reader.read, answer)
        snapshot.ads = [ad for ad in ads if ad.job in known or not owners or (ad.labels or {}).get("owner") in owners]
        return snapshot

    async def _queue(self, users: str | None) -> dict[str, SlurmRecord]:
        try:
            return await self._tools.queue(*[f"--user={users}"] * bool(users))
        except ControllerDown as error:
            if also := await self._accounting.problem():
                raise SourceError(f"{error}. {also}") from None
            raise
