"""Adds up what jobs held and used in periods: from `usage_sums` where those can say, and otherwise run by run.

A row of `usage_sums` serves a period whose edges cut none of its runs. So the cost follows the number of categories,
and the number of jobs that were on slots, or were submitted, at about the time of an edge.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import json
from msgspec.structs import replace

from monitor.model.positions import SourceState
from monitor.model.selector import Role, Selector, Tries
from monitor.model.status import FINAL
from monitor.rules.advice.report.totals import Counts, Sums
from monitor.rules.jobs.runs import NOT_YET, RunFlags
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.store import conditions, query_plans
from monitor.store.conditions import EACH, Clause, Where, json_list, sql_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.usage_sums import (
    AMOUNTS,
    COUNTERS,
    DAG_JOBS,
    FIGURES,
    PLAIN_RUNS,
    STORED_RUNS,
    Runs,
    counters_of,
    sums_of,
)

# A pass over all jobs goes in turns, so that no query nears its time limit or sorts much.
_JOBS_PER_QUERY = 50_000
_NAMES = {None: "NULL", "owner": "c.owner", "batch": "c.batch", "source": "c.source", "day": "p.name"}
_TABLES = f"""WITH periods AS (
        SELECT json_extract(value, '$[0]') AS name, json_extract(value, '$[1]') AS low,
               json_extract(value, '$[2]') AS high FROM json_each(?) LIMIT -1),
    present AS (SELECT key, value FROM json_each(?) LIMIT -1),
    whole_packs AS (SELECT value FROM json_each(?)),
    dag_jobs AS ({DAG_JOBS})"""
_PRESENT_OF_SOURCE = "(SELECT value FROM present WHERE key = c.source)"
_PRESENT_OF_LOG = """(SELECT value FROM present
    WHERE key = (SELECT json_extract(paths, '$[0]') FROM log_sets WHERE id = j.log_set))"""
# Whether the row of sums `u` can't serve the period `p`.
_IS_CUT = f"""(u.flags & {RunFlags.RUNNING} OR c.id IN (SELECT category FROM jobs WHERE id IN dag_jobs)
    OR p.low BETWEEN u.first_started AND u.last_ended OR p.high BETWEEN u.first_started AND u.last_ended
    OR p.low BETWEEN u.first_queued AND u.last_queued OR p.high BETWEEN u.first_queued AND u.last_queued) IS 1"""
_MAY_OVERLAP = f"""coalesce(u.first_queued, u.first_started) < p.high
    AND (u.last_ended >= p.low OR u.flags & {RunFlags.RUNNING})"""

# Rows like those of `pruned_usage` for the plain jobs that are running, which have only their waits to add.
_RUNNING_WAITS = f"""SELECT c.source, coalesce(c.owner, ''), 0, 0, 0, 0, 0,
        total(j.started_at - j.first_seen_at), count(*)
    FROM categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id {PLAIN_RUNS.join}
    WHERE c.status IN {sql_list(ON_A_SLOT)} AND c.role IS NOT '{Role.TASK}' AND j.id NOT IN dag_jobs GROUP BY 1, 2"""


class Period(NamedTuple):
    """A span of time that includes its start and not its end. A day has a name."""

    name: str | None
    start: float
    end: float


class SelectedRuns(NamedTuple):
    """Says which runs to add up."""

    # Its hosts choose runs, and not jobs.
    selector: Selector
    # The packs of which both the tasks and the allocations are selected. None means all.
    whole_packs: Collection[str] | None
    # The time up to which an unended job counts, by its source or, with `is_by_log`, by its log.
    present: Mapping[str, float]
    is_by_log: bool = False


async def add_up(db: Database, selected: SelectedRuns, by: str | None, periods: Sequence[Period]) -> list[Sums]:
    """Returns the sums of the selected runs within the periods, by `by`. Each job is counted as of one commit."""
    selector = replace(selected.selector, hosts=())
    if selector.ids or selector.logs or selector.dags:
        turns = [await _plan(db, selector)]
    elif by == "host" or selected.selector.hosts or selector.since or selected.is_by_log:
        [(last_row,)] = await db.rows("SELECT coalesce(max(id), 0) FROM jobs", purpose=Purpose.CLIENT)
        turns = [[_among_rows(selector, first)] for first in range(0, last_row + 1, _JOBS_PER_QUERY)]
    else:
        return await _ask(db, selected, periods, _from_sums(selected, by) + _unended_plain_jobs(selected, by))
    sums, joins = [], "CROSS JOIN categories c ON c.id = j.category {} CROSS JOIN periods p"
    for parts in turns:
        selects = [
            _run_by_run(selected, by, runs, f"{tables} {joins.format(runs.join)}", where)
            for tables, where in parts
            for runs in (PLAIN_RUNS, STORED_RUNS)
        ]
        sums += await _ask(db, selected, periods, selects)
    return sums


async def span(db: Database, selector: Selector) -> tuple[float, float] | None:
    """Returns times between which all selected jobs waited and ran, with `NOT_YET` as the end if some go on."""
    where = conditions.on_categories(replace(selector, dags=()).with_earlier_tries())
    [(first, last)] = await db.rows(
        f"""SELECT min(first), max(last) FROM (
                SELECT coalesce(u.first_queued, u.first_started) AS first,
                       CASE WHEN c.status IN {sql_list(FINAL)} THEN u.last_ended ELSE {NOT_YET} END AS last
                FROM categories c CROSS JOIN usage_sums u ON u.category = c.id WHERE {where}
                UNION ALL SELECT j.first_seen_at, {NOT_YET}
                FROM categories c CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id
                WHERE c.status NOT IN {sql_list(FINAL)} AND {where})""",
        where.parameters * 2,
        Purpose.CLIENT,
    )
    return None if first is None else (first, last)


async def source_states(db: Database, sources: Collection[str]) -> dict[str, SourceState]:
    """Returns the stored state of each of these sources, which says from when on its jobs are all there."""
    rows = await db.rows(f"SELECT source, record FROM sources WHERE source IN {EACH}", [json_list(sources)])
    return {source: db.decode(record, SourceState) for source, record in rows}


async def counters(db: Database) -> dict[tuple[str, str], dict[str, float]]:
    """Returns each of `COUNTERS` by source and owner, over all the waits and runs that have ended, pruned or not."""
    of_dags = (counters_of(f"({sums_of(runs, 'dag_jobs', -1)})") for runs in (PLAIN_RUNS, STORED_RUNS))
    parts = " UNION ALL ".join(["SELECT * FROM pruned_usage", counters_of("usage_sums"), *of_dags, _RUNNING_WAITS])
    totals = ", ".join(f"total({name}) AS {name}" for name in COUNTERS)
    rows = await db.many_rows(
        ", ".join(["source", "owner", *COUNTERS]),
        f"(WITH dag_jobs AS ({DAG_JOBS}) SELECT source, owner, {totals} FROM ({parts}) GROUP BY 1, 2)",
    )
    return {(source, owner): dict(zip(COUNTERS, values, strict=True)) for source, owner, *values in rows}


async def _ask(db: Database, selected: SelectedRuns, periods: Sequence[Period], selects: list[Clause]) -> list[Sums]:
    shared = json_list(periods), json.encode(selected.present).decode(), json_list(selected.whole_packs or ())
    rows = await db.many_rows(
        ", ".join(Sums._fields),
        f"({_TABLES} {' UNION ALL '.join(select[0] for select in selects)})",
        [*shared, *(parameter for select in selects for parameter in select[1:])],
        Purpose.CLIENT,
    )
    return list(map(Sums._make, rows))


def _among_rows(selector: Selector, first: int) -> query_plans.QueryPart:
    where = conditions.on_jobs(selector)
    where.add("j.id >= ? AND j.id < ?", first, first + _JOBS_PER_QUERY)
    return query_plans.QueryPart("jobs j NOT INDEXED", where)


async def _plan(db: Database, selector: Selector) -> list[query_plans.QueryPart]:
    """Returns the parts that give the selected jobs, with the tries that a rerun has taken the place of."""
    replaced = [] if selector.tries is Tries.EACH else await query_plans.plan(db, replace(selector, only_replaced=True))
    return await query_plans.plan(db, selector) + replaced


def _from_sums(selected: SelectedRuns, by: str | None) -> list[Clause]:
    """Returns queries for the jobs in `usage_sums`: one for the rows that no edge cuts, and two for the others."""
    where = conditions.on_categories(selected.selector)
    where.add(_MAY_OVERLAP)
    pairs = "categories c CROSS JOIN usage_sums u ON u.category = c.id CROSS JOIN periods p"
    # Each job of a row that is not cut lies wholly inside the period, or waited through some of it and ran later.
    rows = f"""SELECT {_NAMES[by]} AS name, {_counts(selected)} AS counts, c.status, u.*, p.low,
            CASE WHEN u.flags & {RunFlags.WAITING} THEN max(p.low, min(p.high, coalesce({_PRESENT_OF_SOURCE}, 0)))
                ELSE p.high END AS high,
            u.first_started < p.high AS is_inside
        FROM {pairs} WHERE {where} AND NOT {_IS_CUT} LIMIT -1"""
    has_waited = "(first_queued < high AND low < high) IS 1"
    has_run, has_ended = f"is_inside AND NOT flags & {RunFlags.NEVER_RAN}", f"is_inside AND status IN {sql_list(FINAL)}"
    counted = {"jobs": f"{has_waited} OR {has_run} OR {has_ended}", "ran": has_run}
    counted |= {"waited": has_waited, "ended": has_ended}
    whole = f"""SELECT name, counts, status, flags,
            {", ".join(f"sum(({condition}) * jobs) AS {name}" for name, condition in counted.items())},
            total(({has_waited}) * (min(started_sum, high * jobs) - max(queued_sum, low * jobs))) AS queue_seconds,
            {", ".join(f"total(is_inside * {name}) AS {name}" for name in AMOUNTS)}
        FROM ({rows}) GROUP BY 1, 2, 3, 4"""
    selects: list[Clause] = [(whole, *where.parameters)]
    for runs in (PLAIN_RUNS, STORED_RUNS):
        of_row = Where()
        of_row.add(f"{where} AND {_IS_CUT} AND {runs.columns['flags']} = u.flags", *where.parameters)
        if runs is PLAIN_RUNS:
            of_row.add(f"c.status IN {sql_list(FINAL)}")
        tables = f"{pairs} CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = c.id {runs.join}"
        selects.append(_run_by_run(selected, by, runs, tables, of_row))
    return selects


def _unended_plain_jobs(selected: SelectedRuns, by: str | None) -> list[Clause]:
    """Returns queries for the jobs that are not in `usage_sums`. Those that wait can be many, so theirs does little."""
    where, running = (conditions.on_categories(selected.selector) for _ in range(2))
    is_cut = f"c.status IN {sql_list(ON_A_SLOT)} OR c.id IN (SELECT category FROM jobs WHERE id IN dag_jobs)"
    running.add(f"c.status NOT IN {sql_list(FINAL)} AND ({is_cut})")
    where.add(f"c.status NOT IN {sql_list(FINAL)} AND NOT ({is_cut})")
    jobs = "jobs j INDEXED BY jobs_by_category"
    tables = f"categories c CROSS JOIN {jobs} ON j.category = c.id {PLAIN_RUNS.join} CROSS JOIN periods p"
    pairs = f"""SELECT c.id, {_NAMES[by]} AS name, {_counts(selected)} AS counts, c.status, p.low,
            min(p.high, coalesce({_PRESENT_OF_SOURCE}, 0)) AS high
        FROM categories c CROSS JOIN periods p WHERE {where} LIMIT -1"""
    waits = f"""SELECT json_array(count(*), total(high - max(j.first_seen_at, low))) FROM {jobs} {PLAIN_RUNS.join}
        WHERE j.category = pair.id AND j.first_seen_at < high"""
    waiting = f"""SELECT name, counts, status, {RunFlags.NEVER_RAN | RunFlags.WAITING},
            sum(json_extract(waits, '$[0]')), 0, sum(json_extract(waits, '$[0]')), 0,
            total(json_extract(waits, '$[1]')), {", ".join("0" for _ in AMOUNTS)}
        FROM (SELECT *, ({waits}) AS waits FROM ({pairs}) pair WHERE low < high LIMIT -1) GROUP BY 1, 2, 3"""
    return [(waiting, *where.parameters), _run_by_run(selected, by, PLAIN_RUNS, tables, running)]


def _run_by_run(selected: SelectedRuns, by: str | None, runs: Runs, tables: str, where: Where) -> Clause:
    """Returns the query for the sums of some runs. `tables` has their jobs `j`, categories `c` and periods `p`."""
    run = runs.columns
    on_host, *hosts = conditions.matches(run["host"], selected.selector.hosts) if selected.selector.hosts else ("1",)
    present = f"coalesce({_PRESENT_OF_LOG if selected.is_by_log else _PRESENT_OF_SOURCE}, 0)"
    start, queued = run["started_at"], run["queued_at"]
    end = f"coalesce({run['ended_at']}, max({present}, {start}))"
    same = ", ".join(f"{run[name]} AS {name}" for name in ("flags", "queued_at", "started_at", *FIGURES))
    rows = f"""SELECT j.id AS job, {run["host"] if by == "host" else _NAMES[by]} AS name, c.status, p.low, p.high,
            CASE WHEN j.id IN dag_jobs THEN '{Counts.OUTCOMES}' ELSE {_counts(selected)} END AS counts,
            {same}, {end} AS ended_at,
            CASE WHEN {run["ended_at"]} IS NULL THEN {end} - {start} ELSE {run["seconds"]} END AS seconds,
            CASE WHEN {start} < {NOT_YET} THEN {start} ELSE {present} END AS waited_until,
            {run["is_last"]} AND j.since >= p.low AND j.since < p.high AND c.status IN {sql_list(FINAL)} AS has_ended
        FROM {tables} WHERE {where} AND {on_host}
        AND (coalesce({queued}, {start}) < p.high OR j.since < p.high) AND max({end}, j.since) >= p.low LIMIT -1"""
    parts = f"""SELECT *, {_overlap("queued_at", "waited_until")} AS wait,
            ({_is_in_period("queued_at", "waited_until")}) IS 1 AS has_waited,
            {_is_in_period("started_at", "ended_at")} AND NOT flags & {RunFlags.NEVER_RAN} AS has_run,
            CASE WHEN ended_at > started_at THEN {_overlap("started_at", "ended_at")} / (ended_at - started_at)
                ELSE (started_at >= low AND started_at < high) * 1.0 END / host_count AS part
        FROM ({rows}) LIMIT -1"""
    count = "sum({})" if runs is PLAIN_RUNS else "count(DISTINCT CASE WHEN {} THEN job END)"
    counted = {"jobs": "has_waited OR has_run OR has_ended", "ran": "has_run"}
    counted |= {"waited": "has_waited", "ended": "has_ended"}
    query = f"""SELECT name, counts, status, flags,
            {", ".join(f"{count.format(condition)} AS {name}" for name, condition in counted.items())},
            total(wait) AS queue_seconds,
            {", ".join(f"total({amount.format(part='part')}) AS {name}" for name, amount in AMOUNTS.items())}
        FROM ({parts}) GROUP BY 1, 2, 3, 4"""
    parameters = [*where.parameters, *hosts]
    return query, *parameters


def _counts(selected: SelectedRuns) -> str:
    is_whole = "c.role IS NOT NULL" if selected.whole_packs is None else "c.pack IN whole_packs"
    return f"""CASE WHEN ({is_whole}) IS NOT 1 THEN '{Counts.ALL}'
        WHEN c.role = '{Role.TASK}' THEN '{Counts.WORK}' ELSE '{Counts.SLOTS}' END"""


def _overlap(start: str, end: str) -> str:
    return f"max(0.0, min({end}, high) - max({start}, low)) * 1.0"


def _is_in_period(start: str, end: str) -> str:
    """A span of no length is in the period that has its moment."""
    return f"{start} < high AND ({end} > low OR {start} >= low)"
