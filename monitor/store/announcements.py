"""What one source's finished groups and alerts are made from, and what has been said already."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec import json

from monitor.model.records import Event, Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.table import ACTIVE
from monitor.rules.jobs.tracked import TrackedJob, TrackingState
from monitor.rules.verdicts.alerts import HELD_TOO_LONG, IDLE_TOO_LONG, RESTART_LOOP, Alert, AlertThresholds
from monitor.rules.verdicts.groups import BATCH, CLUSTER, DAG, EndedCluster, GroupKey, GroupTotals, batch_key
from monitor.store.database import Database, Write

PAGE = 1000
_EVENTS_AT_ONCE = 20_000
_EACH = "(SELECT value FROM json_each(?))"
_ACTIVE = ", ".join(f"'{status}'" for status in ACTIVE)
_OVER = ", ".join(f"'{status}'" for status in (*FINAL, JobStatus.MISSING))
_UNSAID = "NOT EXISTS (SELECT 1 FROM said WHERE job = j.id AND what = '{}' AND episode = {})"
_NOT_WRITTEN_OFF = _UNSAID.format(JobStatus.MISSING, 0)
_SINCE = "CAST(j.since AS INTEGER)"
_SAY = "INSERT OR REPLACE INTO said VALUES (?, ?, ?)"


class AlertCandidate(NamedTuple):
    tracked: TrackedJob
    # When its status was stored.
    learnt_at: float
    said: dict[str, int]


class AnnouncementStore:
    def __init__(self, db: Database, source: str) -> None:
        self._db, self._source = db, source

    async def has_tallies(self) -> bool:
        return bool(await self._db.rows("SELECT 1 FROM tallies WHERE source = ? LIMIT 1", [self._source]))

    async def busy(self) -> tuple[int, set[GroupKey]]:
        """The groups with an unended job or an open factory, as of the event whose seq comes with them."""
        [(seq, listed)] = await self._db.rows(
            f"""SELECT last_seq, (SELECT json_group_array(json_array(cluster, dag, owner, batch)) FROM (
                    SELECT cluster, dag, owner, batch FROM jobs WHERE status IN ({_ACTIVE}) AND source = ?1
                    UNION SELECT cluster, dag, owner, batch FROM factories WHERE source = ?1 AND open))
                FROM meta""",
            [self._source],
        )
        keys: set[GroupKey] = set()
        for cluster, dag, owner, batch in json.decode(listed):
            keys |= {(CLUSTER, cluster), (DAG, dag or 0), batch_key(owner, batch)}
        return seq, keys

    async def count_ends(self, until: int) -> None:
        """Add the ends up to this event to their clusters' tallies."""
        stored = await self._db.rows("SELECT seq, old_seq FROM tallied WHERE source = ?", [self._source])
        after, old_seq = stored[0] if stored else (0, 0)
        for start in range(max(after, self._db.pruned_seq), until, _EVENTS_AT_ONCE):
            end = min(start + _EVENTS_AT_ONCE, until)
            # Beside max(), SQLite takes the other columns from the same row.
            ends = await self._db.rows(
                f"""SELECT j.cluster, e.status, count(*), max(e.time), e.job,
                           e.seq <= ? OR json_extract(CAST(e.record AS TEXT), '$.backfill')
                    FROM events e CROSS JOIN jobs j ON j.id = e.job
                    WHERE e.seq > ? AND e.seq <= ? AND e.source = ? AND e.status IN ({_OVER}) AND {_NOT_WRITTEN_OFF}
                    GROUP BY 1, 2""",
                [old_seq, start, end, self._source],
            )
            # With nothing to add, the cursor moves only now and then, to spare the disk.
            if ends or end - start == _EVENTS_AT_ONCE:
                tallies = await self._tallies(f"kind = '{CLUSTER}' AND key IN {_EACH}", _listed(row[0] for row in ends))
                for cluster, status, count, ended, row, backfill in ends:
                    counts = {status: count} if status in FINAL else {}
                    tally = GroupTotals(counts=counts, ended=ended, row=row, backfill=bool(backfill), heard=time.time())
                    tallies.setdefault((CLUSTER, cluster), GroupTotals()).add(tally)
                cursor = "INSERT OR REPLACE INTO tallied VALUES (?, ?, ?)", [(self._source, end, old_seq)]
                await self._db.commit([*self._tally_writes(tallies), cursor])

    async def parents(self) -> dict[GroupKey, GroupTotals]:
        return await self._tallies(f"kind IN ('{DAG}', '{BATCH}')")

    async def idle_clusters(self, busy: Collection[GroupKey], below: int) -> list[EndedCluster]:
        """A page of the tallied clusters that are not busy, from the highest down."""
        rows = await self._db.rows(
            f"""SELECT t.key, t.record, j.owner, j.batch, j.dag, json_extract(CAST(j.record AS TEXT), '$.node'),
                       json_extract(CAST(j.memory AS TEXT), '$.polled'),
                       (SELECT unmade IS NOT 0 FROM factories WHERE source = t.source AND cluster = t.key),
                       (SELECT json_group_array(id) FROM jobs j WHERE cluster = t.key AND +source = t.source
                        AND +status = '{JobStatus.MISSING}' AND {_NOT_WRITTEN_OFF})
                FROM tallies t LEFT JOIN jobs j ON j.id = json_extract(CAST(t.record AS TEXT), '$.row')
                WHERE t.source = ? AND t.kind = '{CLUSTER}' AND t.key < ? AND +t.key NOT IN {_EACH}
                ORDER BY t.key DESC LIMIT {PAGE}""",
            [self._source, below, _listed(number for kind, number in busy if kind == CLUSTER)],
        )
        return [
            EndedCluster(
                number, self._db.decode(record, GroupTotals), owner, batch, dag,
                bool(node), bool(polled), bool(abandoned), json.decode(missing),
            )
            for number, record, owner, batch, dag, node, polled, abandoned, missing in rows
        ]  # fmt: skip

    async def save_groups(
        self,
        changed: Mapping[GroupKey, GroupTotals | None],
        missing: Iterable[int],
        events: Sequence[tuple[int, Event]],
    ) -> None:
        """The `missing` jobs have been counted as that, so an end that still comes is not counted again."""
        written_off = _SAY, [(row, JobStatus.MISSING, 0) for row in missing]
        await self._db.commit([*self._tally_writes(changed), written_off], events)

    async def suspect_rows(self, limits: AlertThresholds, now: float) -> list[int]:
        """Leaves out the waiting jobs that can have no new alert, which on a large queue are nearly all."""
        rows = await self._db.rows(
            f"""SELECT id FROM jobs j WHERE status IN ({_ACTIVE}) AND source = ? AND (status = '{JobStatus.RUNNING}'
                OR status = '{JobStatus.HELD}' AND since <= ? AND {_UNSAID.format(HELD_TOO_LONG, _SINCE)}
                OR status = '{JobStatus.IDLE}' AND since <= ? AND {_UNSAID.format(IDLE_TOO_LONG, _SINCE)}
                OR json_extract(CAST(record AS TEXT), '$.starts') > ? AND {_UNSAID.format(RESTART_LOOP, 0)})""",
            [self._source, now - limits.held_seconds, now - limits.idle_seconds, limits.restarts],
        )
        return [row for (row,) in rows]

    async def suspects(self, rows: Iterable[int]) -> list[AlertCandidate]:
        found = await self._db.rows(
            f"""SELECT id, record, memory,
                       (SELECT max(stored_at) FROM events WHERE job = j.id AND +status IS NOT NULL),
                       (SELECT json_group_object(what, episode) FROM said WHERE job = j.id)
                FROM jobs j WHERE id IN {_EACH} AND +status IN ({_ACTIVE})""",
            [_listed(rows)],
        )
        return [
            AlertCandidate(
                TrackedJob(self._db.decode(record, Job), self._db.decode(memory, TrackingState), row),
                learnt_at or 0,
                json.decode(said),
            )
            for row, record, memory, learnt_at, said in found
        ]

    async def save_alerts(self, raised: Sequence[tuple[int | None, Alert, Event]]) -> None:
        said = _SAY, [(row, alert.name, alert.episode) for row, alert, _ in raised]
        await self._db.commit([said], [(row, event) for row, _, event in raised])

    async def _tallies(self, condition: str, *parameters: str) -> dict[GroupKey, GroupTotals]:
        query = f"SELECT kind, key, record FROM tallies WHERE source = ? AND {condition}"
        rows = await self._db.rows(query, [self._source, *parameters])
        return {(kind, key): self._db.decode(record, GroupTotals) for kind, key, record in rows}

    def _tally_writes(self, changed: Mapping[GroupKey, GroupTotals | None]) -> list[Write]:
        kept = [(self._source, *key, json.encode(tally)) for key, tally in changed.items() if tally]
        gone = [(self._source, *key) for key, tally in changed.items() if not tally]
        return [
            ("INSERT OR REPLACE INTO tallies VALUES (?, ?, ?, ?)", kept),
            ("DELETE FROM tallies WHERE source = ? AND kind = ? AND key = ?", gone),
        ]


def _listed(values: Iterable[object]) -> str:
    return json.encode(list(values)).decode()
