"""Turns jobs into rows and back. A job is indexed columns and one packed record, with its shared labels kept apart."""

import itertools
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from msgspec import NODEFAULT, DecodeError, Struct, defstruct, field, json, msgpack
from msgspec.structs import astuple, fields

from monitor.model.ids import ClusterId, cluster_order, split_id
from monitor.model.problems import Diagnosis
from monitor.model.status import FINAL, JobStatus
from monitor.rules.jobs.id_reuse import cluster_began_at
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.event_rows import DAMAGED_REASON
from monitor.store.job_counts import CountChange, CountChanges, CountKey
from monitor.store.usage_sums import UsageRows, uncount_writes
from monitor.store.writes import NULL, BulkInsert, Write, digest

# What to join to `jobs j` to read a job, and the columns for `decode_job`.
JOB_JOINS = "CROSS JOIN categories jc ON jc.id = j.category CROSS JOIN log_sets jl ON jl.id = j.log_set"
JOB_COLUMNS = """j.cluster, j.proc, j.id, j.category, j.log_set, j.source, jc.status, jc.owner, jc.batch, jc.dag,
    hex(jl.paths), hex(j.record), j.name, j.submission, j.since, j.first_seen_at, jc.pack, j.allocation,
    CASE WHEN j.allocation IS NOT NULL
        THEN (SELECT ja.job FROM allocations ja WHERE ja.pack = jc.pack AND ja.number = j.allocation) END"""
_COLUMNS = 25
_FIRST_PACKED_FIELD = TrackedJob.__struct_fields__.index("id")
_STATUSES = {status.value: status for status in JobStatus}


