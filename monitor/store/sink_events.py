"""What a sink reads from the store: the events that its filters let through, with what is known of their jobs now."""

from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from monitor.model.ids import ClusterId, split_id
from monitor.model.packs import is_allocation
from monitor.model.positions import SourceState
from monitor.model.records import Event, Job
from monitor.model.reruns import ENDED_BADLY
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import JobStatus
from monitor.model.times import to_datetime
from monitor.rules.advice.commands import to_problem
from monitor.rules.advice.limits import RESOURCES
from monitor.rules.jobs.public_records import to_job
from monitor.rules.verdicts.groups import BATCH
from monitor.store import conditions, query_plans
from monitor.store.awaiting_policy import AWAITING_POLICY, SETBACKS
from monitor.store.conditions import EACH, Where, json_list
from monitor.store.database import Database
from monitor.store.digest_conditions import OUTCOME, POLICY_STEP, DigestRange, template_field
from monitor.store.event_rows import EVENT_COLUMNS, EVENT_TABLES
from monitor.store.job_rows import decode_diagnosis
from monitor.store.readers import Purpose
from monitor.store.records import event_of_row, read_tracked_jobs

# One query passes over no more events than this, so that sinks take turns on the connections.
SPAN = 20_000
# A sink that is no further behind than this is keeping up, and is served on the connection for streams.
_STREAM_EVENTS = 1000
# A few milliseconds' work.
_GROUPS_AT_ONCE = 250
# `now` has the job's status and labels as they are now.
_TABLES = f"{EVENT_TABLES} LEFT JOIN categories now ON now.id = j.category"
_IN_SPAN = f"{_TABLES} WHERE e.seq > ? AND e.seq <= ?"
# The events at which the job entered this event's status again.
_REPEATS = """SELECT 1 FROM events l INDEXED BY events_by_job CROSS JOIN event_templates lt ON lt.id = l.template
    WHERE l.job = e.job AND l.seq > e.seq AND lt.status = t.status"""
_IS_CURRENT = f"(now.status = t.status AND (j.since <= e.time OR NOT EXISTS ({_REPEATS})))"
# Later evidence, such as a poll, can change the kind of a job's problem or the figure in its advice.
_NEWER_DIAGNOSIS = f"""CASE WHEN j.stored_at > e.stored_at AND {_IS_CURRENT}
    AND (now.problem IS NOT t.problem OR now.problem IN ({", ".join(f"'{kind}'" for kind in RESOURCES)}))
    THEN j.diagnosis END"""
# An event that is stored against no job can name its owner itself.
_OWNER = f"coalesce(now.owner, {template_field('owner')})"
# The fields of an event that a digest counts it by, and those that can name a job's own file or host.
_COUNTED_BY = """to backfill alert hold_code owner batch problem.heading problem.next_request problem.advice_command
    type policy action request result"""
_PARTICULARS = "problem.summary problem.advice"


class StoredEvent(NamedTuple):
    """An event, with when it was stored and with the row, owner and batch that its job has now."""

    event: Event
    stored_at: float
    job_row: int | None
    # Whether the job has been in the status that the event gives ever since.
    is_current: bool
    owner: str | None
    batch: str | None


class Sequel(NamedTuple):
    """What else a digest knows of an event's job."""

    # Of a hold or an end: `RETRIED` or `AWAITING` if a policy has dealt with it, or may be about to.
    policy_step: str | None = None
    # Of an action: the status that the job, or its new try, has now.
    outcome: str | None = None
    # Of an alert or an action: whether the digest also counts the job for another event.
    is_repeat: bool = False


class AlikeEvents(NamedTuple):
    """The earliest of some events that are alike, and the ids and the clusters of all their jobs."""

    first: StoredEvent
    jobs: list[str]
    clusters: list[ClusterId]
    sequel: Sequel


class SinkEventPage(NamedTuple):
    """Some of a sink's events, and the `seq` to go on after. That also passes over what was left out."""

    rows: list[StoredEvent]
    next: int


