"""Keeps the jobs that a person has removed or held when their scheduler may have had nothing left to do.

A job can fail, or be held for a limit, just before the person acts. No policy must then retry it.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from monitor.model.status import JobStatus
from monitor.store.awaiting_policy import AWAITING_POLICY, SETBACKS
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose

# The rows of some `Jobs`, whose `parameters` are ?1 to ?3.
_ROWS = """(SELECT value FROM json_each(?1)
    UNION ALL SELECT t.id FROM json_each(?2) w CROSS JOIN jobs t INDEXED BY jobs_by_id ON t.cluster = w.value
    UNION ALL SELECT t.id FROM json_each(?3) p CROSS JOIN json_each(p.value, '$[1]') w
        CROSS JOIN jobs t INDEXED BY jobs_by_id ON t.cluster = json_extract(p.value, '$[0]') AND t.proc = w.value)"""


class Jobs(NamedTuple):
    """Some jobs by their rows, and the tasks of some packs by their places in the pack. None means all of a pack's."""

    rows: Collection[int]
    tasks: Mapping[str, Sequence[int] | None]

    def parameters(self) -> list[str]:
        """Returns them as the parameters of a query."""
        whole = [pack for pack, rows in self.tasks.items() if rows is None]
        parts = [(pack, list(rows)) for pack, rows in self.tasks.items() if rows is not None]
        return [json_list(self.rows), json_list(whole), json_list(parts)]


async def awaiting(db: Database, jobs: Jobs) -> set[tuple[str, str]]:
    """Returns the source and the id of those that a policy may retry, though it has made no plan for them yet."""
    rest = f"""{AWAITING_POLICY} a CROSS JOIN jobs j ON j.id = a.job CROSS JOIN categories c ON c.id = j.category
        WHERE c.status IN {SETBACKS} AND c.rerun_by IS NULL AND +j.id IN {_ROWS}
        AND j.id NOT IN (SELECT job FROM pending_retries WHERE plan NOT NULL)"""
    return {(source, id) for source, id in await db.many_rows("j.source, j.name", rest, jobs.parameters())}


async def add(db: Database, jobs: Jobs, *, only_this_hold: bool) -> None:
    """Calls off every further retry of the jobs, or only that of their present hold. A plan that is made stands."""
    since, status = ("j.since", f"= '{JobStatus.HELD}'") if only_this_hold else ("NULL", f"!= '{JobStatus.COMPLETED}'")
    insert = f"""INSERT OR REPLACE INTO called_off SELECT j.id, {since}
        FROM jobs j CROSS JOIN categories c ON c.id = j.category
        WHERE j.id IN {_ROWS} AND c.status {status} AND c.rerun_by IS NULL"""
    delete = """DELETE FROM pending_retries AS p WHERE plan IS NULL AND EXISTS (
        SELECT 1 FROM called_off o CROSS JOIN jobs j ON j.id = o.job
        WHERE o.job = p.job AND coalesce(o.held_since = j.since, 1))"""
    await db.commit_or_queue([(insert, [jobs.parameters()]), (delete, [()])])
    db.policy_news.announce()


async def count_planned(db: Database, jobs: Jobs) -> int:
    """Returns how many of the jobs a policy is retrying at this moment."""
    query = f"SELECT count(*) FROM pending_retries WHERE plan NOT NULL AND +job IN {_ROWS}"
    [(count,)] = await db.rows(query, jobs.parameters(), Purpose.CLIENT)
    return int(count)


async def reasons(db: Database, rows: Collection[int]) -> dict[int, str]:
    """Returns, by row, a clause for each of these jobs whose retry has been called off."""
    found = await db.many_rows(
        "o.job, o.held_since IS NULL",
        f"""called_off o CROSS JOIN jobs j ON j.id = o.job
            WHERE o.job IN {EACH} AND coalesce(o.held_since = j.since, 1)""",
        [json_list(rows)],
    )
    return {row: "a person removed it" if is_removed else "a person held it" for row, is_removed in found}


async def prune(db: Database) -> None:
    """Forgets the jobs that have been pruned."""
    gone = "called_off AS o WHERE NOT EXISTS (SELECT 1 FROM jobs WHERE id = o.job)"
    if await db.rows(f"SELECT 1 FROM {gone} LIMIT 1"):
        await db.commit([(f"DELETE FROM {gone}", [()])])
