"""A selector as SQL. Every value travels as a parameter."""

from collections.abc import Iterable
from typing import Any

from msgspec import json
from msgspec.structs import replace

from monitor.model.selector import Selector
from monitor.model.status import JobStatus

_EACH = "(SELECT value FROM json_each(?))"
# For `events e`. A group's event is stored against one of its jobs, so that selectors apply to it.
ABOUT_ONE_JOB = "(e.status IS NOT NULL OR json_extract(CAST(e.record AS TEXT), '$.job') IS NOT NULL)"
# Each id is [source or null, cluster, proc or null].
_IDS = """(SELECT json_extract(value, '$[0]') AS source, json_extract(value, '$[1]') AS cluster,
                  json_extract(value, '$[2]') AS proc FROM json_each(?))"""
# An id means its latest submission. A cluster's id also leaves out the rest of an older, larger cluster.
_LATEST = f"""j.id IN (
    SELECT k.id FROM {_IDS} w CROSS JOIN jobs k INDEXED BY jobs_by_id
    WHERE k.cluster = w.cluster AND k.proc BETWEEN coalesce(w.proc, 0) AND coalesce(w.proc, 1 << 62)
    AND k.source = coalesce(w.source, k.source)
    AND NOT EXISTS (SELECT 1 FROM jobs n INDEXED BY jobs_by_id WHERE n.cluster = k.cluster AND n.proc = k.proc
                    AND n.source = k.source AND (n.born, n.id) > (k.born, k.id))
    AND (w.proc IS NOT NULL OR NOT EXISTS (
        SELECT 1 FROM jobs n INDEXED BY jobs_by_id WHERE n.cluster = k.cluster AND n.proc = 0 AND n.source = k.source
        GROUP BY n.cluster HAVING count(*) > 1 AND max(n.born) > k.since)))"""


class Where:
    def __init__(self) -> None:
        self._clauses: list[str] = []
        self.parameters: list[Any] = []

    def add(self, clause: str, *parameters: Any) -> None:
        self._clauses.append(f"({clause})")
        self.parameters += parameters

    def any_of(self, clause: str, values: Iterable[Any]) -> None:
        """Each `?` in the clause stands for all the values. No values means no condition."""
        if listed := list(values):
            self.add(clause, *[json.encode(listed).decode()] * clause.count("?"))

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"


def of_jobs(selector: Selector) -> Where:
    """For `jobs j`."""
    where = _common(selector)
    where.any_of(_LATEST, selector.ids)
    where.any_of(f"j.status IN {_EACH}", selector.statuses)
    where.any_of(_in_dag("j.dag, j.cluster"), selector.dags)
    seen_in = f"EXISTS (SELECT 1 FROM job_logs WHERE job = j.id AND +log IN {_EACH})"
    where.any_of(f"j.log IN {_EACH} OR {seen_in}", selector.logs)
    return where


def of_events(selector: Selector) -> Where:
    """For `events e LEFT JOIN jobs j`. Status and time are the event's own."""
    where = of_jobs(replace(selector, sources=(), statuses=(), since=None))
    if selector.ids and all(pattern.proc is not None for pattern in selector.ids):
        where.add(ABOUT_ONE_JOB)
    where.any_of(f"e.source IN {_EACH}", selector.sources)
    where.any_of(f"e.status IN {_EACH}", selector.statuses)
    if selector.since:
        where.add("e.time >= ?", selector.since.timestamp())
    return where


def of_factories(selector: Selector) -> Where:
    """For `factories j`: those with jobs left to make, whether open or abandoned."""
    where = _common(selector)
    where.add("coalesce(j.unmade, 1) > 0")
    where.any_of(_matches_id("w.proc IS NULL AND w.cluster = j.cluster"), selector.ids)
    where.any_of(_in_dag("j.dag"), selector.dags)
    where.any_of(f"j.log IN {_EACH}", selector.logs)
    where.any_of(f"'{JobStatus.UNMATERIALIZED}' IN {_EACH}", selector.statuses)
    return where


def _common(selector: Selector) -> Where:
    where = Where()
    where.any_of(f"j.source IN {_EACH}", selector.sources)
    where.any_of(f"j.owner IN {_EACH}", selector.owners)
    # A batch's own name selects it even if that has brackets. SQLite negates a set with ^, and shells with !.
    where.any_of(
        "EXISTS (SELECT 1 FROM json_each(?) WHERE j.batch = value OR j.batch GLOB replace(value, '[!', '[^'))",
        selector.batches,
    )
    if selector.since:
        where.add("j.since >= ?", selector.since.timestamp())
    return where


def _in_dag(columns: str) -> str:
    return _matches_id(f"w.cluster IN ({columns})")


def _matches_id(condition: str) -> str:
    return f"EXISTS (SELECT 1 FROM {_IDS} w WHERE {condition} AND j.source = coalesce(w.source, j.source))"
