"""Stores what each submit made, and finds that out later for one that got no clear answer."""

import asyncio
import contextlib
import time
from collections.abc import Collection, Mapping
from weakref import WeakValueDictionary

import structlog

from monitor.engine.control.source_control import SourceControl, refresh
from monitor.engine.control.submit_attempt import SubmitAttempt
from monitor.engine.ingest.source import Source
from monitor.model.control import FullDescription, JobDescription, SubmitPlan, SubmitResult
from monitor.model.errors import NoDaemon, SourceError, UsageError
from monitor.model.pacing import Pace
from monitor.schedulers.controller import OnlyQueueSearched
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.submit_records import LONGEST_SECONDS, SubmitIntent, SubmitRecord

_POLL_SECONDS = 30
# A table with so many jobs is answered before they are stored. Fewer take no time to speak of, and more would hold
# up the next requests for longer than their clients wait.
JOBS_STORED_AFTER_ANSWER = range(5001, 200_001)
_RECHECK_SECONDS = 0.2
# The longer a search has gone on, the rarer its tries.
_SEARCH_PACE = Pace(0.25, shortest=2, longest=3600)


def as_stored(description: FullDescription) -> JobDescription:
    """Returns all that was asked for, with the defaults filled in, as the record of a submit keeps it."""
    return JobDescription(**{name: getattr(description, name) for name in JobDescription.__struct_fields__})


