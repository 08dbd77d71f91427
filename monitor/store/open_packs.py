"""The queries by which control follows the packs that still have an allocation to see to."""

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.selector import Role, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.public_records import to_job
from monitor.store import conditions, packs
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.packs import Allocation
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs

_IS_UNSETTLED = "NOT a.is_settled"
_WITH_JOB = "allocations a LEFT JOIN jobs j ON j.id = a.job_row LEFT JOIN categories c ON c.id = j.category"
_TASKS = "jobs j INDEXED BY jobs_by_id CROSS JOIN categories c ON c.id = j.category WHERE j.cluster = ?"
_UNENDED_OF_ALLOCATION = f"""jobs j INDEXED BY tasks_by_allocation CROSS JOIN categories c ON c.id = j.category
    WHERE j.cluster = ? AND j.allocation = ? AND c.status NOT IN {sql_list(FINAL)}"""
# A few milliseconds' work.
_ALLOCATIONS_AT_ONCE = 1000
_ROWS_AT_ONCE = 10_000


class TaskState(NamedTuple):
    """Where a task stands."""

    row: int
    status: JobStatus
    allocation: int


async def sources(db: Database) -> list[str]:
    """Returns the sources that have an open pack."""
    return [name for (name,) in await db.rows(f"SELECT DISTINCT source FROM allocations a WHERE {_IS_UNSETTLED}")]


async def summaries(db: Database, source: str) -> dict[str, list[object]]:
    """Returns, for each of a source's open packs, something that changes whenever one of its allocations does."""
    rows = await db.rows(
        f"""SELECT a.pack, c.status, c.problem, count(*), sum(a.number), count(a.key) FROM {_WITH_JOB}
            WHERE a.source = ? AND {_IS_UNSETTLED} GROUP BY 1, 2, 3 ORDER BY length(a.pack), 1, 2, 3""",
        [source],
    )
    # An allocation that a factory will never make has no job to change.
    factories = await db.rows("SELECT count(*) FROM factories WHERE source = ? AND open", [source])
    found = defaultdict[str, list[object]](lambda: list(factories))
    for pack, *summary in rows:
        found[pack] += summary
    return dict(found)


async def unsettled(db: Database, pack: str) -> list[Allocation]:
    """Returns a pack's unsettled allocations, without their rows, in the order of their numbers."""
    rows = await db.many_rows("number", f"allocations a WHERE pack = ? AND {_IS_UNSETTLED}", [pack])
    numbers, found = sorted(number for (number,) in rows), []
    for start in range(0, len(numbers), _ALLOCATIONS_AT_ONCE):
        found += await packs.allocations(db, pack, numbers[start : start + _ALLOCATIONS_AT_ONCE])
    return found


async def with_problems(db: Database, pack: str, problems: Iterable[tuple[str, str]]) -> list[int]:
    """Returns the numbers of the allocations whose jobs have one of these pairs of a status and a kind of problem."""
    rest = f"{_WITH_JOB} WHERE a.pack = ? AND {_IS_UNSETTLED} AND c.status || ' ' || c.problem IN {EACH}"
    return [number for (number,) in await db.many_rows("a.number", rest, [pack, json_list(map(" ".join, problems))])]


async def jobs_of(db: Database, pack: str, numbers: Collection[int]) -> list[Job]:
    """Returns the jobs of those of these allocations that have one."""
    tables, wanted, found = "allocations a CROSS JOIN jobs j ON j.id = a.job_row", list(numbers), list[Job]()
    for start in range(0, len(wanted), _ALLOCATIONS_AT_ONCE):
        parameters = [pack, json_list(wanted[start : start + _ALLOCATIONS_AT_ONCE])]
        jobs = await read_tracked_jobs(db, tables, f"a.pack = ? AND a.number IN {EACH}", parameters, Purpose.BACKGROUND)
        found += map(to_job, jobs)
    return found


async def factories(db: Database, pack: str) -> dict[str, Factory]:
    """Returns the factories, open or not, that were to make a pack's unsettled allocations, by their submits' keys."""
    rows = await db.rows(
        f"""SELECT s.key, f.record FROM submit_records s CROSS JOIN factories f USING (source, cluster)
            WHERE s.key IN (SELECT key FROM allocations a WHERE pack = ? AND {_IS_UNSETTLED} AND job IS NULL)""",
        [pack],
    )
    return {key: db.decode(record, Factory) for key, record in rows}


