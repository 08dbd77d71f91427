"""Gives the jobs and events of a store of format 5 their problems, which that format did not keep."""

import copy
import sqlite3
from collections.abc import Callable

from msgspec import DecodeError, json

from monitor.model.evidence import Hold
from monitor.model.records import Event, Problem
from monitor.model.status import NEVER_SATISFIED, JobStatus
from monitor.rules.advice.commands import to_problem
from monitor.rules.advice.diagnosis import diagnose
from monitor.rules.advice.problem_table import ProblemTable
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store.job_rows import JOB_COLUMNS, JOB_JOINS, decode_job

_MAY_HAVE_PROBLEM = frozenset({JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED, JobStatus.BLOCKED})
_BEFORE_LAST_TRANSITION = """SELECT CAST(record AS BLOB) FROM old.events
    WHERE job = ? AND status IS NOT NULL ORDER BY seq DESC LIMIT 1 OFFSET 1"""


class OldProblems:
    """Diagnoses during an upgrade. `db` is the new store, with the old one attached as `old`."""

    def __init__(self, db: sqlite3.Connection, table_of: Callable[[str], ProblemTable]) -> None:
        self._db, self._table_of = db, table_of

    def add_to(self, job: TrackedJob) -> None:
        """Sets a converted job's problem, and the parts of its story that this rests on."""
        if job.starts == 1 and len(job.hosts) > 1 and not job.seen_in_logs:
            # A poll has listed the nodes that it ran on, and its request is that of them all.
            job.requested_nodes = len(job.hosts)
        if job.status is JobStatus.REMOVED:
            job.hold_before_removal = self._hold_before_removal(job)
        job.problem = diagnose(job, self._table_of(job.source))

    def of_event(self, job_row: int | None, event: Event) -> Problem | None:
        """Returns the problem that a job had just after one of its transitions. The job must have been converted."""
        if event.to not in _MAY_HAVE_PROBLEM or event.job is None:
            return None
        row = self._db.execute(
            f"SELECT {JOB_COLUMNS} FROM main.jobs j {JOB_JOINS} WHERE j.id = ?", [job_row]
        ).fetchone()
        job = decode_job(row)[0] if row else None
        if job and job.status is event.to and abs(job.since - event.time.timestamp()) < 1:
            diagnosis = job.problem
        else:
            hold = Hold(event.reason, event.hold_code)
            # The job's request may have been raised since, unless it was removed in this very hold.
            is_unchanged = job is not None and job.hold_before_removal == hold
            then = copy.copy(job) if job and is_unchanged else TrackedJob.new(event.source, event.job, "", 0)
            then.status, then.reason, then.hold_code = JobStatus(event.to), event.reason, event.hold_code
            then.exit_code, then.signal = event.exit_code, event.signal
            diagnosis = diagnose(then, self._table_of(event.source))
        return to_problem(diagnosis, event.source, event.job) if diagnosis else None

    def _hold_before_removal(self, job: TrackedJob) -> Hold | None:
        row = self._db.execute(_BEFORE_LAST_TRANSITION, [job.row]).fetchone()
        try:
            event = json.decode(row[0], type=Event) if row else None
        except (DecodeError, UnicodeDecodeError):
            return None
        if event and (event.to is JobStatus.HELD or event.reason == NEVER_SATISFIED):
            return Hold(event.reason, event.hold_code)
        return None
