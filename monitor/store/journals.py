"""Finds the sampled jobs whose journals may have more to read, and keeps how far each journal has been read."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec import DecodeError, json

from monitor.model.ids import ClusterId
from monitor.model.samples import Sample
from monitor.model.status import JobStatus
from monitor.rules.jobs.table import ON_A_SLOT, WAITING
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal import JournalState
from monitor.store import samples
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.records import job_of_row
from monitor.store.writes import BulkInsert, Write

_NOT_WAITING = sql_list(set(JobStatus) - WAITING - {JobStatus.UNMATERIALIZED})
# For `jobs j` and `categories c`.
MAY_HAVE_RUN = f"""(j.starts > 0 OR j.started_at IS NOT NULL
    OR c.status IN {sql_list({*ON_A_SLOT, JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.MISSING})})"""


class JournalUpdate(NamedTuple):
    """A sampled job with the state of its journal, and the samples that have been read but not yet stored."""

    job: TrackedJob
    state: JournalState
    new: list[Sample]


class JournalStore:
    """Reads and writes what the reader of one source's journals needs."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def sampled_clusters(self) -> set[ClusterId]:
        """Returns the clusters that a submit may have asked to sample."""
        rest = """submit_records WHERE source = ? AND instr(CAST(record AS TEXT), '"sample_seconds":')"""
        return {cluster for (cluster,) in await self._db.many_rows("cluster", rest, [self._source])}

    async def unclosed_rows(self, clusters: Collection[ClusterId]) -> list[int]:
        """Returns the rows of these clusters' jobs that have run since their journals were last closed."""
        rows = await self._db.many_rows(
            "j.id",
            f"""categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
                WHERE c.status IN {_NOT_WAITING} AND c.source = ? AND j.cluster IN {EACH} AND {MAY_HAVE_RUN}
                AND NOT EXISTS (SELECT 1 FROM journals WHERE job = j.id AND closed_since = j.since)""",
            [self._source, json_list(clusters)],
        )
        return [row for (row,) in rows]

    async def changed_rows(self, clusters: Collection[ClusterId], after: int, until: int) -> list[int]:
        """Returns the rows of these clusters' jobs that have run, and have a transition among these events."""
        rows = await self._db.many_rows(
            "j.id",
            f"""events e CROSS JOIN event_templates t ON t.id = e.template CROSS JOIN jobs j ON j.id = e.job
                CROSS JOIN categories c ON c.id = j.category
                WHERE e.seq > ? AND e.seq <= ? AND t.source = ? AND t.status IS NOT NULL
                AND +j.cluster IN {EACH} AND {MAY_HAVE_RUN}""",
            [after, until, self._source, json_list(clusters)],
        )
        return [row for (row,) in rows]

    async def load(self, rows: Iterable[int]) -> dict[int, JournalUpdate]:
        """Returns the jobs in these rows, each with the stored state of its journal."""
        found = await self._db.many_rows(
            f"{JOB_COLUMNS}, hex((SELECT record FROM journals WHERE job = j.id))",
            f"jobs j {JOB_JOINS} WHERE j.id IN {EACH}",
            [json_list(rows)],
        )
        jobs = ((job_of_row(self._db, row), row[-1]) for row in found)
        return {job.row or 0: JournalUpdate(job, self._decode(job, state), []) for job, state in jobs}

    async def writes(self, updates: Sequence[JournalUpdate], closed: Collection[int]) -> list[Write]:
        """Returns what to commit for new samples and their states. No more is expected for the rows in `closed`."""
        writes: list[Write] = []
        states = []
        for job, state, new in updates:
            assert job.row
            added, state.kept = await samples.additions(self._db, job.row, state.taken, state.kept, new)
            writes += added
            state.taken += len(new)
            states.append((job.row, job.since if job.row in closed else None, json.encode(state)))
        writes.append(BulkInsert.of_rows("INSERT OR REPLACE INTO journals VALUES {}", states))
        # A job may have been pruned meanwhile, and a later one could be given its row.
        pruned = "(SELECT value FROM json_each(?) WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.id = value))"
        rows = [(json_list(update.job.row for update in updates),)]
        writes += [(f"DELETE FROM {table} WHERE job IN {pruned}", rows) for table in ("samples", "journals")]
        return writes

    def _decode(self, job: TrackedJob, record_hex: str) -> JournalState:
        """Returns a stored state. With none, or a damaged one, the journal is read from its start."""
        try:
            return json.decode(bytes.fromhex(record_hex) or b"{}", type=JournalState)
        except (DecodeError, UnicodeDecodeError):
            self._db.note_damaged(f"journal of {job.source}/{job.id}")
            return JournalState()
