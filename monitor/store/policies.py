"""Keeps which policies are in force, since when, and whether they are paused."""

import math
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from monitor.model.ids import ClusterId, split_id
from monitor.model.selector import Selector
from monitor.model.status import FINAL
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.policies.policy import Policy
from monitor.store import conditions
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.submit_records import CLOCK_SLACK_SECONDS, SubmitRecord
from monitor.store.writes import Write

# The clusters and the pack that the submit of the policy `p` made.
_CLUSTERS = "(SELECT cluster FROM submit_records WHERE key = p.key UNION ALL SELECT id FROM packs WHERE key = p.key)"
_LAST_ACTION = "(SELECT coalesce(max(id), 0) FROM policy_actions)"
# The key of a submit that made nothing may be tried again for this long.
_UNUSED_SECONDS = 3600


class StoredPolicy(NamedTuple):
    """A row of the table `policies`, which describes its columns."""

    id: str
    # For a submit's policy, the submit's id with its source. It is None until the submit is known to have made jobs.
    name: str | None
    picks: str
    description: str
    since: float
    since_seq: int
    resumed_after: int
    paused: str | None
    paused_at: float | None
    source: str | None
    max_retries: int | None


async def read(db: Database, ids: Collection[str] | None = None) -> list[StoredPolicy]:
    """Returns these policies, or all: first those of the config in its order, and then those of submits."""
    rows = await db.rows(
        f"""SELECT id, CASE WHEN key IS NULL THEN id ELSE source || '/' || (SELECT min(cluster) FROM {_CLUSTERS}) END,
                picks, description, since, since_seq, resumed_after, paused, paused_at, source, max_retries
            FROM policies p WHERE ? OR id IN {EACH} ORDER BY key IS NOT NULL, position, since""",
        [ids is None, json_list(ids or ())],
    )
    return [StoredPolicy(*row) for row in rows]


def config_writes(policies: Sequence[Policy], stored: Collection[StoredPolicy], seq: int) -> list[Write]:
    """Returns the writes that make these the config's policies. One that picks other jobs than before starts anew."""
    wanted = {each.name: each.picks for each in policies}
    gone = [(each.id,) for each in stored if not each.source and wanted.get(each.id) != each.picks]
    save = f"""INSERT INTO policies (id, position, picks, description, since, since_seq, resumed_after)
        VALUES (?, ?, ?, ?, ?, ?, {_LAST_ACTION})
        ON CONFLICT (id) DO UPDATE SET position = excluded.position, description = excluded.description"""
    rows = [(each.name, place, each.picks, each.describe(), time.time(), seq) for place, each in enumerate(policies)]
    return [("DELETE FROM policies WHERE id = ?", gone), (save, rows)]


def submit_write(source: str, key: str, policy: Policy, seq: int) -> Write:
    """Returns the write that gives a policy to the jobs that the submit with this key is about to make."""
    statement = """INSERT OR REPLACE INTO policies
        (id, picks, description, since, since_seq, resumed_after, source, key, max_retries)
        VALUES (?, '', ?, ?, ?, 0, ?, ?, ?)"""
    return statement, [(f"submit {key}", policy.describe(), time.time(), seq, source, key, policy.max_retries)]


async def forget_submit(db: Database, key: str) -> None:
    """Deletes any policy that a try with this key was given, for a try that asks for none."""
    if await db.rows("SELECT 1 FROM policies WHERE key = ?", [key]):
        await db.commit([("DELETE FROM policies WHERE key = ?", [(key,)])])


def pause_write(id: str, reason: str) -> Write:
    """Returns the write that pauses a policy."""
    return "UPDATE policies SET paused = ?, paused_at = ? WHERE id = ?", [(reason, time.time(), id)]


def resume_write(id: str) -> Write:
    """Returns the write that lets a paused policy go on, with its earlier failures forgotten."""
    return f"UPDATE policies SET paused = NULL, paused_at = NULL, resumed_after = {_LAST_ACTION} WHERE id = ?", [(id,)]


