"""What views ask of the store about packs. None of it reads a record for each task."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import Role, Selector
from monitor.model.status import FINAL
from monitor.rules.jobs.public_records import to_job
from monitor.store import conditions, query_plans
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs

_BYTES_PER_ROW = 4


class TaskPlace(NamedTuple):
    """The allocation whose files have a task's output."""

    pack: str
    row: int
    folder: str
    allocation: int
    # When the task entered its status.
    since: float


_PLACE_COLUMNS = """j.cluster, j.proc,
    (SELECT json_extract(CAST(record AS TEXT), '$.context.folder') FROM packs WHERE id = j.cluster),
    j.allocation, j.since"""


async def packs_in(db: Database, selector: Selector) -> list[str]:
    """Returns the packs of the selected tasks or allocations. The selector must have a role, and no ids."""
    where = conditions.on_categories(selector)
    query = f"SELECT DISTINCT pack FROM categories c WHERE {where}"
    return [pack for (pack,) in await db.rows(query, where.parameters, Purpose.CLIENT)]


async def allocation_counts(db: Database, packs: Iterable[str]) -> defaultdict[str, dict[str, int]]:
    """Returns how many allocations of each of these packs have each status."""
    query = f"""SELECT pack, status, sum(jobs) FROM categories
                WHERE role = '{Role.ALLOCATION}' AND pack IN {EACH} GROUP BY 1, 2"""
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for pack, status, jobs in await db.rows(query, [json_list(packs)], Purpose.CLIENT):
        counts[pack][status] = jobs
    return counts


async def tasks_given(db: Database, pack: str) -> dict[int, int]:
    """Returns how many tasks each allocation was given, by its number."""
    columns = f"number, length(rows) / {_BYTES_PER_ROW}"
    return dict(await db.many_rows(columns, "allocation_rows WHERE pack = ?", [pack], Purpose.CLIENT))


async def earliest_task(db: Database, whole_packs: Selector) -> Job | None:
    """Returns the selected task that has had its status the longest."""
    [(tables, where)] = query_plans.by_category(whole_packs)
    first = f"j.id = (SELECT j.id FROM {tables} WHERE {where} ORDER BY j.since, j.id LIMIT 1)"
    found = await read_tracked_jobs(db, "jobs j", first, where.parameters, Purpose.CLIENT)
    return to_job(found[0]) if found else None


async def allocation_of(db: Database, task: Job) -> Job | None:
    """Returns the allocation that a task is in, if the scheduler has it. Its id may since have been reused."""
    row = """j.id = (SELECT a.job_row FROM jobs t CROSS JOIN allocations a
                     ON a.pack = t.cluster AND a.number = t.allocation
                     WHERE t.cluster = ? AND t.proc = ? AND t.source = ?)"""
    found = await read_tracked_jobs(db, "jobs j", row, [*split_id(task.job), task.source], Purpose.CLIENT)
    return to_job(found[0]) if found else None


async def allocations_among(db: Database, keys: Iterable[str]) -> set[str]:
    """Returns those of these "source/job/submission" that are allocations."""
    key = "source || '/' || job || '/' || submission"
    rows = await db.many_rows(key, f"allocations WHERE {key} IN {EACH}", [json_list(keys)], Purpose.CLIENT)
    return {found for (found,) in rows}


async def task_places(db: Database, source: str, tasks: Iterable[tuple[object, int]]) -> list[TaskPlace]:
    """Returns the place of each of these tasks that is stored. A task is given as its pack and its row."""
    rows = await db.many_rows(
        _PLACE_COLUMNS,
        """json_each(?) w CROSS JOIN jobs j INDEXED BY jobs_by_id
           WHERE j.cluster = json_extract(w.value, '$[0]') AND j.proc = json_extract(w.value, '$[1]')
           AND j.source = ? AND j.allocation IS NOT NULL""",
        [json_list(tasks), source],
    )
    return [TaskPlace(*row) for row in rows if row[2]]


async def ended_task_places(db: Database, pack: str, rows: range) -> list[TaskPlace]:
    """Returns the places of those of these rows' tasks that have ended."""
    found = await db.many_rows(
        _PLACE_COLUMNS,
        f"""jobs j INDEXED BY jobs_by_id CROSS JOIN categories c ON c.id = j.category
            WHERE j.cluster = ? AND j.proc >= ? AND j.proc < ? AND j.allocation IS NOT NULL
            AND c.status IN {sql_list(FINAL)}""",
        [pack, rows.start, rows.stop],
    )
    return [TaskPlace(*row) for row in found if row[2]]
