"""Keeps the runs of jobs, and what each category's runs add up to, in step with the jobs of every commit.

A job's old figures are taken off the sums and its new ones added, both by SQL, so no record has to be read for it.
A plain job is left out until it has ended, which spares most jobs all but one addition.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import astuple

from monitor.model.selector import Role
from monitor.model.status import JobStatus
from monitor.rules.jobs.runs import NOT_YET, Loss, Run, RunFlags, is_plain, runs_of
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.conditions import EACH, json_list
from monitor.store.writes import NULL, BulkInsert, Write

_RUN_COLUMNS = 3 + len(Run.__struct_fields__)
_PLAIN_CORES = "coalesce(j.requested_cpus, CASE WHEN j.allocation IS NOT NULL THEN 1 END)"
# The columns of `runs`, and how a plain job `j` gives them.
_OF_PLAIN_JOB = {
    "number": "0",
    "flags": f"""CASE WHEN j.started_at IS NULL THEN {RunFlags.NEVER_RAN | RunFlags.WAITING} ELSE
        ({_PLAIN_CORES} IS NULL) * {RunFlags.NO_CORES} + (j.cpu_seconds IS NULL) * {RunFlags.NO_CPU_TIME}
        + (coalesce(j.requested_memory_bytes, 0) = 0) * {RunFlags.NO_MEMORY_REQUEST}
        + (coalesce(j.memory_bytes, 0) = 0) * {RunFlags.NO_MEMORY_USE}
        + (j.wall_seconds IS NULL) * {RunFlags.RUNNING} END""",
    "host": "j.host",
    "queued_at": "j.first_seen_at",
    # A slot is held from before the program starts, while its input is sent.
    "started_at": f"""coalesce(
        max(j.first_seen_at, min(j.started_at, j.since - j.wall_seconds)), j.started_at, {NOT_YET})""",
    "ended_at": f"CASE WHEN j.started_at IS NULL THEN {NOT_YET} WHEN j.wall_seconds IS NOT NULL THEN j.since END",
    "is_last": "1",
    "loss": "0",
    "seconds": "j.wall_seconds * 1.0",
    "cores": _PLAIN_CORES,
    "gpus": "j.requested_gpus",
    "cpu_seconds": "j.cpu_seconds",
    "requested_memory_bytes": "j.requested_memory_bytes",
    "memory_bytes": "j.memory_bytes",
    "host_count": "1",
}
# The columns that `AMOUNTS` need besides `seconds`.
FIGURES = "loss", "cores", "gpus", "cpu_seconds", "requested_memory_bytes", "memory_bytes", "host_count"


class Runs(NamedTuple):
    """One of the two ways to get the runs of the jobs `j`. Each job has its runs in only one."""

    # The SQL for each column of `runs`.
    columns: dict[str, str]
    join: str


PLAIN_RUNS = Runs(_OF_PLAIN_JOB, "CROSS JOIN (SELECT 1) ON NOT EXISTS (SELECT 1 FROM runs WHERE job = j.id)")
STORED_RUNS = Runs({name: f"r.{name}" for name in _OF_PLAIN_JOB}, "CROSS JOIN runs r ON r.job = j.id")
# The amounts of `usage_sums`, each with what a run adds to it. `{part}` is how much of the run is to be counted.
AMOUNTS = {
    "seconds": "{part} * seconds",
    "core_seconds": "{part} * seconds * cores",
    "cpu_seconds": "{part} * cpu_seconds",
    "gpu_seconds": "{part} * seconds * gpus",
    "requested_byte_seconds": "{part} * seconds * requested_memory_bytes",
    "used_byte_seconds": "{part} * seconds * memory_bytes",
    "failed_core_seconds": f"CASE WHEN loss = {Loss.FAILURE} THEN {{part}} * seconds * cores END",
    "evicted_core_seconds": f"CASE WHEN loss = {Loss.EVICTION} THEN {{part}} * seconds * cores END",
}
# The rows of the jobs that run DAGs. They only wait for their nodes, and hold no slot.
DAG_JOBS = """SELECT d.id AS value
    FROM (SELECT DISTINCT source, dag_cluster FROM categories WHERE dag_cluster IS NOT NULL) n
    CROSS JOIN jobs d INDEXED BY jobs_by_id ON d.cluster = n.dag_cluster AND d.source = n.source"""
_SUMMED = ["jobs", *AMOUNTS, "queued_sum", "started_sum"]
_BOUNDS = {"first_queued": "min", "last_queued": "max", "first_started": "min", "last_ended": "max"}
_IS_TASK, _IS_ALLOCATION = f"c.role IS '{Role.TASK}'", f"c.role IS '{Role.ALLOCATION}'"
_HAS_WAITED = f"NOT {_IS_TASK} AND NOT flags & {RunFlags.NO_WAIT | RunFlags.WAITING}"
# The amounts of `pruned_usage`, each with what a row of sums in the category `c` adds to it.
_COUNTERS = {
    "core_seconds": f"(NOT {_IS_TASK}) * core_seconds",
    "cpu_seconds": f"(NOT {_IS_TASK}) * cpu_seconds",
    "gpu_seconds": f"(NOT {_IS_TASK}) * gpu_seconds",
    "failed_core_seconds": f"""(NOT {_IS_ALLOCATION}) * CASE WHEN c.status = '{JobStatus.FAILED}'
        THEN core_seconds - evicted_core_seconds ELSE failed_core_seconds END""",
    "evicted_core_seconds": f"(NOT {_IS_ALLOCATION}) * evicted_core_seconds",
    "queue_seconds": f"({_HAS_WAITED}) * (started_sum - queued_sum)",
    "waits": f"({_HAS_WAITED}) * s.jobs",
}
COUNTERS = tuple(_COUNTERS)


def sums_of(runs: Runs, rows: str, sign: int = 1) -> str:
    """Returns the query for rows like those of `usage_sums`, of the jobs whose rows are the `value`s of a table."""
    columns = ", ".join(f"{value} AS {name}" for name, value in runs.columns.items())
    if runs is STORED_RUNS:
        is_summed, count = "1", "sum(number = 0)"
        amounts = [f"total({each.format(part='1.0 / host_count')})" for each in AMOUNTS.values()]
        started = "total(CASE WHEN queued_at IS NOT NULL THEN started_at END)"
        last = "max(max(coalesce(ended_at, started_at), since))"
    else:
        # This runs for nearly every job that ends, so it leaves out what is the same for all plain jobs.
        is_summed, count = "j.wall_seconds IS NOT NULL", "count(*)"
        amounts = ["0" if "loss" in each else f"total({each.removeprefix('{part} * ')})" for each in AMOUNTS.values()]
        started, last = "total(started_at)", "max(since)"
    sums = zip(_SUMMED, [count, *amounts, "total(queued_at)", started], strict=True)
    return f"""SELECT category, flags, {", ".join(f"{sign} * {each} AS {name}" for name, each in sums)},
            min(queued_at), max(queued_at), min(started_at), {last}
        FROM (SELECT j.category, j.since, {columns} FROM {rows} w CROSS JOIN jobs j ON j.id = w.value {runs.join}
              WHERE {is_summed})
        GROUP BY 1, 2"""


def counters_of(sums: str) -> str:
    """Returns the query for rows like those of `pruned_usage`, from a table like `usage_sums`."""
    return f"""SELECT c.source, coalesce(c.owner, '') AS owner,
            {", ".join(f"total({value}) AS {name}" for name, value in _COUNTERS.items())}
        FROM {sums} s CROSS JOIN categories c ON c.id = s.category GROUP BY 1, 2"""


def _change_sums(runs: Runs, sign: int) -> str:
    changes = [f"{name} = {name} + excluded.{name}" for name in _SUMMED]
    changes += [f"{name} = {pick}({name}, excluded.{name})" for name, pick in _BOUNDS.items()]
    rows = sums_of(runs, "json_each(?)", sign)
    return f"INSERT INTO usage_sums {rows} ON CONFLICT (category, flags) DO UPDATE SET {', '.join(changes)}"


_ADD_PLAIN, _ADD_STORED = _change_sums(PLAIN_RUNS._replace(join=""), 1), _change_sums(STORED_RUNS, 1)
_TAKE_OFF = _change_sums(PLAIN_RUNS, -1), _change_sums(STORED_RUNS, -1)
_DELETE_EMPTY = "DELETE FROM usage_sums INDEXED BY empty_usage_sums WHERE jobs = 0"


class UsageRows:
    """Collects what the jobs of one commit change in `runs` and `usage_sums`."""

    def __init__(self) -> None:
        self._plain: list[int | None] = []
        self._others: list[int | None] = []
        self._values: list[Any] = []

    def add(self, jobs: Iterable[TrackedJob]) -> None:
        """Adds these jobs as they are now. Each must have its row."""
        for job in jobs:
            if is_plain(job):
                if job.wall_seconds is not None:
                    self._plain.append(job.row)
                continue
            self._others.append(job.row)
            runs, flags = runs_of(job)
            for number, run in enumerate(runs):
                self._values += job.row, number, flags
                self._values += [NULL if value is None else value for value in astuple(run)]

    def writes(self) -> list[Write]:
        """Returns the writes that count the jobs. They must follow those that store them."""
        return [
            BulkInsert("INSERT OR REPLACE INTO runs VALUES {}", _RUN_COLUMNS, self._values),
            (_ADD_PLAIN, _one_list(self._plain)),
            (_ADD_STORED, _one_list(self._others)),
        ]


def uncount_writes(rows: list[int | None]) -> list[Write]:
    """Returns the writes that must come before these stored jobs are replaced or deleted."""
    listed = _one_list(rows)
    return [
        *((statement, listed) for statement in _TAKE_OFF),
        (f"DELETE FROM runs WHERE job IN {EACH}", listed),
        (_DELETE_EMPTY, [()] if rows else []),
    ]


def prune_writes(rows: list[int | None]) -> list[Write]:
    """Returns the writes that must come before these jobs are pruned, which keep their use in `pruned_usage`."""
    changes = ", ".join(f"{name} = {name} + excluded.{name}" for name in COUNTERS)
    held_slots = f"(SELECT value FROM json_each(?) EXCEPT {DAG_JOBS})"
    keep = [
        f"""INSERT INTO pruned_usage {counters_of(f"({sums_of(runs, held_slots)})")}
            ON CONFLICT (source, owner) DO UPDATE SET {changes}"""
        for runs in (PLAIN_RUNS, STORED_RUNS)
    ]
    return [*((statement, _one_list(rows)) for statement in keep), *uncount_writes(rows)]


def _one_list(rows: list[int | None]) -> list[tuple[str]]:
    return [(json_list(rows),)] if rows else []
