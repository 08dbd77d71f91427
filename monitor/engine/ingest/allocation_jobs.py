"""Recognises the jobs of a source that are allocations of a pack, before their first event is stored."""

import asyncio
import contextlib
import os
import time
from collections.abc import Iterable

from monitor.engine.ingest.table_jobs import is_from
from monitor.model.ids import ClusterId, split_id
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import packs, submit_records
from monitor.store.allocations import AllocationKey, AllocationStore
from monitor.store.database import Database
from monitor.store.submit_records import SubmitRecord

# The longest that a log's new jobs wait for the answer to a submit of allocations.
_ANSWER_SECONDS = 5


class AllocationJobs:
    """Marks jobs with their pack, and finds which allocation each is. Only those with no job yet stay in memory."""

    def __init__(self, db: Database, source_jobs: SourceJobs) -> None:
        self._db, self._source_jobs = db, source_jobs
        # By the cluster and the index that their jobs have.
        self._expected: dict[tuple[ClusterId, int], tuple[AllocationKey, SubmitRecord]] = {}
        # The folders of the submits whose answers are not stored yet, each with its pack.
        self._folders: dict[str, str] = {}
        # Those submits' keys, each with when we stop waiting for its answer, by our monotonic clock.
        self._deadlines: dict[str, float] = {}
        self._reloaded = asyncio.Event()

    async def reload(self) -> None:
        """Learns from the store which allocations have been submitted, or are about to be, and have no job yet."""
        untied = await AllocationStore(self._db, self._source_jobs.source).untied()
        records = {record.context.key: record for _, record in self._expected.values()}
        folders: dict[str, str] = {}
        deadlines = {}
        for key, pack_id in {each.submit_key: each.key.pack for each in untied}.items():
            if record := records.get(key) or await submit_records.with_key(self._db, key):
                records[key] = record
            elif pack := await packs.with_id(self._db, pack_id):
                folders |= dict.fromkeys(
                    [pack.context.folder, f"{os.path.dirname(pack.context.folder)}/{key}"], pack.id
                )
                deadlines[key] = self._deadlines.get(key, time.monotonic() + _ANSWER_SECONDS)
        self._expected = {
            _place(record, each.row): (each.key, record) for each in untied if (record := records.get(each.submit_key))
        }
        self._folders, self._deadlines = folders, deadlines
        self._reloaded.set()
        self._reloaded = asyncio.Event()

    async def wait_for_answers(self, logs: Iterable[str]) -> None:
        """Waits a while for the submits under way, unless these logs, which have new jobs, are all the packs' own.

        Any other log, such as the scheduler's log of all events, does not show whether a job is an allocation.
        """
        if self._deadlines and not all(map(self._pack_of_path, logs)):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(max(self._deadlines.values()) - time.monotonic()):
                    while any(deadline > time.monotonic() for deadline in self._deadlines.values()):
                        await self._reloaded.wait()

    def expected_clusters(self) -> set[ClusterId]:
        """Returns the clusters in which an allocation's job is expected."""
        return {cluster for cluster, _ in self._expected}

    def is_expected(self, id: str) -> bool:
        """Returns whether a job with this id may be an allocation that has no job yet."""
        return split_id(id) in self._expected

    def mark(self, jobs: Iterable[TrackedJob]) -> list[tuple[AllocationKey, TrackedJob]]:
        """Gives their pack to the allocations among these jobs. Returns those that are tied to their jobs by this."""
        if not (self._expected or self._folders):
            return []
        tied = []
        for job in jobs:
            if expected := self._expected.get(place := split_id(job.id)):
                key, record = expected
                submissions, factory = self._source_jobs.jobs.get(job.id, ()), self._source_jobs.factories.get(place[0])
                if is_from(job, record, submissions, factory):
                    job.pack = key.pack
                    tied.append((key, job))
                    del self._expected[place]
            elif self._folders and job.pack is None:
                job.pack = self._pack_of_path(job.log) or self._pack_of_path(job.stdout)
        return tied

    def _pack_of_path(self, path: str | None) -> str | None:
        return next((pack for folder, pack in self._folders.items() if path and path.startswith(f"{folder}/")), None)


def _place(record: SubmitRecord, row: int) -> tuple[ClusterId, int]:
    """Returns the cluster and the index of the job that a submit made for a row."""
    starts = zip(record.first_rows or [0], record.clusters, strict=False)
    first_row, cluster = max((each for each in starts if each[0] <= row), key=lambda each: each[0])
    return cluster, row - first_row
