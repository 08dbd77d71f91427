"""Turns a selector into SQL conditions. Every value travels as a parameter."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import json
from msgspec.structs import replace

from monitor.model.selector import IdPattern, Role, Selector, Tries
from monitor.model.status import JobStatus, RerunBy
from monitor.rules.jobs.runs import RunFlags
from monitor.store import search

# The values of a parameter that `json_list` made. However many they are, they take one of SQLite's few variables.
EACH = "(SELECT value FROM json_each(?))"
# An id means its latest submission.
_IS_LATEST = """NOT EXISTS (
    SELECT 1 FROM jobs n INDEXED BY jobs_by_id WHERE n.cluster = j.cluster AND n.proc = j.proc AND n.source = j.source
    AND n.first_seen_at >= j.first_seen_at AND (n.first_seen_at > j.first_seen_at OR n.id > j.id))"""
# A cluster's id also leaves out what is left of an older cluster. `id_reuse.cluster_began_at` says when one begins.
_IS_OF_LATEST_CLUSTER = """NOT EXISTS (
    SELECT 1 FROM jobs n INDEXED BY jobs_by_cluster_start
    WHERE n.cluster = j.cluster AND n.source = j.source AND n.cluster_began_at > max(j.since, j.first_seen_at))"""
# The rows of the jobs with some ids, each given as [source or null, cluster, proc].
_NAMED_ROWS = """SELECT n.id FROM json_each(?) w CROSS JOIN jobs n INDEXED BY jobs_by_id
    WHERE n.cluster = json_extract(w.value, '$[1]') AND n.proc = json_extract(w.value, '$[2]')
    AND n.source = coalesce(json_extract(w.value, '$[0]'), n.source)"""

# A factory has no label for its pack. One of allocations is known by the key of its submit.
_FACTORY_ROLE = f"""CASE WHEN f.cluster IN (SELECT id FROM packs) THEN '{Role.TASK}'
    WHEN EXISTS (SELECT 1 FROM submit_records s CROSS JOIN allocations a ON a.key = s.key
                 WHERE s.source = f.source AND s.cluster = f.cluster) THEN '{Role.ALLOCATION}'
    ELSE '{Role.ORDINARY}' END"""

# A condition and its parameters.
Clause = tuple[str, *tuple[Any, ...]]


class Where:
    """Conditions that must all hold, with their parameters. As a string it is their SQL."""

    def __init__(self) -> None:
        self._clauses: list[str] = []
        self.parameters: list[Any] = []

    def add(self, clause: str, *parameters: Any) -> None:
        """Adds a condition."""
        self._clauses.append(f"({clause})")
        self.parameters += parameters

    def add_for_values(self, clause: str, values: Iterable[Any]) -> None:
        """Adds a condition whose `EACH` stands for these values. With no values it adds nothing."""
        if given := list(values):
            self.add(clause, json_list(given))

    def add_any(self, clauses: list[Clause]) -> None:
        """Adds the condition that at least one of these holds. With none it adds nothing."""
        if clauses:
            parameters = [value for clause in clauses for value in clause[1:]]
            self.add(" OR ".join(f"({clause[0]})" for clause in clauses), *parameters)

    def __bool__(self) -> bool:
        return bool(self._clauses)

    def __str__(self) -> str:
        return " AND ".join(self._clauses) or "1"


def on_jobs(selector: Selector) -> Where:
    """Returns the selector's conditions on `jobs j`."""
    own = on_own_jobs(selector)
    if selector.tries is not Tries.FOLLOWED:
        return own
    (tables, reruns), where = followed_reruns(selector), Where()
    is_followed: Clause = f"j.id IN (SELECT j.id FROM {tables} WHERE {reruns})", *reruns.parameters
    where.add_any([(str(own), *own.parameters), is_followed])
    return where