async def of_submits(db: Database, source: str, jobs: Collection[TrackedJob]) -> dict[int, str]:
    """Returns, by row, the id of the policy that each of these jobs was submitted with, if it was."""
    records = await db.rows(
        f"""SELECT p.id, s.cluster, s.record FROM policies p CROSS JOIN submit_records s ON s.key = p.key
            WHERE p.source = ? AND s.cluster IN {EACH}""",
        [source, clusters := json_list({split_id(job.id)[0] for job in jobs})],
    )
    made = [(id, cluster, db.decode(record, SubmitRecord)) for id, cluster, record in records]
    # An id can be reused, so only its latest submit counts, and only for the jobs that it can have made.
    latest = {cluster: (id, record) for id, cluster, record in sorted(made, key=lambda each: each[2].done_by)}
    factories = {cluster for (cluster,) in await db.many_rows("cluster", "factories WHERE source = ?", [source])}
    query = f"policies p CROSS JOIN packs k ON k.key = p.key WHERE k.id IN {EACH}"
    of_packs, found = dict(await db.many_rows("k.id, p.id", query, [clusters])), {}
    for job in jobs:
        cluster = split_id(job.id)[0]
        if cluster in of_packs:
            found[job.row or 0] = of_packs[cluster]
        elif cluster in latest:
            id, record = latest[cluster]
            until = math.inf if cluster in factories else record.done_by + CLOCK_SLACK_SECONDS
            if record.context.time - CLOCK_SLACK_SECONDS <= job.first_seen_at <= until:
                found[job.row or 0] = id
    return found


async def unanswered_submit_since(db: Database, source: str, after: float) -> float | None:
    """Returns when the oldest submit with a policy began, of those after this time whose jobs are not known yet."""
    [(since,)] = await db.rows(
        """SELECT min(p.since) FROM submit_intents i CROSS JOIN policies p ON p.key = i.key
           WHERE p.source = ? AND p.since > ?""",
        [source, after],
    )
    return None if since is None else float(since)


async def with_unended_jobs(db: Database) -> set[str]:
    """Returns the ids of the submits' policies whose own jobs have not all ended."""
    rows = await db.many_rows(
        "p.id",
        f"""policies p WHERE p.key IS NOT NULL AND EXISTS (
                SELECT 1 FROM categories c CROSS JOIN cluster_counts n ON n.category = c.id
                WHERE c.status NOT IN {sql_list(FINAL)} AND c.source = p.source
                AND n.jobs AND n.cluster IN {_CLUSTERS})""",
    )
    return {id for (id,) in rows}


async def selected_rows(db: Database, selector: Selector, rows: Collection[int]) -> set[int]:
    """Returns those of these rows whose jobs the selector means."""
    where = conditions.on_jobs(selector)
    found = await db.many_rows("j.id", f"jobs j WHERE j.id IN {EACH} AND {where}", [json_list(rows), *where.parameters])
    return {row for (row,) in found}


async def awaited_ids(db: Database, source: str) -> set[str]:
    """Returns the jobs and clusters that the `--after-ok` of any submit to this source has named."""
    rows = await db.many_rows(
        "value",
        """(SELECT record FROM submit_records WHERE source = ?1 UNION ALL SELECT record FROM packs WHERE source = ?1) r,
           json_each(CAST(r.record AS TEXT), '$.request.after_ok')""",
        [source],
    )
    return {id for (id,) in rows}


async def awaited_tasks(db: Database, tasks: Collection[tuple[ClusterId, int]]) -> set[tuple[ClusterId, int]]:
    """Returns those of these tasks, each given as its pack and row, that are another task's blockers."""
    rows = await db.many_rows(
        "pack, row",
        """(SELECT json_extract(value, '$[0]') AS pack, json_extract(value, '$[1]') AS row FROM json_each(?)) t
           WHERE EXISTS (SELECT 1 FROM task_blockers b WHERE b.pack = t.pack AND b.blocker = t.row)""",
        [json_list(tasks)],
    )
    return {(pack, row) for pack, row in rows}


async def prune(db: Database) -> bool:
    """Deletes the policies of the submits of which there is no record any more. Returns whether there were any."""
    unused = f"""policies AS p WHERE key IS NOT NULL AND since < ? AND NOT EXISTS {_CLUSTERS}
        AND key NOT IN (SELECT key FROM submit_intents)
        AND NOT EXISTS (SELECT 1 FROM policy_actions WHERE policy = p.id)"""
    before = [time.time() - _UNUSED_SECONDS]
    if found := bool(await db.rows(f"SELECT 1 FROM {unused} LIMIT 1", before)):
        await db.commit([(f"DELETE FROM {unused}", [before])])
    return found
