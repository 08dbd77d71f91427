"""Keeps the jobs that a policy may be about to retry, from their end or hold until the action has been carried out."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct, json

from monitor.model.policies import PolicyAction
from monitor.model.records import Problem, Request
from monitor.model.status import JobStatus
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.policies.decision import KILLED_EXIT_CODE, UNCERTAIN_PROBLEMS
from monitor.store.awaiting_policy import SETBACKS
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.records import read_tracked_jobs
from monitor.store.writes import Write

_JOBS_PER_QUERY = 2000
_PAIRS = "(SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]') FROM json_each(?))"


class Plan(Struct, kw_only=True, omit_defaults=True):
    """What is to be done to a job. It is stored first, and says what is to be, so that doing it twice does no harm."""

    policy_name: str
    action: PolicyAction
    request: Request
    problem: Problem | None
    decided_at: float
    # The row of the job's first try, how many retries there have been with this one, and when the first was decided.
    first_job: int
    retries: int
    began_at: float
    # The job's `since` and `starts`, which tell this hold from a later one.
    since: datetime
    starts: int
    # Whether the waiting jobs of its cluster have yet to be raised.
    raises_pending: bool = False
    # How often the scheduler has refused the release.
    refusals: int = 0


class Pending(NamedTuple):
    """A row of the table `pending_retries`, which describes its columns."""

    row: int
    seq: int
    policy: str | None
    plan: Plan | None


async def cursors(db: Database) -> dict[str, int]:
    """Returns the cursor of each source that has one."""
    return dict(await db.rows("SELECT source, seq FROM policy_cursors"))


def cursor_writes(sources: Collection[str], seq: int) -> list[Write]:
    """Returns the writes that give these sources a cursor at this `seq` if they have none, and take the others'."""
    return [
        (f"DELETE FROM policy_cursors WHERE source NOT IN {EACH}", [(json_list(sources),)]),
        ("INSERT OR IGNORE INTO policy_cursors VALUES (?, ?)", [(name, seq) for name in sources]),
    ]


def reconsidering_writes(usable: Collection[str], problems: Collection[str], seq: int) -> list[Write]:
    """Returns the writes that have the held jobs with these problems decided anew, and those that wait for a limit.

    They also drop the jobs of any source that is not among those that the daemon may act on.
    """
    held = f"""INSERT OR IGNORE INTO pending_retries (job, source, seq) SELECT j.id, j.source, ?
        FROM categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
        WHERE c.status = '{JobStatus.HELD}' AND c.problem IN {EACH}
        AND c.source IN (SELECT source FROM policy_cursors)"""
    return [
        (f"DELETE FROM pending_retries WHERE source NOT IN {EACH}", [(json_list(usable),)]),
        ("UPDATE pending_retries SET policy = NULL, due_at = 0 WHERE plan IS NULL AND due_at", [()]),
        (held, [(seq, json_list(problems))]),
    ]


async def take_setbacks(db: Database, problems: Collection[str], after: int, until: int) -> set[str] | None:
    """Makes pending the jobs that ended or were held in this range of events, and may have one of these problems.

    Returns their sources. It returns None, and commits nothing, if no job at all ended badly or was held.
    """
    setbacks = f"""events e CROSS JOIN event_templates t ON t.id = e.template
        CROSS JOIN policy_cursors pc ON pc.source = t.source CROSS JOIN jobs j ON j.id = e.job
        CROSS JOIN categories c ON c.id = j.category
        WHERE e.seq > ? AND e.seq <= ? AND e.seq > pc.seq AND t.status IN {SETBACKS}"""
    is_wanted = f"""c.problem IN {EACH} OR j.allocation IS NULL AND (c.problem IN {EACH}
        OR json_extract(CAST(t.record AS TEXT), '$.exit_code') = {KILLED_EXIT_CODE})"""
    kinds = [json_list(problems), json_list(UNCERTAIN_PROBLEMS)]
    found = await db.rows(f"SELECT t.source, max({is_wanted}) FROM {setbacks} GROUP BY 1", [*kinds, after, until])
    if not found:
        return None
    insert = f"""INSERT INTO pending_retries (job, source, seq) SELECT j.id, t.source, e.seq FROM {setbacks}
        AND ({is_wanted}) ON CONFLICT (job) DO UPDATE SET seq = max(seq, excluded.seq)"""
    await db.commit([(insert, [(after, until, *kinds)]), advance_write(until)])
    return {source for source, has_wanted in found if has_wanted}