class JobRows:
    """Collects the jobs of one commit, with what they change in the counts."""

    def __init__(self, stored_at: float) -> None:
        self._stored_at = stored_at
        self._values: list[Any] = []
        self._counts = CountChanges()
        self._usage = UsageRows()
        self._replaced: list[int | None] = []
        self._categories: dict[int, tuple[object, ...]] = {}
        self._log_sets: dict[int, tuple[str | None, ...]] = {}
        # Most jobs of a commit are counted in the same place as some job before them.
        self._places: dict[tuple[object, ...], tuple[CountKey, CountChange]] = {}

    def add(self, jobs: Sequence[TrackedJob], stored_at: float | None = None) -> None:
        """Adds these jobs as they are now. Each must have its row, and is then taken to be stored."""
        values, places, counts, stored_at = self._values, self._places, self._counts, stored_at or self._stored_at
        self._usage.add(jobs)
        for job in jobs:
            (cluster, index), since = split_id(job.id), job.since
            shared = (
                job.status,
                since // 3600,
                cluster,
                job.source,
                job.owner,
                job.batch,
                job.dag,
                job.log,
                job.seen_in_logs,
                job.problem and job.problem.kind,
                job.pack,
                job.rerun_by,
            )
            key, change = places.get(shared) or places.setdefault(shared, self._place_of(job))
            if job.counted_in is not None:
                counts[job.counted_in].jobs -= 1
                self._replaced.append(job.row)
            job.counted_in = key
            change.jobs += 1
            if since < change.earliest:
                change.earliest = since
            if since > change.latest:
                change.latest = since
            values += (
                job.row,
                key[0],
                key[1],
                job.source,
                cluster,
                index,
                job.id,
                job.submission,
                job.first_seen_at,
                since,
                stored_at,
                cluster_began_at(job, index) or NULL,
                job.starts,
                0 if job.eviction is None else 1,
                (job.attempts[-1].host if job.attempts else None) or NULL,
                NULL if job.started_at is None else job.started_at,
                NULL if job.wall_seconds is None else job.wall_seconds,
                NULL if job.cpu_seconds is None else job.cpu_seconds,
                NULL if job.memory_bytes is None else job.memory_bytes,
                NULL if job.requested_cpus is None else job.requested_cpus,
                NULL if job.requested_gpus is None else job.requested_gpus,
                NULL if job.requested_memory_bytes is None else job.requested_memory_bytes,
                NULL if job.allocation_number is None else job.allocation_number,
                NULL if job.problem is None else bytearray(_pack(job.problem)),
                bytearray(_pack(astuple(job)[_FIRST_PACKED_FIELD:])),
            )

    def highest_id(self) -> tuple[bool, ClusterId, int]:
        """Returns the highest `id_order` among the jobs that were added."""
        clusters, indexes = self._values[4::_COLUMNS], self._values[5::_COLUMNS]
        highest = max(set(clusters), key=cluster_order)
        return *cluster_order(highest), max(itertools.compress(indexes, [each == highest for each in clusters]))

    def writes(self) -> list[Write]:
        """Returns the writes that store the jobs, their labels, their counts and their use."""
        log_sets = [(id, json.encode(paths).decode()) for id, paths in self._log_sets.items()]
        members = [(path, id) for id, paths in self._log_sets.items() for path in paths if path is not None]
        return [
            *uncount_writes(self._replaced),
            BulkInsert("INSERT OR REPLACE INTO jobs VALUES {}", _COLUMNS, self._values),
            *self._usage.writes(),
            BulkInsert.of_rows("INSERT OR IGNORE INTO log_sets VALUES {}", log_sets),
            BulkInsert.of_rows("INSERT OR IGNORE INTO log_set_members VALUES {}", members),
            *self._counts.writes(self._categories, self._stored_at),
        ]

    def _place_of(self, job: TrackedJob) -> tuple[CountKey, CountChange]:
        dag_cluster = split_id(job.dag)[0] if job.dag else None
        hour, problem = int(job.since // 3600), job.problem and job.problem.kind
        role = job.pack and ("task" if job.is_task else "allocation")
        names = job.owner, job.batch, job.dag, dag_cluster
        labels = job.source, job.status, *names, hour, problem, job.pack, role, job.rerun_by
        paths = job.log, *(path for path in job.seen_in_logs if path != job.log)
        key = digest(labels), digest(paths), split_id(job.id)[0]
        self._categories[key[0]], self._log_sets[key[1]] = labels, paths
        return key, self._counts[key]


def decode_job(row: Sequence[Any]) -> tuple[TrackedJob, bool]:
    """Makes the job from a row of `JOB_COLUMNS`, and says whether its packed record is damaged.

    A damaged job keeps what its columns say, so that it is still listed and its next events still apply.
    """
    cluster, _, id, category, log_set, source, status, owner, batch, dag, paths_hex, record_hex = row[:12]
    log, logs = _decode_paths(paths_hex)
    shared = source, _STATUSES[status], owner, batch, dag, log, logs, id, (category, log_set, cluster)
    try:
        job, is_damaged = TrackedJob(*shared, *astuple(_unpack(bytes.fromhex(record_hex)))), False
    except (DecodeError, UnicodeDecodeError):
        job, is_damaged = TrackedJob(*shared, *row[12:16]), True
        mark_damaged(job)
    # A task is moved, and its allocation submitted, without a change to its record.
    job.pack, job.allocation_number, job.allocation = row[16:19]
    return job, is_damaged


@lru_cache(maxsize=1024)
def decode_diagnosis(diagnosis_hex: str) -> Diagnosis | None:
    """Makes a job's problem from `hex(j.diagnosis)`. It returns None for a job that is well, and for damage."""
    try:
        return msgpack.decode(bytes.fromhex(diagnosis_hex), type=Diagnosis)
    except (DecodeError, UnicodeDecodeError):
        return None


def mark_damaged(job: TrackedJob) -> None:
    """Completes a job of which only the indexed columns could be read."""
    job.reason, job.status_as_of, job.last_evidence_at = DAMAGED_REASON, job.since, job.since
    job.ended_at = job.since if job.status in FINAL else None


@lru_cache(maxsize=256)
def _decode_paths(paths_hex: str) -> tuple[str | None, tuple[str, ...]]:
    """Returns the log that a job's record names, and all of its logs. Damaged paths are not known."""
    try:
        paths = json.decode(bytes.fromhex(paths_hex), type=tuple[str | None, ...])
    except (DecodeError, UnicodeDecodeError):
        return None, ()
    return paths[0], tuple(path for path in paths if path is not None)


def _packed_job_type() -> type[Struct]:
    """Makes a struct of the fields of `TrackedJob` that are packed, with their types and defaults."""
    packed = []
    for each in fields(TrackedJob)[_FIRST_PACKED_FIELD:]:
        default = each.default if each.default_factory is NODEFAULT else field(default_factory=each.default_factory)
        packed.append((each.name, each.type, default))
    return defstruct("PackedJob", packed, array_like=True, gc=False)


_pack = msgpack.Encoder().encode
_unpack = msgpack.Decoder(_packed_job_type()).decode
