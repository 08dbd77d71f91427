"""A selector as SQL. Every value travels as a parameter."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from monitor.model.selector import IdPattern, Selector
from monitor.model.status import JobStatus

EACH = "(SELECT value FROM json_each(?))"
# For `events e`. A group's event is stored against one of its jobs, so that selectors apply to it.
ABOUT_ONE_JOB = "(e.status IS NOT NULL OR json_extract(CAST(e.record AS TEXT), '$.job') IS NOT NULL)"
# An id means its latest submission.
_IS_LATEST = """NOT EXISTS (
    SELECT 1 FROM jobs n INDEXED BY jobs_by_id
    WHERE n.cluster = j.cluster AND n.proc = j.proc AND n.id != j.id AND n.source = j.source
    AND (n.born, n.id) > (j.born, j.id))"""
# A cluster's id also leaves out what is left of an older cluster. Polls date a cluster by any job that has a global id;
# one without is a job that was run again. In a log, a factory's jobs are born one by one, so only a second job 0 tells.
_IS_OF_LATEST_CLUSTER = """NOT EXISTS (
    SELECT 1 FROM jobs n INDEXED BY jobs_by_birth
    WHERE n.cluster = j.cluster AND n.source = j.source AND n.born > max(j.since, j.born)
    AND n.log IS NULL AND instr(n.memory, CAST('"global_id":' AS BLOB))
) AND NOT EXISTS (
    SELECT 1 FROM jobs n INDEXED BY jobs_by_id
    WHERE n.cluster = j.cluster AND n.proc = 0 AND n.source = j.source AND n.born > j.since
    AND (instr(n.memory, CAST('"global_id":' AS BLOB)) OR NOT instr(n.memory, CAST('"polled":' AS BLOB)))
    AND EXISTS (SELECT 1 FROM jobs o INDEXED BY jobs_by_id
                WHERE o.cluster = n.cluster AND o.proc = 0 AND o.source = n.source AND o.id != n.id))"""
# Each id is [source or null, cluster, proc].
_IS_NAMED = """j.id IN (
    SELECT k.id FROM json_each(?) w CROSS JOIN jobs k INDEXED BY jobs_by_id
    WHERE k.cluster = json_extract(w.value, '$[1]') AND k.proc = json_extract(w.value, '$[2]')
    AND k.source = coalesce(json_extract(w.value, '$[0]'), k.source))"""

# A condition and its parameters.
Clause = tuple[str, *tuple[Any, ...]]


class Where:
    def __init__(self) -> None:
        self._clauses: list[str] = []
        self.parameters: list[Any] = []

    def add(self, clause: str, *parameters: Any) -> None:
        self._clauses.append(f"({clause})")
        self.parameters += parameters

    def any_of(self, clause: str, values: Iterable[Any]) -> None:
        """Each `?` in the clause stands for all the values. No values means no condition."""
        if given := list(values):
            self.add(clause, *[listed(given)] * clause.count("?"))

    def either(self, clauses: list[Clause]) -> None:
        if clauses:
            self.add(" OR ".join(f"({each[0]})" for each in clauses), *(v for each in clauses for v in each[1:]))

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"


def of_jobs(selector: Selector) -> Where:
    """For `jobs j`."""
    where = _of_labels(selector, "j")
    where.any_of(f"j.status IN {EACH}", selector.statuses)
    if selector.ids:
        where.add(_IS_LATEST)
        where.either(_of_ids(selector.ids))
    if selector.dags:
        where.either([in_clusters("j", "dag", selector.dags), in_clusters("j", "cluster", selector.dags)])
    add_since_and_logs(where, selector)
    return where


def of_kinds(selector: Selector) -> Where:
    """For `kinds k`: those that can hold a selected job, but for a DAG's own job."""
    where = _of_labels(selector, "k")
    where.any_of(f"k.status IN {EACH}", selector.statuses)
    if selector.dags:
        where.add(*in_clusters("k", "dag", selector.dags))
    if selector.since:
        where.add("k.hour >= CAST(? / 3600 AS INTEGER)", selector.since.timestamp())
    return where


def add_since_and_logs(where: Where, selector: Selector) -> None:
    """For `jobs j`: what its kind leaves open."""
    if selector.since:
        where.add("j.since >= ?", selector.since.timestamp())
    where.any_of(f"EXISTS (SELECT 1 FROM job_logs WHERE job = j.id AND +log IN {EACH})", selector.logs)


def of_events(selector: Selector) -> Where:
    """For `events e LEFT JOIN jobs j`. Status and time are the event's own."""
    where = of_jobs(replace(selector, sources=(), statuses=(), since=None))
    if selector.ids and all(pattern.proc is not None for pattern in selector.ids):
        where.add(ABOUT_ONE_JOB)
    where.any_of(f"e.source IN {EACH}", selector.sources)
    where.any_of(f"e.status IN {EACH}", selector.statuses)
    if selector.since:
        where.add("e.time >= ?", selector.since.timestamp())
    return where


def of_factories(selector: Selector) -> Where:
    """For `factories j`: those with jobs left to make, whether open or abandoned."""
    where = _of_labels(selector, "j")
    where.add("coalesce(j.unmade, 1) > 0")
    if selector.ids:
        where.add(*in_clusters("j", "cluster", [pattern for pattern in selector.ids if pattern.proc is None]))
    if selector.dags:
        where.add(*in_clusters("j", "dag", selector.dags))
    if selector.since:
        where.add("j.since >= ?", selector.since.timestamp())
    where.any_of(f"j.log IN {EACH}", selector.logs)
    where.any_of(f"'{JobStatus.UNMATERIALIZED}' IN {EACH}", selector.statuses)
    return where


def in_clusters(table: str, column: str, patterns: Sequence[IdPattern]) -> Clause:
    """The first half is for an index, and the second for the patterns that name a source."""
    names = listed(f"{pattern.source or ''}/{pattern.cluster}" for pattern in patterns)
    number = f"{table}.{column}"
    return (
        f"{number} IN {EACH} AND ('/' || {number} IN {EACH} OR {table}.source || '/' || {number} IN {EACH})",
        listed(pattern.cluster for pattern in patterns),
        names,
        names,
    )


def _of_ids(ids: Sequence[IdPattern]) -> list[Clause]:
    clauses: list[Clause] = []
    if jobs := [pattern for pattern in ids if pattern.proc is not None]:
        clauses.append((_IS_NAMED, listed(jobs)))
    if clusters := [pattern for pattern in ids if pattern.proc is None]:
        condition, *parameters = in_clusters("j", "cluster", clusters)
        clauses.append((f"{condition} AND {_IS_OF_LATEST_CLUSTER}", *parameters))
    return clauses


def _of_labels(selector: Selector, table: str) -> Where:
    where = Where()
    where.any_of(f"+{table}.source IN {EACH}", selector.sources)
    where.any_of(f"{table}.owner IN {EACH}", selector.owners)
    # A batch's own name selects it even if that has brackets. SQLite negates a set with ^, and shells with !.
    clauses: list[Clause] = [(f"{table}.batch IN {EACH}", listed(selector.batches))] if selector.batches else []
    if globs := [batch.replace("[!", "[^") for batch in selector.batches if set(batch) & set("*?[")]:
        clauses.append((f"EXISTS (SELECT 1 FROM json_each(?) WHERE {table}.batch GLOB value)", listed(globs)))
    where.either(clauses)
    return where


def listed(values: Iterable[Any]) -> str:
    return json.encode(list(values)).decode()