def advance_write(seq: int) -> Write:
    """Returns the write that moves every cursor on to this `seq`."""
    return "UPDATE policy_cursors SET seq = max(seq, ?)", [(seq,)]


async def sources(db: Database) -> set[str]:
    """Returns the sources that have pending jobs."""
    return {source for (source,) in await db.rows("SELECT DISTINCT source FROM pending_retries")}


async def next_due(db: Database, source: str) -> float | None:
    """Returns when the next of a source's pending jobs is due, or None if it has none."""
    [(due_at,)] = await db.rows("SELECT min(due_at) FROM pending_retries WHERE source = ?", [source])
    return None if due_at is None else float(due_at)


async def due(db: Database, source: str, now: float, limit: int) -> list[Pending]:
    """Returns up to `limit` of a source's jobs that are due, starting with those that have a plan."""
    rows = await db.many_rows(
        "job, seq, policy, CAST(plan AS TEXT)",
        "(SELECT * FROM pending_retries WHERE source = ? AND due_at <= ? ORDER BY plan IS NULL, seq LIMIT ?)",
        [source, now, limit],
    )
    return [Pending(row, seq, policy, plan and db.decode(plan, Plan)) for row, seq, policy, plan in sorted(rows)]


async def count_by_policy(db: Database, *, only_planned: bool = False) -> dict[str, int]:
    """Counts the jobs that each policy is about to retry."""
    query = "SELECT policy, count(*) FROM pending_retries WHERE policy NOT NULL AND (plan NOT NULL OR ?) GROUP BY 1"
    return dict(await db.rows(query, [not only_planned]))


async def jobs(db: Database, rows: Iterable[int]) -> dict[int, TrackedJob]:
    """Returns the jobs in these rows. One that has been pruned is left out."""
    wanted, found = sorted(set(rows)), {}
    for start in range(0, len(wanted), _JOBS_PER_QUERY):
        page = [json_list(wanted[start : start + _JOBS_PER_QUERY])]
        for job in await read_tracked_jobs(db, "jobs j", f"j.id IN {EACH}", page, Purpose.BACKGROUND):
            found[job.row or 0] = job
    return found


def plan_write(planned: Iterable[Pending]) -> Write:
    """Returns the write that stores these plans. A job whose plan is None is decided anew."""
    rows = [(each.plan and each.policy, each.plan and json.encode(each.plan), each.row) for each in planned]
    return "UPDATE pending_retries SET policy = ?, plan = ?, due_at = 0 WHERE job = ?", rows


def delay_write(rows: Collection[int], policy: str, due_at: float) -> Write:
    """Returns the write that puts off the decision on these jobs, which this policy would retry but for its limit."""
    statement = f"UPDATE pending_retries SET policy = ?, due_at = ? WHERE job IN {EACH}"
    return statement, [(policy, due_at, json_list(rows))] if rows else []


def undelay_write(policy: str) -> Write:
    """Returns the write that has the jobs that wait for this policy's limit decided at once."""
    return "UPDATE pending_retries SET due_at = 0 WHERE policy = ?", [(policy,)]


def drop_writes(dropped: Collection[Pending]) -> list[Write]:
    """Returns the writes that end the wait for these jobs. One that has gone wrong again since is decided anew."""
    statement = f"DELETE FROM pending_retries WHERE (job, seq) IN {_PAIRS}"
    deletion = statement, [(json_list(each[:2] for each in dropped),)] if dropped else []
    return [deletion, plan_write(each._replace(plan=None) for each in dropped if each.policy)]