class SinkEventQuery:
    """Reads the events that one sink's selector, statuses and `backfill` setting let through."""

    def __init__(
        self,
        db: Database,
        selector: Selector,
        statuses: Collection[str],
        backfill: bool,
        *,
        renews_problems: bool,
        needs_owner: bool = False,
    ) -> None:
        """If `statuses` has any, only transitions to those are wanted. Other types of event always get through.

        With `renews_problems`, an event that is current has its job's problem as later evidence has made it.
        With `needs_owner`, a job with no owner yet is unlabelled whatever the selector.
        """
        self._db, self._selector, self._statuses, self._backfill = db, selector, statuses, backfill
        self._renews_problems, self._needs_owner = renews_problems, needs_owner
        self._owner: str | None = None
        self._outages: Collection[int] = ()

    def narrow_to_owner(self, owner: str, outages: Collection[int]) -> None:
        """Leaves only this owner's events, and those whose `seq` is in `outages` at the time of a query."""
        self._owner, self._outages = owner, outages

    async def page(self, after: int, end: int, limit: int) -> SinkEventPage:
        """Returns up to `limit` events after one `seq` and up to another."""
        where, stop = self._where(self._selector), min(end, after + SPAN)
        seqs = f"(SELECT e.seq FROM {_IN_SPAN} AND {where} ORDER BY e.seq LIMIT ?)"
        found = await self._rows(seqs, [after, stop, *where.parameters, limit], self._purpose(after))
        return SinkEventPage(self._decode(found), found[-1][0] if len(found) == limit else stop)

    async def alike(self, after: int, end: int, *, by_stderr: bool) -> AsyncIterator[list[AlikeEvents]]:
        """Yields, some at a time, the events of a range in groups that a digest counts as one.

        A job that has several transitions in the range gives only the last, and so does one with several retries.
        """
        where = self._where(self._selector)
        told = DigestRange(after, end, self._statuses_always_told(), self._backfill)
        where.add(f"NOT {told.is_superseded()}")
        sequel = f"{POLICY_STEP}, {OUTCOME}, {told.is_counted_elsewhere()}"
        stderr = "(SELECT folded FROM stderr_tails WHERE job = e.job)" if by_stderr else "NULL"
        alone = "CASE WHEN NOT t.is_about_job THEN e.seq END"
        shared = f"j.category, {_IS_CURRENT}, hex({_NEWER_DIAGNOSIS}), {stderr}, {alone}, {sequel}"
        # Beside min(), SQLite takes a plain column from the row that has the least value.
        groups = f"""(
            SELECT e.seq, min(e.time) AS time, json_group_array(j.name) AS jobs,
                json_group_array(j.cluster) AS clusters, json_array({shared}) AS shared,
                json_array({sequel}) AS sequel, e.template
            FROM {_IN_SPAN} AND {where} GROUP BY e.template, {shared}
        ) g CROSS JOIN event_templates t ON t.id = g.template"""
        columns = f"""g.time, g.seq, json(g.jobs), json(g.clusters), json(g.sequel),
            g.shared || {_of_template(_COUNTED_BY)}, '' || {_of_template(_PARTICULARS)}"""
        for start in range(after, end, SPAN):
            found = await self._db.many_rows(columns, groups, [start, min(end, start + SPAN), *where.parameters])
            merged = _merge_groups(found)
            for index in range(0, len(merged), _GROUPS_AT_ONCE):
                ids = {group[0]: group[1:] for group in merged[index : index + _GROUPS_AT_ONCE]}
                firsts = self._decode(await self._rows(EACH, [json_list(ids)], Purpose.BACKGROUND))
                yield [AlikeEvents(first, *ids[first.event.seq]) for first in firsts]

    async def first_unlabelled(self, after: int, end: int, polled: Mapping[str, int]) -> tuple[int, str] | None:
        """Returns the `seq` and source of the first event that the selector can't judge until a poll describes its job.

        `polled` has, by source, the last event that is not worth waiting for.
        """
        selector = self._selector
        wanted = {"owner": selector.owners or self._needs_owner, "batch": selector.batches, "dag": selector.dags}
        if not (lacking := [f"now.{label} IS NULL" for label, values in wanted.items() if values]):
            return None
        where = self._where(replace(self._selector, owners=(), batches=(), dags=()))
        # Every poll gives an owner, whereas a job need have no batch or DAG.
        where.add(f"j.id IS NOT NULL AND now.owner IS NULL AND ({' OR '.join(lacking)})")
        for source, seq in polled.items():
            where.add("t.source != ? OR e.seq > ?", source, seq)
        query = f"SELECT e.seq, t.source FROM {_IN_SPAN} AND {where} ORDER BY e.seq LIMIT 1"
        return next(iter(await self._db.rows(query, [after, end, *where.parameters], self._purpose(after))), None)

    async def unpolled_sources(self, after: int, end: int) -> list[str]:
        """Returns the sources that have, among the latest of these events, a job that no poll has described."""
        where = self._where(self._selector)
        query = f"SELECT DISTINCT t.source FROM {_IN_SPAN} AND j.id IS NOT NULL AND now.owner IS NULL AND {where}"
        return [source for (source,) in await self._db.rows(query, [max(after, end - SPAN), end, *where.parameters])]

    async def awaits_policy(self, after: int, end: int) -> bool:
        """Returns whether a policy may be about to retry the job of any of the latest of these events."""
        where = self._where(self._selector)
        where.add(f"t.status IN {SETBACKS} AND e.job IN {AWAITING_POLICY}")
        query = f"SELECT 1 FROM {_IN_SPAN} AND {where} LIMIT 1"
        return bool(await self._db.rows(query, [max(after, end - SPAN), end, *where.parameters]))

    def _statuses_always_told(self) -> list[JobStatus]:
        """Returns the statuses whose transitions get through for any job of which some event does."""
        if self._selector.problems:
            return []
        wanted = self._selector.statuses or JobStatus
        return [status for status in wanted if not self._statuses or status in self._statuses]

    async def _rows(self, seqs: str, parameters: Sequence[Any], purpose: Purpose) -> list[Any]:
        """Returns, in order, the rows of the events whose `seq` a subquery gives."""
        diagnosis = f"hex({_NEWER_DIAGNOSIS})" if self._renews_problems else "NULL"
        columns = f"""{EVENT_COLUMNS}, e.stored_at, e.job, {_IS_CURRENT} IS 1, now.owner, now.batch,
            now.dag IS NULL AND now.rerun_by IS NULL, {diagnosis}"""
        return sorted(await self._db.many_rows(columns, f"{_TABLES} WHERE e.seq IN {seqs}", parameters, purpose))

    def _decode(self, rows: Iterable[Sequence[Any]]) -> list[StoredEvent]:
        decoded = []
        for row in rows:
            if event := event_of_row(self._db, row):
                has_ended = event.to in ENDED_BADLY
                can_rerun = has_ended and bool(row[-2]) and not is_allocation(event)
                if row[-1] and (diagnosis := decode_diagnosis(row[-1])):
                    event.problem = to_problem(diagnosis, event.source, str(event.job), can_rerun=can_rerun)
                elif self._renews_problems and event.problem and has_ended and not can_rerun:
                    event.problem = replace(event.problem, advice_command=None)
                decoded.append(StoredEvent(event, *row[-7:-2]))
        return decoded

    def _purpose(self, after: int) -> Purpose:
        return Purpose.STREAM if self._db.last_seq - after <= _STREAM_EVENTS else Purpose.BACKGROUND

    def _where(self, selector: Selector) -> Where:
        where = Where()
        if self._owner is not None:
            where.add(f"{_OWNER} = ? OR e.seq IN {EACH}", self._owner, json_list(self._outages))
        if not self._backfill:
            where.add("NOT t.backfill")
        where.add_for_values(f"t.status IS NULL OR t.status IN {EACH}", self._statuses)
        of_jobs = conditions.on_events(replace(selector, problems=()) if self._renews_problems else selector)
        if self._renews_problems:
            kind = f"CASE WHEN {_IS_CURRENT} THEN coalesce(now.problem, t.problem) ELSE t.problem END"
            of_jobs.add_for_values(f"{kind} IN {EACH}", selector.problems)
        # An outage hides every job of its source, so it concerns whoever selects any of them.
        of_sources = conditions.on_events(
            Selector(sources=selector.sources, statuses=selector.statuses, since=selector.since)
        )
        # What a policy does to a factory has no job either, but it has an owner.
        of_sources.add_for_values(f"{_OWNER} IS NULL OR {_OWNER} IN {EACH}", selector.owners)
        where.add(f"({of_jobs}) OR (e.job IS NULL AND {of_sources})", *of_jobs.parameters, *of_sources.parameters)
        return where