class SubmitOutcomes:
    """Knows what came of each key. Whoever calls `of_key`, `submit` or `store` must hold that key's `lock`."""

    def __init__(self, db: Database, sources: Mapping[str, Source], tasks: asyncio.TaskGroup) -> None:
        self._db, self._sources, self._tasks = db, sources, tasks
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        # The keys that are being searched for in the background.
        self._searched: set[str] = set()
        # The tasks that store the jobs of submits which have been answered, each with its source.
        self._storing: dict[asyncio.Task[None], Source] = {}
        tasks.create_task(self._search_for_stored_intents())

    def lock(self, key: str) -> asyncio.Lock:
        """Returns the lock by which the requests with this key wait for each other."""
        return self._locks.setdefault(key, asyncio.Lock())

    async def of_key(self, key: str) -> SubmitRecord | None:
        """Returns what an earlier request with this key made, or None if it is known to have made nothing."""
        record, intent = await self._record_and_intent(key)
        if record or not intent:
            return record
        if not (source := self._sources.get(intent.source)):
            raise SourceError(
                f"Whether any job was submitted with the key {key} is not known: "
                f"it went to the source {intent.source}, which is not followed now."
            )
        result = await self._attempt(source, intent).resume()
        return await self.store(source, intent, result) if result else None

    async def submit(self, control: SourceControl, intent: SubmitIntent, plan: SubmitPlan) -> tuple[SubmitRecord, str]:
        """Runs a submit and stores its jobs. Returns its record, and the scheduler's warnings."""
        try:
            result, warnings = await SubmitAttempt(self._db, control, intent).run(plan)
            return await self.store(control.source, intent, result), warnings
        except (SourceError, NoDaemon):
            self._search_in_background(intent)
            raise

    async def store(self, source: Source, intent: SubmitIntent, result: SubmitResult) -> SubmitRecord:
        """Stores the record of a submit, and the jobs that it made. For a large table, see `wait_until_stored`."""
        context = intent.context
        structlog.get_logger().info("submitted", source=source.name, clusters=result.clusters[:10], key=context.key)
        record = SubmitRecord(
            source=source.name,
            context=context,
            clusters=result.clusters,
            files=list(dict.fromkeys(result.files + intent.files)),
            done_by=context.time + min(time.time() - intent.began_at, LONGEST_SECONDS) + 1,
            request=intent.request,
            command=intent.command,
            first_rows=result.first_rows,
            logs=result.logs,
            rerun=intent.rerun,
        )
        await submit_records.save(self._db, record)
        # A log would have to be read first, and the next requests must not wait for a host.
        if record.table_id and len(result.ads) in JOBS_STORED_AFTER_ANSWER and not result.logs:
            storing = self._tasks.create_task(self._adopt_later(source, intent, record, result))
            self._storing[storing] = source
            storing.add_done_callback(self._storing.pop)
        else:
            await self._adopt(source, record, result)
        return record

    async def wait_until_stored(self, names: Collection[str] = ()) -> None:
        """Returns when the jobs of the answered submits are stored, or the store can't be written.

        Given the names of some sources, it waits only for those and their children.
        """
        storing = {task for task, to in self._storing.items() if not names or to.name in names or to.parent in names}
        while storing and not self._db.error:
            _, storing = await asyncio.wait(storing, timeout=_RECHECK_SECONDS)

    def _search_in_background(self, intent: SubmitIntent) -> None:
        """Goes on searching for jobs that would lack their rows, samples, retries or links if no client asked again."""
        request, key = intent.request, intent.context.key
        is_needed = request and (request.table_id or request.sample_seconds or request.max_retries or intent.rerun)
        if is_needed and key not in self._searched:
            self._searched.add(key)
            self._tasks.create_task(self._keep_searching(intent.source, key))

    async def _adopt_later(
        self, source: Source, intent: SubmitIntent, record: SubmitRecord, result: SubmitResult
    ) -> None:
        try:
            async with self.lock(intent.context.key):
                await self._adopt(source, record, result)
        except NoDaemon:
            self._search_in_background(intent)

    async def _adopt(self, source: Source, record: SubmitRecord, result: SubmitResult) -> None:
        """Stores a submit's jobs. Its intent is deleted only after that, so that a restart can finish the work."""
        await source.tracker.expect_allocations()
        if record.rerun:
            new_tries = record.rerun.by_new_id(record.clusters).items()
            links = [(each.old_id, each.old_submission, id) for id, each in new_tries]
            await source.link_tries(links, record.rerun.policy, record.context.time)
        if record.table_id or record.rerun:
            source.tracker.expect_table(record.clusters)
        elif record.command:
            for ad in result.ads:
                ad.command, ad.is_command_as_submitted = record.command, True
        if record.request and record.request.sample_seconds:
            source.journals.follow(record.clusters)
        # The jobs exist, so nothing that goes wrong from here on may pass for a failure to submit.
        with contextlib.suppress(SourceError):
            await source.adopt(result.ads, result.factories, result.logs, record.context.user, record.context.time)
        await submit_records.delete_intent(self._db, record.context.key)
        if not (result.ads or result.factories):
            await refresh([source], _POLL_SECONDS)

    async def _record_and_intent(self, key: str) -> tuple[SubmitRecord | None, SubmitIntent | None]:
        """Returns what is stored of a key. If the daemon stopped while it stored the jobs, it first finishes that."""
        record = await submit_records.with_key(self._db, key)
        intent = await submit_records.intent_with_key(self._db, key)
        if record and intent and (source := self._sources.get(record.source)):
            result = SubmitResult(clusters=record.clusters, ads=[], logs=record.logs)
            with contextlib.suppress(SourceError):
                result = await self._attempt(source, intent).search_once() or result
            await self._adopt(source, record, result)
        return record, intent

    def _attempt(self, source: Source, intent: SubmitIntent) -> SubmitAttempt:
        return SubmitAttempt(self._db, SourceControl(source, source.host.for_control), intent)

    async def _search_for_stored_intents(self) -> None:
        for intent in await submit_records.intents(self._db):
            self._search_in_background(intent)

    async def _keep_searching(self, source_name: str, key: str) -> None:
        began = time.monotonic()
        while (source := self._sources.get(source_name)) and not source.config.read_only:
            with contextlib.suppress(SourceError, NoDaemon, UsageError):
                async with self.lock(key):
                    if await self._is_settled(source, key):
                        break
            if source.is_down:
                await asyncio.gather(source.next_poll(), asyncio.sleep(_SEARCH_PACE.shortest))
            else:
                await asyncio.sleep(_SEARCH_PACE.pause_after(time.monotonic() - began))
        self._searched.discard(key)

    async def _is_settled(self, source: Source, key: str) -> bool:
        """Searches once, and stores any jobs. Returns whether there is no use in searching again."""
        record, intent = await self._record_and_intent(key)
        if record or not intent:
            return True
        attempt = self._attempt(source, intent)
        is_late = attempt.is_too_late_for_jobs
        with contextlib.suppress(OnlyQueueSearched):
            if result := await attempt.search_once():
                await self.store(source, intent, result)
                return True
        return is_late
