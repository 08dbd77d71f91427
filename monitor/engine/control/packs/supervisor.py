"""Runs one task for each source that has open packs, which sees to each pack whenever its allocations change."""

import asyncio
import contextlib
import time
from collections.abc import Iterator, Mapping

import structlog

from monitor.engine.control.packs.open_pack import OpenPack
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.engine.ingest.source import Source
from monitor.model.backoff import Backoff
from monitor.model.errors import NoDaemon, SourceError, UsageError
from monitor.model.pacing import Pace
from monitor.store import intents, open_packs, packs
from monitor.store.database import Database
from monitor.store.packs import Pack

_PACE = Pace(2, shortest=0.2, longest=10)
_REPEAT_PACE = Pace(1, shortest=0.5, longest=5)
_RECHECK_SECONDS = 0.5
# A pack in which nothing seems to have changed is seen to this often.
_QUIET_SECONDS = 60
_LONGEST_BACKOFF_SECONDS = 300


class _Schedule:
    """When to see to one pack again."""

    def __init__(self) -> None:
        self.summary: list[object] | None = None
        self.due_at = self.retry_at = 0.0
        self.backoff = Backoff(2, _LONGEST_BACKOFF_SECONDS)
        self.unsettled_count = 0


class PackSupervisor:
    """Keeps the daemon's packs going. It follows a source by its name, and so through a reload."""

    def __init__(
        self, db: Database, sources: Mapping[str, Source], outcomes: SubmitOutcomes, tasks: asyncio.TaskGroup
    ) -> None:
        self._db, self._sources, self.outcomes, self._tasks = db, sources, outcomes, tasks
        # For each source that has a task: the packs that it is to see to at once.
        self._asked_for: dict[str, set[str]] = {}
        tasks.create_task(self._resume())

    def see_to(self, pack: Pack) -> None:
        """Has a pack seen to soon, and from then on for as long as it is open."""
        self._start(pack.source).add(pack.id)

    def open(self, control: SourceControl, pack: Pack) -> OpenPack:
        """Returns the means to change a pack, for a caller that has read it under the lock of its key."""
        return OpenPack(self._db, control, self.outcomes, pack)

    async def _resume(self) -> None:
        for name in await open_packs.sources(self._db):
            self._start(name)

    def _start(self, name: str) -> set[str]:
        if name not in self._asked_for:
            self._asked_for[name] = set()
            self._tasks.create_task(self._run(name))
        return self._asked_for[name]

    async def _run(self, name: str) -> None:
        schedules: dict[str, _Schedule] = {}
        was_up = False
        while True:
            began, seq = time.monotonic(), self._db.last_seq
            asked_for, self._asked_for[name] = self._asked_for[name], set()
            summaries = await open_packs.summaries(self._db, name)
            if not (summaries or self._asked_for[name]):
                del self._asked_for[name]
                return
            # A shell of its own, so that a slow submit here delays no user's command.
            source = self._sources.get(name)
            control = SourceControl(source, source.host.new_shell()) if source else None
            is_up = bool(source and source.is_up)
            if is_up != was_up:
                schedules.clear()
            schedules, was_up = {id: schedules.get(id) or _Schedule() for id in summaries}, is_up
            pause = _PACE.pause_after(time.monotonic() - began)
            for id, schedule in schedules.items():
                is_due = id in asked_for or schedule.summary != summaries[id] or time.monotonic() >= schedule.due_at
                if control and is_due:
                    schedule.summary, due_at, began = summaries[id], None, time.monotonic()
                    with contextlib.suppress(NoDaemon):
                        due_at = await self._see_to(control, id, schedule)
                    schedule.due_at = due_at or time.monotonic() + _REPEAT_PACE.pause_after(time.monotonic() - began)
            await asyncio.sleep(pause)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RECHECK_SECONDS):
                    await self._db.wait_for_events(seq)

    async def _see_to(self, control: SourceControl, id: str, schedule: _Schedule) -> float | None:
        """Makes one pass, unless the pack is in other hands. Returns when the next is due, if not in a moment."""
        if not (known := await packs.with_id(self._db, id)) or (lock := self.outcomes.lock(known.context.key)).locked():
            return None
        async with lock:
            if not (pack := await packs.with_id(self._db, id)):
                return None
            delay, is_done = await self._advance(self.open(control, pack), schedule)
            if delay != pack.delay:
                pack.delay = delay
                await self._db.commit([packs.pack_update(pack)])
                if delay:
                    structlog.get_logger().warning("a pack is delayed", pack=id, reason=delay)
        if not is_done:
            return None
        return schedule.retry_at if delay else time.monotonic() + _QUIET_SECONDS

    async def _advance(self, pack: OpenPack, schedule: _Schedule) -> tuple[str | None, bool]:
        """Makes one pass. Returns why it is held up, if it is, and False if it should be repeated in a moment."""
        source, id = pack.control.source, pack.pack.id
        if source.config.read_only:
            if pack.pack.is_accepted:
                await source.packs.make_tasks(pack.pack)
            schedule.retry_at = time.monotonic() + _QUIET_SECONDS
            return f"The source {source.name} is read-only, so no allocation is submitted or replaced.", True
        is_done, errors = True, list[Exception]()
        may_retry = time.monotonic() >= schedule.retry_at
        if may_retry:
            with _noting(errors):
                await pack.submits.find_out()
        if pack.pack.is_accepted:
            await source.packs.make_tasks(pack.pack)
            with _noting(errors):
                is_done &= await pack.settle_ended()
            with _noting(errors):
                is_done &= await pack.carry_out_removals()
            unsettled = await open_packs.unsettled(self._db, id)
            # An allocation that has left the queue may have made room under a cap.
            may_retry |= len(unsettled) < schedule.unsettled_count
            schedule.unsettled_count = len(unsettled)
            stored = await intents.of_actor(self._db, id)
            if not unsettled:
                await self._db.commit(intents.deletions(stored))
            elif may_retry and not any(each.target == id and not each.rows for each in stored):
                with _noting(errors):
                    await pack.submits.submit_due()
        if errors and may_retry:
            schedule.retry_at = time.monotonic() + schedule.backoff.delay()
        elif may_retry:
            schedule.backoff.reset()
        return str(errors[0]) if errors else None if may_retry else pack.pack.delay, is_done


@contextlib.contextmanager
def _noting(errors: list[Exception]) -> Iterator[None]:
    try:
        yield
    except (SourceError, UsageError) as error:
        errors.append(error)