def followed_reruns(selector: Selector) -> tuple[str, Where]:
    """Returns the tables and the conditions for the jobs `j` that are selected only as a policy's reruns of others.

    `s.cluster` is the cluster of the job that each comes from. The parameters of the tables come first.
    """
    packs = () if selector.ids else selector.packs
    names = Selector(ids=selector.ids, logs=selector.logs, dags=selector.dags, packs=packs, sources=selector.sources)
    is_named, first = on_own_jobs(names), Where()
    first.add_for_values(f"r.old_cluster IN {EACH}", [pattern.cluster for pattern in names.ids or packs])
    tables = f"""(WITH RECURSIVE later (job, cluster) AS (
            SELECT r.new, j.cluster FROM reruns r CROSS JOIN jobs j ON j.id = r.old
                WHERE r.policy IS NOT NULL AND {first} AND {is_named}
            UNION ALL SELECT r.new, l.cluster FROM later l CROSS JOIN reruns r ON r.old = l.job
                WHERE r.policy IS NOT NULL)
        SELECT job, min(cluster) AS cluster FROM later GROUP BY 1) s CROSS JOIN jobs j ON j.id = s.job"""
    where = on_own_jobs(replace(selector, ids=(), logs=(), dags=(), packs=() if packs else selector.packs))
    where.add(f"NOT ({is_named})", *is_named.parameters)
    where.parameters[:0] = *first.parameters, *is_named.parameters
    return tables, where


def on_own_jobs(selector: Selector) -> Where:
    """Returns the conditions on `jobs j` for the selected jobs other than the `followed_reruns`."""
    where = on_time_and_logs(selector)
    where.add_for_values(f"+j.source IN {EACH}", selector.sources)
    if labels := on_categories(replace(selector, sources=(), dags=(), since=None)):
        where.add(*_in_category(str(labels), *labels.parameters))
    if selector.ids:
        where.add_any(_on_ids(selector.ids))
        where.add(_IS_LATEST)
    if selector.dags:
        where.add_any([is_node_of(selector.dags), in_clusters("j", "cluster", selector.dags)])
    return where


