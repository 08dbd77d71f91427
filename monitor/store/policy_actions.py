"""Keeps what the policies have done, and finds out from the jobs' statuses what came of it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec import json

from monitor.model.ids import ClusterId, split_id
from monitor.model.policies import PolicyAction
from monitor.model.problems import ProblemKind
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.store.awaiting_policy import AWAITING_POLICY, SETBACKS
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.writes import BulkInsert, Write

# The row of the job that carries on after the action `a`. Rows rise as jobs are first seen, and ids can be reused.
_NEXT_ROW = """(SELECT min(n.id) FROM jobs n INDEXED BY jobs_by_id
    WHERE n.cluster = a.cluster AND n.proc = a.proc AND n.source = a.source AND n.id >= a.job)"""
# The retries of the policy ?1 after its action ?2, each with its `outcome`. It is 'retried' if another followed.
_OUTCOMES = f"""(SELECT a.retries, a.began_at, a.request, CASE
        WHEN NOT a.is_done THEN 'undone'
        WHEN EXISTS (SELECT 1 FROM policy_actions l WHERE l.job = j.id AND l.id > a.id AND l.is_done
                     AND l.action != 'raise') THEN 'retried'
        WHEN c.status = '{JobStatus.COMPLETED}' THEN 'succeeded'
        WHEN c.problem = '{ProblemKind.BY_USER}' OR c.status = '{JobStatus.MISSING}' THEN 'unknown'
        WHEN c.status IN {SETBACKS} AND j.id NOT IN {AWAITING_POLICY} THEN 'failed'
        ELSE 'unfinished' END AS outcome
    FROM policy_actions a INDEXED BY policy_actions_by_policy
    LEFT JOIN jobs j ON j.id = {_NEXT_ROW} LEFT JOIN categories c ON c.id = j.category
    WHERE a.policy = ?1 AND a.id > ?2 AND a.action != 'raise')"""


class PastAction(NamedTuple):
    """A row of the table `policy_actions`, which describes its columns."""

    policy: str
    at: float
    action: PolicyAction
    is_done: bool
    job: int
    first_job: int
    source: str
    # The id of the job that carries on.
    next_id: str
    retries: int
    began_at: float
    request: Request


class History(NamedTuple):
    """What policies have done to a job and its earlier tries."""

    first_job: int
    retries: int = 0
    began_at: float | None = None
    last_request: Request = Request()


class Totals(NamedTuple):
    """What one policy has done."""

    # How many actions of each kind were done, and under "failed" how many were not.
    actions: dict[str, int]
    succeeded: int
    gave_up: int
    last_at: float | None


def write(actions: Iterable[PastAction]) -> Write:
    """Returns the write that stores these actions."""
    rows = [
        (None, *each[:7], *split_id(each.next_id), each.retries, each.began_at, _encode(each.request))
        for each in actions
    ]
    return BulkInsert.of_rows("INSERT INTO policy_actions VALUES {}", rows)


async def histories(db: Database, rows: Collection[int]) -> dict[int, History]:
    """Returns the history of each of these jobs."""
    found = await db.many_rows(
        "a.id, j.id, a.first_job, a.retries, a.began_at, CASE WHEN a.is_done THEN a.request END",
        f"""jobs j CROSS JOIN policy_actions a ON a.cluster = j.cluster AND a.proc = j.proc AND a.source = j.source
            WHERE j.id IN {EACH} AND a.action != 'raise' AND j.id = {_NEXT_ROW}""",
        [json_list(rows)],
    )
    return {row: History(row) for row in rows} | {
        row: History(first_job, retries, began_at, db.decode(request, Request) if request else Request())
        for _, row, first_job, retries, began_at, request in sorted(found)
    }


async def last_id(db: Database) -> int:
    """Returns a number that changes with each action that is stored."""
    [(id,)] = await db.rows("SELECT coalesce(max(id), 0) FROM policy_actions")
    return int(id)


async def latest_rows(db: Database, source: str, ids: Iterable[tuple[ClusterId, int]]) -> list[int]:
    """Returns the row of the latest job with each of these clusters and indexes, if it is stored."""
    rows = await db.many_rows(
        """(SELECT max(id) FROM jobs INDEXED BY jobs_by_id
            WHERE cluster = json_extract(value, '$[0]') AND proc = json_extract(value, '$[1]') AND jobs.source = ?)""",
        "json_each(?)",
        [source, json_list(ids)],
    )
    return [row for (row,) in rows if row]


async def retries_since(db: Database, policy: str, since: float) -> tuple[int, float | None]:
    """Returns how many retries a policy has made or tried since this time, and when the first of them was."""
    query = "SELECT count(*), min(at) FROM policy_actions WHERE policy = ? AND at > ? AND action != 'raise'"
    [(count, first_at)] = await db.rows(query, [policy, since])
    return count, first_at


async def since_last_success(db: Database, policy: str, after: int) -> tuple[int, int]:
    """Counts the failed and the unfinished among a policy's retries after this action.

    Only the jobs count that it first retried later than any that has succeeded, as hopeless ones outlast their fellows.
    A retry that raised a figure has not failed while the job may yet get more. If it then fails, all its retries have.
    """
    [(failed, unfinished)] = await db.rows(
        f"""WITH retries AS {_OUTCOMES}
            SELECT total(CASE WHEN outcome = 'failed' AND request NOT NULL THEN retries
                              ELSE outcome IN ('failed', 'undone') OR outcome = 'retried' AND request IS NULL END),
                   total(outcome = 'unfinished')
            FROM retries
            WHERE began_at > (SELECT coalesce(max(began_at), 0) FROM retries WHERE outcome = 'succeeded')""",
        [policy, after],
    )
    return int(failed), int(unfinished)


async def policies_that_acted(db: Database) -> set[str]:
    """Returns the ids of the policies that have any action stored."""
    rows = await db.many_rows("id", "policies p WHERE EXISTS (SELECT 1 FROM policy_actions WHERE policy = p.id)")
    return {id for (id,) in rows}


async def totals(db: Database, policy: str) -> Totals:
    """Returns what a policy has done to the jobs that are still stored."""
    actions = await db.rows(
        """SELECT CASE WHEN is_done THEN action ELSE 'failed' END, count(*), max(at) FROM policy_actions
           WHERE policy = ? GROUP BY 1""",
        [policy],
    )
    query = f"SELECT outcome, count(*) FROM {_OUTCOMES} GROUP BY 1"
    outcomes = dict(await db.rows(query, [policy, 0])) if actions else {}
    counts, last_at = {name: count for name, count, _ in actions}, max((at for _, _, at in actions), default=None)
    return Totals(counts, outcomes.get("succeeded", 0), outcomes.get("failed", 0), last_at)


async def prune(db: Database, before: float) -> None:
    """Deletes the actions from before this time whose jobs have been pruned."""
    old = (
        f"policy_actions AS a WHERE at < ? AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = a.job) AND {_NEXT_ROW} IS NULL"
    )
    if await db.rows(f"SELECT 1 FROM {old} LIMIT 1", [before]):
        await db.commit([(f"DELETE FROM {old}", [(before,)])])


def _encode(request: Request) -> str | None:
    return None if request == Request() else json.encode(request).decode()
