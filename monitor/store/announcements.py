"""What one source's finished groups and alerts are worked out from, and which of them have been announced."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import json

from monitor.model.ids import ClusterId, cluster_order, split_id
from monitor.model.problems import ProblemKind
from monitor.model.records import Event
from monitor.model.selector import Role
from monitor.model.status import FINAL, JobStatus, RerunBy
from monitor.rules.jobs.table import ACTIVE
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.verdicts.alerts import (
    DEPENDENCY_NEVER_SATISFIED,
    HELD_TOO_LONG,
    IDLE_TOO_LONG,
    RESTART_LOOP,
    Alert,
    AlertThresholds,
)
from monitor.rules.verdicts.groups import BATCH, CLUSTER, DAG, BusyCluster, EndedCluster, GroupKey, GroupTotals
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.event_rows import EventRows
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS
from monitor.store.readers import Purpose
from monitor.store.records import job_of_row, read_tracked_jobs
from monitor.store.undecided import UNDECIDED
from monitor.store.writes import BulkInsert, Write

CLUSTERS_PER_PAGE = 1000
_EVENTS_AT_ONCE = 20_000
_JOBS_AT_ONCE = 100
_ACTIVE = sql_list(ACTIVE)
_JOBS = "categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id"
_UNANNOUNCED = "NOT EXISTS (SELECT 1 FROM announced WHERE job = j.id AND what = '{}' AND episode = {})"
_NOT_COUNTED_AS_MISSING = _UNANNOUNCED.format(JobStatus.MISSING, 0)
# A policy's rerun `j` is counted with the job `o` that it comes from, in place of its previous try `p`.
_ORIGIN = """LEFT JOIN reruns r ON r.new = j.id AND r.policy IS NOT NULL LEFT JOIN jobs o ON o.id = r.origin
    LEFT JOIN jobs p ON p.id = r.old LEFT JOIN categories pc ON pc.id = p.category"""
# The jobs `j` whose cluster and batch must wait, as a policy may be about to retry them or has a rerun under way.
_AWAITING_RERUNS = f"""(SELECT coalesce((SELECT origin FROM reruns WHERE new = u.job), u.job) AS job FROM {UNDECIDED} u
        UNION SELECT r.origin FROM reruns r CROSS JOIN jobs n ON n.id = r.new
        CROSS JOIN categories nc ON nc.id = n.category WHERE r.origin IS NOT NULL AND nc.status IN {_ACTIVE}) w
    CROSS JOIN jobs j ON j.id = w.job CROSS JOIN categories c ON c.id = j.category"""
_SINCE = "CAST(j.since AS INTEGER)"
_SAVE_ANNOUNCED = "INSERT OR REPLACE INTO announced VALUES {}"


class AlertCandidate(NamedTuple):
    """A job that may deserve an alert."""

    job: TrackedJob
    # When its status was stored, by our clock.
    status_stored_at: float
    # The latest episode of each alert that has been announced for it.
    announced: dict[str, int]


class AnnouncementStore:
    """Reads and writes what the announcer of one source needs."""

    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def has_unannounced_ends(self) -> bool:
        """Returns whether some group has ended jobs, and has not been announced."""
        return bool(await self._db.rows("SELECT 1 FROM group_totals WHERE source = ? LIMIT 1", [self._source]))

    async def busy_clusters(self) -> tuple[int, list[BusyCluster]]:
        """Returns a `seq`, and the clusters that as of that event have an unended job or may yet gain one."""
        [(seq, listed)] = await self._db.rows(
            f"""SELECT last_seq, (SELECT json_group_array(json_array(cluster, dag_cluster, owner, batch, since)) FROM (
                    SELECT cluster, dag_cluster, owner, batch, max(n.latest) AS since
                    FROM categories CROSS JOIN cluster_counts n ON category = id
                    WHERE status IN {_ACTIVE} AND source = ?1 GROUP BY 1, 2, 3, 4
                    UNION ALL SELECT cluster, dag_cluster, owner, batch, CASE WHEN unmade IS NULL THEN since END
                    FROM factories WHERE source = ?1 AND open
                    UNION ALL SELECT DISTINCT j.cluster, c.dag_cluster, c.owner, c.batch, NULL
                    FROM {_AWAITING_RERUNS} WHERE j.source = ?1))
                FROM meta""",
            [self._source],
        )
        return seq, [BusyCluster(*row) for row in json.decode(listed)]

    async def jobs_of(self, clusters: Iterable[ClusterId]) -> AsyncGenerator[TrackedJob, None]:
        """Yields the jobs of these clusters. It reads a few at a time, for a caller that may need only the first."""
        for cluster in clusters:
            after = -1
            while jobs := await read_tracked_jobs(
                self._db,
                "jobs j",
                f"""j.id IN (SELECT id FROM jobs INDEXED BY jobs_by_id WHERE cluster = ? AND proc > ? AND source = ?
                             ORDER BY proc LIMIT {_JOBS_AT_ONCE})""",
                [cluster, after, self._source],
                Purpose.BACKGROUND,
            ):
                for job in jobs:
                    yield job
                after = max(split_id(job.id)[1] for job in jobs)

    async def count_ends(self, until: int) -> None:
        """Adds the ends up to the event with this `seq` to their clusters' totals."""
        stored = await self._db.rows("SELECT seq, old_seq FROM group_cursors WHERE source = ?", [self._source])
        after, old_seq = stored[0] if stored else (0, 0)
        for start in range(max(after, self._db.pruned_seq), until, _EVENTS_AT_ONCE):
            end = min(start + _EVENTS_AT_ONCE, until)
            # Beside max(), SQLite takes the other columns from the same row.
            ends = await self._db.many_rows(
                "cluster, status, replaced, jobs, ended_at, job, backfill",
                f"""(SELECT coalesce(o.cluster, j.cluster) AS cluster, t.status, pc.status AS replaced,
                            count(*) AS jobs, max(e.time) AS ended_at, coalesce(o.id, j.id) AS job,
                            e.seq <= ? OR t.backfill AS backfill
                     FROM events e CROSS JOIN event_templates t ON t.id = e.template CROSS JOIN jobs j ON j.id = e.job
                     {_ORIGIN}
                     WHERE e.seq > ? AND e.seq <= ? AND t.source = ?
                     AND t.status IN {sql_list({*FINAL, JobStatus.MISSING})} AND {_NOT_COUNTED_AS_MISSING}
                     GROUP BY 1, 2, 3)""",
                [old_seq, start, end, self._source],
            )
            # With nothing to add, the cursor moves only now and then, to spare the disk.
            if ends or end - start == _EVENTS_AT_ONCE:
                totals = await self._totals(f"kind = '{CLUSTER}' AND key IN {EACH}", json_list(row[0] for row in ends))
                for cluster, status, _, jobs, ended_at, row, backfill in ends:
                    counts = {status: jobs} if status in FINAL else {}
                    more = GroupTotals(
                        counts=counts, ended_at=ended_at, row=row, backfill=bool(backfill), counted_at=time.time()
                    )
                    totals.setdefault((CLUSTER, cluster), GroupTotals()).add(more)
                for cluster, status, replaced, jobs, *_ in ends:
                    if replaced and status in FINAL:
                        totals[CLUSTER, cluster].take_back(replaced, jobs)
                cursor = "INSERT OR REPLACE INTO group_cursors VALUES (?, ?, ?)", [(self._source, end, old_seq)]
                await self._db.commit([*self._totals_writes(totals), cursor])

    async def rerun_by_hand(self, batch: GroupTotals) -> dict[str, int]:
        """Returns how many of the ends in a batch's totals are of jobs that somebody has rerun, by status."""
        query = f"""SELECT c.status, count(*) FROM {_JOBS} WHERE c.status IN {sql_list(FINAL)} AND c.source = ?
            AND c.rerun_by = '{RerunBy.HAND}' AND c.batch = ? AND c.owner IS ? AND j.since > ? GROUP BY 1"""
        return dict(await self._db.rows(query, [self._source, batch.batch, batch.owner, batch.submitted_at]))

    async def parent_totals(self) -> dict[GroupKey, GroupTotals]:
        """Returns the totals of the DAGs and batches."""
        return await self._totals(f"kind IN ('{DAG}', '{BATCH}')")

    async def ended_clusters(self, busy: Collection[ClusterId], below: ClusterId | None) -> list[EndedCluster]:
        """Returns a page of the clusters that have totals and are not busy, from the highest below this one down."""
        rows = await self._db.many_rows(
            "key, hex(record), (SELECT unmade IS NOT 0 FROM factories WHERE source = t.source AND cluster = t.key)",
            # SQLite sorts a blob after every number and word.
            f"""(SELECT * FROM group_totals WHERE source = ? AND kind = '{CLUSTER}' AND key < coalesce(?, x'')
                 AND +key NOT IN {EACH} ORDER BY key DESC LIMIT {CLUSTERS_PER_PAGE}) t""",
            [self._source, below, json_list(busy)],
        )
        totals = {cluster: self._db.decode(bytes.fromhex(record), GroupTotals) for cluster, record, _ in rows}
        last_rows = [json_list(each.row for each in totals.values())]
        last = {
            job.row: job
            for job in await read_tracked_jobs(self._db, "jobs j", f"j.id IN {EACH}", last_rows, Purpose.BACKGROUND)
        }
        missing = defaultdict(list)
        for cluster, row, replaced in await self._missing_jobs(totals):
            missing[cluster].append(row)
            if replaced:
                totals[cluster].take_back(replaced, 1)
        clusters = [
            EndedCluster(cluster, totals[cluster], last.get(totals[cluster].row), bool(is_abandoned), missing[cluster])
            for cluster, _, is_abandoned in rows
        ]
        return sorted(clusters, key=lambda each: cluster_order(each.id), reverse=True)

    async def save_groups(
        self,
        changed: Mapping[GroupKey, GroupTotals | None],
        missing: Iterable[int],
        events: Sequence[tuple[int, Event]],
    ) -> None:
        """Commits totals and events. The rows in `missing` were counted as that, so no late end will count."""
        counted = BulkInsert.of_rows(_SAVE_ANNOUNCED, [(row, JobStatus.MISSING, 0) for row in missing])
        await self._db.commit([*self._totals_writes(changed), counted], _event_rows(events))

    async def alert_candidate_rows(self, limits: AlertThresholds, now: float) -> list[int]:
        """Returns the rows of the jobs that may deserve a new alert. On a large queue, few waiting jobs do.

        A task that is not running gets none, as its allocation's alert says it all.
        """
        rows = await self._db.many_rows(
            "j.id",
            f"""{_JOBS} WHERE c.status IN {_ACTIVE} AND c.source = ?
                AND (c.status != '{JobStatus.HELD}' OR j.id NOT IN {UNDECIDED})
                AND (c.role IS NOT '{Role.TASK}' OR c.status = '{JobStatus.RUNNING}')
                AND (c.status = '{JobStatus.RUNNING}'
                OR c.status = '{JobStatus.HELD}' AND j.since <= ? AND {_UNANNOUNCED.format(HELD_TOO_LONG, _SINCE)}
                OR c.status = '{JobStatus.IDLE}' AND j.since <= ? AND {_UNANNOUNCED.format(IDLE_TOO_LONG, _SINCE)}
                OR c.problem = '{ProblemKind.DEPENDENCY}' AND {_UNANNOUNCED.format(DEPENDENCY_NEVER_SATISFIED, _SINCE)}
                OR j.starts > ? AND {_UNANNOUNCED.format(RESTART_LOOP, 0)})""",
            [self._source, now - limits.held_seconds, now - limits.idle_seconds, limits.restarts],
        )
        return [row for (row,) in rows]

    async def alert_candidates(self, rows: Iterable[int]) -> list[AlertCandidate]:
        """Returns the jobs in these rows that have not ended."""
        found = await self._db.many_rows(
            f"""{JOB_COLUMNS},
                (SELECT max(stored_at) FROM events e CROSS JOIN event_templates t ON t.id = e.template
                 WHERE e.job = j.id AND t.status IS NOT NULL),
                json((SELECT json_group_object(what, episode) FROM announced WHERE job = j.id))""",
            f"jobs j {JOB_JOINS} WHERE j.id IN {EACH} AND jc.status IN {_ACTIVE}",
            [json_list(rows)],
        )
        return [AlertCandidate(job_of_row(self._db, row), row[-2] or 0, row[-1]) for row in found]

    async def save_alerts(self, raised: Sequence[tuple[int | None, Alert, Event]]) -> None:
        """Commits alerts, each given with its job's row and its event."""
        announced = BulkInsert.of_rows(_SAVE_ANNOUNCED, [(row, alert.name, alert.episode) for row, alert, _ in raised])
        await self._db.commit([announced], _event_rows((row, event) for row, _, event in raised))

    async def _missing_jobs(self, clusters: Iterable[ClusterId]) -> list[tuple[ClusterId, int, str | None]]:
        """Returns the cluster and the row of each, and the status of the try that it takes the place of."""
        return await self._db.many_rows(
            "coalesce(o.cluster, j.cluster), j.id, pc.status",
            f"""{_JOBS} {_ORIGIN} WHERE c.status = '{JobStatus.MISSING}' AND c.source = ?
                AND coalesce(o.cluster, j.cluster) IN {EACH} AND {_NOT_COUNTED_AS_MISSING}""",
            [self._source, json_list(clusters)],
        )

    async def _totals(self, condition: str, *parameters: str) -> dict[GroupKey, GroupTotals]:
        rest = f"group_totals WHERE source = ? AND {condition}"
        rows = await self._db.many_rows("kind, key, hex(record)", rest, [self._source, *parameters])
        return {(kind, key): self._db.decode(bytes.fromhex(record), GroupTotals) for kind, key, record in rows}

    def _totals_writes(self, changed: Mapping[GroupKey, GroupTotals | None]) -> list[Write]:
        kept = [(self._source, *key, json.encode(totals)) for key, totals in changed.items() if totals]
        gone = defaultdict(list)
        for (kind, key), totals in changed.items():
            if totals is None:
                gone[kind].append(key)
        return [
            BulkInsert.of_rows("INSERT OR REPLACE INTO group_totals VALUES {}", kept),
            (
                f"DELETE FROM group_totals WHERE source = ? AND kind = ? AND key IN {EACH}",
                [(self._source, kind, json_list(keys)) for kind, keys in gone.items()],
            ),
        ]


def _event_rows(events: Iterable[tuple[int | None, Event]]) -> EventRows:
    rows = EventRows()
    for job_row, event in events:
        rows.add(job_row, event)
    return rows
