"""Loads a pack's tasks, and keeps which blockers each still waits for."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from monitor.model.ids import split_id
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.tracked import TrackedJob, Transition
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.packs import Pack
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs
from monitor.store.writes import BulkInsert, Write

_ROWS_PER_QUERY = 1000
_IS_UNMET = f"outcome IS NOT '{JobStatus.COMPLETED}'"
_SET_OUTCOME = f"""UPDATE task_blockers INDEXED BY task_blockers_by_blocker SET outcome = ?, is_news = 1
    WHERE pack = ? AND blocker IN {EACH} AND outcome IS NULL"""
# All that wait for these tasks will be removed, and so will all that wait for those. To mark them at once saves a long
# chain a commit for each of its links.
_SET_LATER_OUTCOMES = f"""UPDATE task_blockers INDEXED BY task_blockers_by_blocker
    SET outcome = '{JobStatus.REMOVED}', is_news = 1
    WHERE pack = ?1 AND outcome IS NULL AND blocker IN (
        WITH RECURSIVE waiting (row) AS (
            SELECT row FROM task_blockers INDEXED BY task_blockers_by_blocker
                WHERE pack = ?1 AND blocker IN (SELECT value FROM json_each(?2)) AND is_news
            UNION SELECT b.row FROM waiting w CROSS JOIN task_blockers b INDEXED BY task_blockers_by_blocker
                WHERE b.pack = ?1 AND b.blocker = w.row AND b.outcome IS NULL)
        SELECT row FROM waiting)"""


class EndedBlocker(NamedTuple):
    """The end of a blocker, which the task that waits for it has yet to be told of."""

    row: int
    blocker: int
    outcome: JobStatus
    # The blocker's `since`, which for one that succeeded is its end.
    since: float
    # Whether all of the task's blockers have succeeded.
    is_free: bool


class TaskStore:
    """Reads and writes what is stored of one pack's tasks, besides the jobs that they are."""

    def __init__(self, db: Database, pack: Pack) -> None:
        self._db, self._pack = db, pack

    async def load(self, rows: Collection[int]) -> dict[int, TrackedJob]:
        """Returns the tasks of these rows, by row."""
        wanted, found = sorted(row for row in rows if 0 <= row < self._pack.task_count), []
        for start in range(0, len(wanted), _ROWS_PER_QUERY):
            found += await read_tracked_jobs(
                self._db,
                "jobs j INDEXED BY jobs_by_id",
                f"j.cluster = ? AND j.proc IN {EACH} AND j.allocation IS NOT NULL",
                [self._pack.id, json_list(wanted[start : start + _ROWS_PER_QUERY])],
                Purpose.INGEST,
            )
        return {split_id(task.id)[1]: task for task in found}

    async def unended_rows(self, numbers: Collection[int]) -> dict[int, list[int]]:
        """Returns, for each of these allocations, the rows of its tasks that have not ended, in ascending order."""
        found = await self._db.many_rows(
            "number, json(rows)",
            f"""(SELECT j.allocation AS number, json_group_array(j.proc) AS rows
                 FROM jobs j INDEXED BY tasks_by_allocation CROSS JOIN categories c ON c.id = j.category
                 WHERE j.cluster = ? AND j.allocation IN {EACH} AND j.allocation IS NOT NULL
                 AND c.status NOT IN {sql_list(FINAL)} GROUP BY j.allocation)""",
            [self._pack.id, json_list(numbers)],
        )
        return {number: [] for number in numbers} | {number: sorted(rows) for number, rows in found}

    async def ended_blockers(self, limit: int) -> list[EndedBlocker]:
        """Returns some of the ends that tasks have yet to be told of."""
        found = await self._db.many_rows(
            f"""row, blocker, outcome,
                (SELECT since FROM jobs INDEXED BY jobs_by_id WHERE cluster = ?1 AND proc = blocker),
                NOT EXISTS (SELECT 1 FROM task_blockers WHERE pack = ?1 AND row = news.row AND {_IS_UNMET})""",
            "(SELECT * FROM task_blockers INDEXED BY ended_task_blockers WHERE pack = ?1 AND is_news LIMIT ?2) news",
            [self._pack.id, limit],
            Purpose.INGEST,
        )
        return [
            EndedBlocker(row, blocker, JobStatus(outcome), since or 0, bool(free))
            for row, blocker, outcome, since, free in found
        ]

    async def made_count(self) -> int | None:
        """Returns how many of the tasks are stored, or None if they have not been asked for."""
        rows = await self._db.rows("SELECT made FROM packs WHERE id = ?", [self._pack.id], Purpose.INGEST)
        return rows[0][0] if rows else None

    def made_writes(self, count: int, blockers: Collection[tuple[int, int]]) -> list[Write]:
        """Returns what to commit with new tasks: how many are stored now, and pairs of a row and its blocker."""
        rows = [(self._pack.id, *each) for each in blockers]
        return [
            ("UPDATE packs SET made = ? WHERE id = ?", [(count, self._pack.id)]),
            BulkInsert.of_rows("INSERT INTO task_blockers (pack, row, blocker) VALUES {}", rows),
        ]

    def end_writes(self, transitions: Iterable[Transition]) -> list[Write]:
        """Returns what to commit with these transitions, so that the tasks that wait for the ended ones are told."""
        if not self._pack.request.depends_column:
            return []
        ended = defaultdict(list)
        for each in transitions:
            if each.to in FINAL and each.job.pack == self._pack.id:
                ended[each.to].append(split_id(each.job.id)[1])
        outcomes = [(status, self._pack.id, json_list(rows)) for status, rows in ended.items()]
        unsuccessful = [each[1:] for each in outcomes if each[0] is not JobStatus.COMPLETED]
        return [(_SET_OUTCOME, outcomes), (_SET_LATER_OUTCOMES, unsuccessful)]

    def told_writes(self, ends: Collection[EndedBlocker]) -> list[Write]:
        """Returns what to commit once the tasks have been told of these ends."""
        keys = [(self._pack.id, json_list(each[:2] for each in ends))]
        condition = """pack = ? AND (row, blocker) IN (
            SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))"""
        return [
            (f"DELETE FROM task_blockers WHERE {condition} AND NOT {_IS_UNMET}", keys),
            (f"UPDATE task_blockers SET is_news = 0 WHERE {condition}", keys),
        ]

    def move_write(self, rows_by_number: Iterable[tuple[int, Iterable[int]]]) -> Write:
        """Returns the write that puts these rows' unended tasks in the allocations with these numbers."""
        statement = f"""UPDATE jobs INDEXED BY jobs_by_id SET allocation = ? WHERE cluster = ? AND proc IN {EACH}
            AND (SELECT status FROM categories WHERE id = category) NOT IN {sql_list(FINAL)}"""
        return statement, [(number, self._pack.id, json_list(rows)) for number, rows in rows_by_number]