def on_categories(selector: Selector) -> Where:
    """Returns the conditions on `categories c` for those that can hold a selected job, other than a DAG's own job."""
    where = _on_labels(selector, "c")
    where.add_for_values(f"c.status IN {EACH}", selector.statuses)
    where.add_for_values(f"c.problem IN {EACH}", selector.problems)
    where.add_for_values(f"coalesce(c.role, '{Role.ORDINARY}') IN {EACH}", selector.roles)
    if selector.tries is not Tries.EACH:
        is_kept = "c.rerun_by IS NULL" if selector.tries is Tries.LATEST else f"c.rerun_by IS NOT '{RerunBy.POLICY}'"
        where.add(f"NOT ({is_kept})" if selector.only_replaced else is_kept)
    if selector.packs:
        where.add(*in_clusters("c", "pack", selector.packs))
    if selector.dags:
        where.add(*in_clusters("c", "dag_cluster", selector.dags))
    if selector.since:
        where.add("c.hour >= ?", selector.since.timestamp() // 3600)
    return where


def on_time_and_logs(selector: Selector) -> Where:
    """Returns the conditions on `jobs j` that a job's category leaves open."""
    where = Where()
    if selector.since:
        where.add("j.since >= ?", selector.since.timestamp())
    if selector.hosts:
        on_host, *hosts = matches("r.host", selector.hosts)
        is_current = f"(r.ended_at IS NULL OR NOT r.flags & {RunFlags.RUNNING})"
        has_run_there = f"EXISTS (SELECT 1 FROM runs r WHERE r.job = j.id AND {is_current} AND {on_host})"
        where.add(f"{matches('j.host', selector.hosts)[0]} OR {has_run_there}", *hosts, *hosts)
    for clause in search.clauses(selector.search) if selector.search else ():
        where.add(*clause)
    if len(selector.logs) == 1:
        # A pool's event log can be in as many log sets as there are jobs, and a list of them would take long to make.
        where.add("EXISTS (SELECT 1 FROM log_set_members WHERE log = ? AND log_set = j.log_set)", *selector.logs)
    else:
        where.add_for_values(f"+j.log_set IN (SELECT log_set FROM log_set_members WHERE log IN {EACH})", selector.logs)
    return where


def on_events(selector: Selector) -> Where:
    """Returns the selector's conditions on `EVENT_TABLES`. The status, problem and time are the event's own."""
    where = on_jobs(replace(selector, sources=(), statuses=(), problems=(), since=None))
    if names_only_jobs(selector):
        where.add("t.is_about_job")
    where.add_for_values(f"t.source IN {EACH}", selector.sources)
    where.add_for_values(f"t.status IN {EACH}", selector.statuses)
    where.add_for_values(f"t.problem IN {EACH}", selector.problems)
    if selector.since:
        where.add("e.time >= ?", selector.since.timestamp())
    return where


def on_factories(selector: Selector) -> Where:
    """Returns the selector's conditions on `factories f`, for those with jobs left to make, whether open or not."""
    where = _on_labels(selector, "f")
    where.add("coalesce(f.unmade, 1) > 0")
    if selector.ids:
        where.add(*in_clusters("f", "cluster", [pattern for pattern in selector.ids if pattern.proc is None]))
    where.add_for_values(f"{_FACTORY_ROLE} IN {EACH}", selector.roles)
    if selector.packs:
        where.add(*in_clusters("f", "cluster", selector.packs))
    if selector.dags:
        where.add(*in_clusters("f", "dag_cluster", selector.dags))
    if selector.since:
        where.add("f.since >= ?", selector.since.timestamp())
    where.add_for_values(f"f.log IN {EACH}", selector.logs)
    where.add_for_values(f"'{JobStatus.UNMATERIALIZED}' IN {EACH}", selector.statuses)
    if selector.problems or selector.hosts or selector.only_replaced or selector.search:
        # A job that has not been made yet has no problem, host, later try or text of its own.
        where.add("0")
    return where


def names_only_jobs(selector: Selector) -> bool:
    """Returns whether the selector has ids, and none of them is a whole cluster's."""
    return bool(selector.ids) and all(pattern.proc is not None for pattern in selector.ids)


def named_rows(patterns: Sequence[IdPattern]) -> Clause:
    """Returns the query for the rows of every submission of these job ids."""
    return _NAMED_ROWS, json_list(pattern[:3] for pattern in patterns)


def is_node_of(dags: Sequence[IdPattern]) -> Clause:
    """Returns the condition that the job `j` is a node of one of these DAGs."""
    return _in_category(*in_clusters("c", "dag_cluster", dags))


def in_clusters(table: str, column: str, patterns: Sequence[IdPattern]) -> Clause:
    """Returns the condition that a column holds one of these patterns' clusters, on the source that it names."""
    names = json_list(f"{pattern.source or ''}/{pattern.cluster}" for pattern in patterns)
    cluster = f"{table}.{column}"
    # The first test can use an index, and the second is for the patterns that name a source.
    return (
        f"{cluster} IN {EACH} AND ('/' || {cluster} IN {EACH} OR {table}.source || '/' || {cluster} IN {EACH})",
        json_list(pattern.cluster for pattern in patterns),
        names,
        names,
    )


def matches(column: str, globs: Sequence[str]) -> Clause:
    """Returns the condition that a column matches one of these globs. A name matches itself even if it has brackets."""
    is_named = f"{column} IN {EACH}"
    # SQLite negates a set with ^, and shells with !.
    if patterns := [each.replace("[!", "[^") for each in globs if set(each) & set("*?[")]:
        is_matched = f"EXISTS (SELECT 1 FROM json_each(?) WHERE {column} GLOB value)"
        return f"({is_named} OR {is_matched})", json_list(globs), json_list(patterns)
    return is_named, json_list(globs)


def json_list(values: Iterable[Any]) -> str:
    """Returns the parameter for an `EACH`."""
    return json.encode(list(values)).decode()


def sql_list(statuses: Iterable[JobStatus]) -> str:
    """Returns the statuses as a list of SQL literals in brackets."""
    return "(" + ", ".join(f"'{status}'" for status in sorted(statuses)) + ")"


def _in_category(condition: str, *parameters: Any) -> Clause:
    return f"EXISTS (SELECT 1 FROM categories c WHERE c.id = j.category AND {condition})", *parameters


def _on_ids(ids: Sequence[IdPattern]) -> list[Clause]:
    clauses: list[Clause] = []
    if jobs := [pattern for pattern in ids if pattern.proc is not None]:
        query, parameter = named_rows(jobs)
        clauses.append((f"j.id IN ({query})", parameter))
    if clusters := [pattern for pattern in ids if pattern.proc is None]:
        condition, *parameters = in_clusters("j", "cluster", clusters)
        clauses.append((f"{condition} AND {_IS_OF_LATEST_CLUSTER}", *parameters))
    return clauses


def _on_labels(selector: Selector, table: str) -> Where:
    where = Where()
    where.add_for_values(f"+{table}.source IN {EACH}", selector.sources)
    where.add_for_values(f"{table}.owner IN {EACH}", selector.owners)
    if selector.batches:
        where.add(*matches(f"{table}.batch", selector.batches))
    return where
