"""The queries by which control follows the packs that still have an allocation to see to."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from monitor.model.ids import ClusterId
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.public_records import to_job
from monitor.store import packs
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.packs import Allocation
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs

_IS_UNSETTLED = "NOT a.is_settled"
_WITH_JOB = "allocations a LEFT JOIN jobs j ON j.id = a.job_row LEFT JOIN categories c ON c.id = j.category"
_TASKS = "jobs j INDEXED BY jobs_by_id CROSS JOIN categories c ON c.id = j.category WHERE j.cluster = ?"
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
    found = defaultdict(lambda: list(factories))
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
    tables, wanted, found = "allocations a CROSS JOIN jobs j ON j.id = a.job_row", list(numbers), []
    for start in range(0, len(wanted), _ALLOCATIONS_AT_ONCE):
        parameters = [pack, json_list(wanted[start : start + _ALLOCATIONS_AT_ONCE])]
        jobs = await read_tracked_jobs(db, tables, f"a.pack = ? AND a.number IN {EACH}", parameters, Purpose.BACKGROUND)
        found += map(to_job, jobs)
    return found


async def factories(db: Database, source: str, clusters: Iterable[ClusterId]) -> list[Factory]:
    """Returns the factories, open or not, of those of these clusters that have one."""
    query = f"SELECT record FROM factories WHERE source = ? AND cluster IN {EACH}"
    return [db.decode(record, Factory) for (record,) in await db.rows(query, [source, json_list(clusters)])]


async def next_number(db: Database, pack: str) -> int:
    """Returns the number for a pack's next allocation."""
    [(number,)] = await db.rows("SELECT max(number) + 1 FROM allocations WHERE pack = ?", [pack])
    return int(number)


async def has_completed_task(db: Database, pack: str) -> bool:
    query = "SELECT 1 FROM categories WHERE status = ? AND pack = ? AND role = 'task' AND jobs > 0 LIMIT 1"
    return bool(await db.rows(query, [JobStatus.COMPLETED, pack]))


async def starts_of_unended(db: Database, pack: str, number: int) -> dict[int, int]:
    """Returns how often each unended task of an allocation has started, for those that have."""
    rest = f"""jobs j INDEXED BY tasks_by_allocation CROSS JOIN categories c ON c.id = j.category
        WHERE j.cluster = ? AND j.allocation = ? AND j.starts AND c.status NOT IN {sql_list(FINAL)}"""
    return dict(await db.many_rows("j.proc, j.starts", rest, [pack, number]))


async def task_states(db: Database, pack: str, rows: Collection[int], *, are_ended: bool) -> list[TaskState]:
    """Returns the states of those of these rows' tasks that have ended, or else of those that have not."""
    rest = f"{_TASKS} AND j.proc IN {EACH} AND (c.status IN {sql_list(FINAL)}) = ?"
    wanted, found = list(rows), []
    for start in range(0, len(wanted), _ROWS_AT_ONCE):
        parameters = [pack, json_list(wanted[start : start + _ROWS_AT_ONCE]), are_ended]
        states = await db.many_rows("j.proc, c.status, j.allocation", rest, parameters)
        found += map(TaskState._make, states)
    return found
