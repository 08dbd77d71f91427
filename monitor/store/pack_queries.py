"""What views ask of the store about packs. None of it reads a record for each task."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.ids import split_id
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Role, Selector, Tries
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice.stderr_lines import TellingLine
from monitor.rules.jobs.public_records import to_job
from monitor.store import conditions, query_plans
from monitor.store.conditions import EACH, Where, json_list, sql_list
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


class AlikeTasks(NamedTuple):
    """Some tasks that have one problem, and the first of them."""

    first: Job
    tasks: int
    line: TellingLine | None


# What tasks with one problem share. The summary of these kinds can name a task's own program or blocker.
_PARTICULAR = ProblemKind.DEPENDENCY, ProblemKind.CANNOT_START, ProblemKind.MISSING_OUTPUT
_ALIKE = f"""g.status || g.problem
    || CASE WHEN g.problem IN ({", ".join(f"'{kind}'" for kind in _PARTICULAR)}) THEN '' ELSE hex(j.diagnosis) END"""
_PLACE_COLUMNS = """j.cluster, j.proc,
    (SELECT json_extract(CAST(record AS TEXT), '$.context.folder') FROM packs WHERE id = j.cluster),
    j.allocation, j.since"""


async def packs_in(db: Database, selector: Selector) -> list[str]:
    """Returns the packs of the selected tasks or allocations. The selector must have a role, and no ids."""
    where = conditions.on_categories(await with_rerun_packs(db, selector))
    query = f"SELECT DISTINCT pack FROM categories c WHERE {where}"
    return [pack for (pack,) in await db.rows(query, where.parameters, Purpose.CLIENT)]


async def with_rerun_packs(db: Database, selector: Selector) -> Selector:
    """Adds to a selector's `packs` those in which policies have rerun their tasks, if it follows such reruns."""
    if not (selector.packs and selector.tries is Tries.FOLLOWED):
        return selector
    tables, where = conditions.followed_reruns(Selector(packs=selector.packs, sources=selector.sources))
    query = f"SELECT DISTINCT j.source, j.cluster FROM {tables} WHERE {where}"
    found = await db.rows(query, where.parameters, Purpose.CLIENT)
    return replace(selector, packs=(*selector.packs, *(IdPattern.of(source, pack) for source, pack in found)))


async def allocation_counts(db: Database, packs: Iterable[str]) -> defaultdict[str, dict[str, int]]:
    """Returns how many allocations of each of these packs have each status."""
    query = f"""SELECT pack, status, sum(jobs) FROM categories
                WHERE role = '{Role.ALLOCATION}' AND pack IN {EACH} GROUP BY 1, 2"""
    counts: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for pack, status, jobs in await db.rows(query, [json_list(packs)], Purpose.CLIENT):
        counts[pack][status] = jobs
    return counts


async def missing_allocations(db: Database, pack: str, stored_before: float) -> set[int]:
    """Returns the numbers of a pack's allocations that have been missing since then, and that have unended tasks."""
    rest = f"""allocations a CROSS JOIN jobs j ON j.id = a.job_row CROSS JOIN categories c ON c.id = j.category
        WHERE a.pack = ? AND NOT a.is_settled AND c.status = '{JobStatus.MISSING}' AND j.stored_at < ? AND EXISTS (
            SELECT 1 FROM jobs t INDEXED BY tasks_by_allocation CROSS JOIN categories tc ON tc.id = t.category
            WHERE t.cluster = a.pack AND t.allocation = a.number AND tc.status NOT IN {sql_list(FINAL)})"""
    return {number for (number,) in await db.many_rows("a.number", rest, [pack, stored_before])}


async def tasks_given(db: Database, pack: str) -> dict[int, int]:
    """Returns how many tasks each allocation was given, by its number."""
    columns = f"number, length(rows) / {_BYTES_PER_ROW}"
    return dict(await db.many_rows(columns, "allocation_rows WHERE pack = ?", [pack], Purpose.CLIENT))


async def earliest_task(db: Database, whole_packs: Selector) -> Job | None:
    """Returns the selected task that has had its status the longest."""
    found = []
    for tables, where in await query_plans.plan(db, whole_packs):
        first = f"j.id = (SELECT j.id FROM {tables} WHERE {where} ORDER BY j.since, j.id LIMIT 1)"
        found += await read_tracked_jobs(db, "jobs j", first, where.parameters, Purpose.CLIENT)
    return to_job(min(found, key=lambda task: task.since)) if found else None


async def alike_tasks(db: Database, with_problems: Selector, most_lines: int) -> list[AlikeTasks]:
    """Groups the tasks of a selector from `Selector.whole_packs` by their problem and the commonest lines of stderr."""
    parts = *query_plans.by_category(with_problems), *query_plans.by_reruns(with_problems)
    return [group for part in parts for group in await _alike_tasks_of(db, *part, most_lines)]


async def _alike_tasks_of(db: Database, tables: str, where: Where, most_lines: int) -> list[AlikeTasks]:
    tasks = f"{tables} CROSS JOIN categories g ON g.id = j.category"
    # Before the totals, which can only grow meanwhile.
    by_line = await db.rows(
        f"""SELECT {_ALIKE}, min(j.id), count(*),
                   CASE WHEN min(s.line) = max(s.line) THEN s.line ELSE s.folded END, s.folded
            FROM {tasks} CROSS JOIN stderr_tails s ON s.job = j.id
            WHERE {where} AND g.problem = '{ProblemKind.EXIT_CODE}' AND s.line IS NOT NULL
            GROUP BY 1, s.folded ORDER BY 3 DESC LIMIT ?""",
        [*where.parameters, most_lines],
        Purpose.CLIENT,
    )
    totals = await db.rows(
        f"""SELECT {_ALIKE}, min(j.id), count(*), min(j.diagnosis) = max(j.diagnosis)
            FROM {tasks} WHERE {where} GROUP BY 1""",
        where.parameters,
        Purpose.CLIENT,
    )
    rows = [json_list(group[1] for group in (*by_line, *totals))]
    firsts = {
        job.row: to_job(job) for job in await read_tracked_jobs(db, "jobs j", f"j.id IN {EACH}", rows, Purpose.CLIENT)
    }
    groups, with_line = [], Counter[str]()
    for problem, row, count, text, folded in by_line:
        if row in firsts:
            groups.append(AlikeTasks(firsts[row], count, TellingLine(text, folded)))
            with_line[problem] += count
    for problem, row, count, has_one_summary in totals:
        if (first := firsts.get(row)) and first.problem and count > with_line[problem]:
            if not has_one_summary:
                first.problem = replace(first.problem, summary=first.problem.heading)
            groups.append(AlikeTasks(first, count - with_line[problem], None))
    return groups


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