def _of_template(fields: str) -> str:
    """Returns the SQL for these fields of the template `t` as a JSON array. A damaged template gives an empty text."""
    record, paths = "CAST(t.record AS TEXT)", ", ".join(f"'$.{field}'" for field in fields.split())
    return f"CASE WHEN json_valid({record}) THEN json_extract({record}, {paths}) ELSE '' END"


def _merge_groups(groups: list[Any]) -> list[tuple[int, list[str], list[ClusterId], Sequel]]:
    """Merges the groups that differ only in their particulars, and returns each one's first `seq`, jobs and so on.

    Where each job lacks a file of its own, there are as many groups as jobs. Two of them stay apart, which shows a
    digest that the particulars differ.
    """
    first_particulars: dict[str, str] = {}
    merged: dict[tuple[str, bool], tuple[int, list[str], list[ClusterId], Sequel]] = {}
    for _, seq, jobs, clusters, sequel, shared, particulars in sorted(groups):
        key = shared, first_particulars.setdefault(shared, particulars) == particulars
        if key in merged:
            merged[key][1].extend(jobs)
            merged[key][2].extend(clusters)
        else:
            merged[key] = seq, jobs, clusters, Sequel(*sequel)
    return sorted((seq, jobs, [*dict.fromkeys(clusters)], sequel) for seq, jobs, clusters, sequel in merged.values())


