"""Ties allocations to their jobs, finds those whose journals may have more to read, and keeps how far each is read."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from msgspec import DecodeError, json

from monitor.rules.jobs.allocation_journal import AllocationJournal
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.journals import MAY_HAVE_RUN
from monitor.store.readers import Purpose
from monitor.store.records import job_of_row
from monitor.store.writes import Write

_WHERE_KEY = "WHERE pack = ? AND number = ?"


class AllocationKey(NamedTuple):
    """Names one allocation."""

    pack: str
    number: int


class UntiedAllocation(NamedTuple):
    """An allocation whose submit has a key, and whose job has not been seen yet."""

    key: AllocationKey
    submit_key: str
    # Its row in that submit.
    row: int


class OpenAllocation(NamedTuple):
    """An allocation that is not closed, with its job and the state of its journal."""

    key: AllocationKey
    job: TrackedJob
    journal: AllocationJournal


class AllocationStore:
    """Reads and writes what ingest knows of one source's allocations."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def open_packs(self) -> list[str]:
        """Returns the packs whose tasks have been asked for, and that have tasks to make, to follow or to tell."""
        rows = await self._db.rows(
            """SELECT id FROM packs WHERE source = ?1 AND made IS NOT NULL AND (
                   id IN (SELECT pack FROM allocations WHERE source = ?1 AND NOT is_closed)
                   OR id IN (SELECT cluster FROM factories WHERE source = ?1 AND open)
                   OR EXISTS (SELECT 1 FROM task_blockers WHERE pack = packs.id AND is_news))""",
            [self._source],
        )
        return [id for (id,) in rows]

    async def untied(self) -> list[UntiedAllocation]:
        """Returns the allocations that have been given a submit, and of which no job is known."""
        rows = await self._db.many_rows(
            "pack, number, key, row",
            """(SELECT pack, number, key, job, row_number() OVER (PARTITION BY key ORDER BY number) - 1 AS row
                FROM allocations WHERE key IN (SELECT key FROM allocations WHERE source = ? AND job IS NULL))
               WHERE job IS NULL""",
            [self._source],
            Purpose.INGEST,
        )
        return [UntiedAllocation(AllocationKey(pack, number), key, row) for pack, number, key, row in rows]

    async def to_follow(self, packs: Collection[str]) -> dict[AllocationKey, tuple[str, float]]:
        """Returns those of the `started` allocations whose journals may have more."""
        return await self.started(packs, "a.read_since IS NOT j.since OR a.read_status IS NOT c.status")

    async def started(self, packs: Collection[str], condition: str = "1") -> dict[AllocationKey, tuple[str, float]]:
        """Returns these packs' open allocations that may have run, each with its job's status and `since`."""
        rows = await self._db.many_rows(
            "a.pack, a.number, c.status, j.since",
            f"""allocations a INDEXED BY open_allocations CROSS JOIN jobs j ON j.id = a.job_row
                CROSS JOIN categories c ON c.id = j.category
                WHERE a.source = ? AND NOT a.is_closed AND +a.pack IN {EACH} AND {MAY_HAVE_RUN}
                AND ({condition})""",
            [self._source, json_list(packs)],
            Purpose.INGEST,
        )
        return {AllocationKey(pack, number): (status, since) for pack, number, status, since in rows}

    async def load(self, keys: Iterable[AllocationKey]) -> list[OpenAllocation]:
        """Returns those of these allocations that have a job and are not closed, in the order of their keys."""
        rows = await self._db.many_rows(
            f"{JOB_COLUMNS}, a.pack, a.number, hex(a.journal)",
            f"""json_each(?) w CROSS JOIN allocations a
                ON a.pack = json_extract(w.value, '$[0]') AND a.number = json_extract(w.value, '$[1]')
                CROSS JOIN jobs j ON j.id = a.job_row {JOB_JOINS} WHERE NOT a.is_closed""",
            [json_list(keys)],
            Purpose.INGEST,
        )
        found = [
            OpenAllocation(key := AllocationKey(*row[-3:-1]), job_of_row(self._db, row), self._decode(key, row[-1]))
            for row in rows
        ]
        return sorted(found, key=lambda each: each.key)

    def _decode(self, key: AllocationKey, record_hex: str) -> AllocationJournal:
        """Returns a stored state. With none, or a damaged one, the journal is read from its start."""
        try:
            return json.decode(bytes.fromhex(record_hex) or b"{}", type=AllocationJournal)
        except (DecodeError, UnicodeDecodeError):
            self._db.note_damaged(f"journal of allocation {key.number} of {key.pack}")
            return AllocationJournal()


def tie_write(jobs: Iterable[tuple[AllocationKey, TrackedJob]]) -> Write:
    """Returns the write that says which job each of these allocations is. The jobs must have their rows."""
    rows = [(job.id, job.submission, job.row, *key) for key, job in jobs]
    return f"UPDATE allocations SET job = ?, submission = ?, job_row = ? {_WHERE_KEY}", rows


def journal_write(allocations: Iterable[OpenAllocation]) -> Write:
    """Returns the write that stores the states of these allocations' journals."""
    rows = [(json.encode(each.journal), *each.key) for each in allocations]
    return f"UPDATE allocations SET journal = ? {_WHERE_KEY}", rows


def pause_write(allocations: Iterable[OpenAllocation]) -> Write:
    """Returns the write that says that no more is expected in these journals, until their jobs' status changes."""
    rows = [(each.job.status, each.job.since, *each.key) for each in allocations]
    return f"UPDATE allocations SET read_status = ?, read_since = ? {_WHERE_KEY}", rows


def close_write(stopped_for: Mapping[AllocationKey, str | None]) -> Write:
    """Returns the write that says that these allocations' journals have been read for the last time."""
    statement = f"UPDATE allocations SET is_closed = 1, journal = NULL, stopped_for = ? {_WHERE_KEY} AND NOT is_closed"
    return statement, [(why, *key) for key, why in stopped_for.items()]