async def submit_keys(db: Database, pack: str) -> list[str]:
    """Returns the keys of all the submits of a pack's allocations."""
    query = "SELECT DISTINCT key FROM allocations WHERE pack = ? AND key IS NOT NULL"
    return [key for (key,) in await db.rows(query, [pack])]


async def keys_in_doubt(db: Database, pack: str) -> list[str]:
    """Returns the keys of a pack's submits that are not known to have made their jobs, or whose jobs are not stored."""
    query = f"""SELECT DISTINCT key FROM allocations a WHERE pack = ? AND {_IS_UNSETTLED} AND key IS NOT NULL AND (
        key IN (SELECT key FROM submit_intents)
        OR job IS NULL AND NOT EXISTS (SELECT 1 FROM submit_records s WHERE s.key = a.key))"""
    return [key for (key,) in await db.rows(query, [pack])]


async def is_open(db: Database, pack: str) -> bool:
    """Returns whether a pack has an allocation that is not settled."""
    return bool(await db.rows(f"SELECT 1 FROM allocations a WHERE pack = ? AND {_IS_UNSETTLED} LIMIT 1", [pack]))


async def next_number(db: Database, pack: str) -> int:
    """Returns the number for a pack's next allocation."""
    [(number,)] = await db.rows("SELECT max(number) + 1 FROM allocations WHERE pack = ?", [pack])
    return int(number)


async def completed_count(db: Database, pack: str) -> int:
    """Returns how many of a pack's tasks have completed."""
    query = "SELECT total(jobs) FROM categories WHERE status = ? AND pack = ? AND role = 'task'"
    [(count,)] = await db.rows(query, [JobStatus.COMPLETED, pack])
    return int(count)


async def has_unended_task(db: Database, pack: str, number: int) -> bool:
    return bool(await db.rows(f"SELECT 1 FROM {_UNENDED_OF_ALLOCATION} LIMIT 1", [pack, number]))


async def starts_of_unended(db: Database, pack: str, number: int) -> dict[int, int]:
    """Returns how often each unended task of an allocation has started, for those that have."""
    return dict(await db.many_rows("j.proc, j.starts", f"{_UNENDED_OF_ALLOCATION} AND j.starts", [pack, number]))


async def task_states(db: Database, pack: str, rows: Collection[int], *, are_ended: bool) -> list[TaskState]:
    """Returns the states of those of these rows' tasks that have ended, or else of those that have not."""
    rest = f"{_TASKS} AND j.proc IN {EACH} AND (c.status IN {sql_list(FINAL)}) = ?"
    wanted, found = list(rows), list[TaskState]()
    for start in range(0, len(wanted), _ROWS_AT_ONCE):
        parameters = [pack, json_list(wanted[start : start + _ROWS_AT_ONCE]), are_ended]
        states = await db.many_rows("j.proc, c.status, j.allocation", rest, parameters)
        found += (TaskState(row, JobStatus(status), number) for row, status, number in states)
    return found


async def selected(db: Database, selector: Selector, as_of: int | None) -> dict[str, int]:
    """Returns the packs that have a job with the selector's labels and status, each with the row of its first task.

    `as_of` leaves out those that were stored later than that row.
    """
    where = conditions.on_categories(selector)
    query = f"""SELECT DISTINCT c.pack, j.id FROM categories c
        CROSS JOIN jobs j INDEXED BY jobs_by_id ON j.cluster = c.pack AND j.proc = 0
        WHERE c.jobs > 0 AND c.pack IS NOT NULL AND {where} ORDER BY j.id"""
    rows = await db.rows(query, where.parameters, Purpose.CLIENT)
    return {pack: row for pack, row in rows if as_of is None or row <= as_of}


async def selected_rows(db: Database, pack: str, selector: Selector, among: Sequence[int]) -> Sequence[int]:
    """Returns, in order, those of these rows of a pack whose tasks match the selector, apart from its ids."""
    where, found = conditions.on_jobs(replace(selector, ids=(), roles=(Role.TASK,))), array("i")
    rest = f"jobs j INDEXED BY jobs_by_id WHERE j.cluster = ? AND j.proc IN {EACH} AND {where}"
    for start in range(0, len(among), _ROWS_AT_ONCE):
        parameters = [pack, json_list(among[start : start + _ROWS_AT_ONCE]), *where.parameters]
        found.extend(sorted(row for (row,) in await db.many_rows("j.proc", rest, parameters, Purpose.CLIENT)))
    return found