async def jobs_of(db: Database, events: Iterable[StoredEvent]) -> dict[int | None, Job]:
    """Returns the jobs of these events as they are now, by their rows."""
    rows = json_list({each.job_row for each in events})
    return {
        job.row: to_job(job)
        for job in await read_tracked_jobs(db, "jobs j", f"j.id IN {EACH}", [rows], Purpose.BACKGROUND)
    }


async def jobs_named(
    db: Database, names: Iterable[tuple[str, str]], after: int, end: int
) -> dict[tuple[str, str], Job]:
    """Returns the jobs with these sources and ids. Of a reused id, that is the job which has an event in the range."""
    rows, parameter = conditions.named_rows([IdPattern(source, *split_id(job)) for source, job in names])
    condition = f"j.id IN ({rows}) AND EXISTS (SELECT 1 FROM events WHERE job = j.id AND seq > ? AND seq <= ?)"
    jobs = await read_tracked_jobs(db, "jobs j", condition, [parameter, after, end], Purpose.BACKGROUND)
    return {(job.source, job.id): to_job(job) for job in sorted(jobs, key=lambda job: job.first_seen_at)}


async def after_last_finish(
    db: Database, source: str, batch: str | None, owner: str | None, *, up_to: int
) -> datetime | None:
    """Returns the second after that in which an owner's batch of this name last finished, as of the event `up_to`."""
    query = f"""SELECT max(e.time) FROM categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
        CROSS JOIN events e INDEXED BY events_by_job ON e.job = j.id CROSS JOIN event_templates t ON t.id = e.template
        WHERE c.source = ? AND c.batch = ? AND c.owner IS ? AND e.seq <= ?
        AND t.status IS NULL AND {template_field("kind")} = '{BATCH}'"""
    [(time,)] = await db.rows(query, [source, batch, owner, up_to], Purpose.BACKGROUND)
    return None if time is None else to_datetime(int(time) + 1)


async def stderr_lines_of(db: Database, events: Iterable[StoredEvent]) -> dict[int | None, str | None]:
    """Returns the telling line of stderr for those jobs of these events that have one, by their rows."""
    rows = json_list({each.job_row for each in events})
    return dict(await db.many_rows("job, line", f"stderr_tails WHERE job IN {EACH}", [rows]))


async def count_jobs(db: Database, selector: Selector) -> int:
    """Returns at most how many jobs a command with this selector reaches. Its ids must be clusters of one source."""
    known = [source for (source,) in await db.rows("SELECT source FROM sources")]
    # The flag --source also means a source's children, whereas the source in an id does not.
    children = [each for each in known if each.startswith(tuple(f"{source}." for source in selector.sources))]
    sources = *selector.sources, *children, *{str(pattern.source) for pattern in selector.ids}
    [(tables, where)] = query_plans.by_category(replace(selector, ids=(), sources=sources))
    where.add_for_values(f"j.cluster IN {EACH}", (pattern.cluster for pattern in selector.ids))
    [(count,)] = await db.rows(f"SELECT count(*) FROM {tables} WHERE {where}", where.parameters)
    return int(count)


async def is_down(db: Database, source: str) -> bool:
    """Returns whether the last event about this source's health said that it is down."""
    rows = await db.rows("SELECT record FROM sources WHERE source = ?", [source])
    return any(db.decode(record, SourceState).down for (record,) in rows)
