"""A cluster of the local queue while the runner has it: its unended jobs, and the changes that are not yet on disk."""

import contextlib
import heapq
import json
import os
import time
from typing import Any, Dict, List, Optional

from .journal import Journal, Line
from .queue_cluster_files import FACTORY, JOURNAL, MAX_UNENDED, REASONS, RECORDS, ROWS, ClusterFiles
from .queue_folder import write_json
from .queue_records import (
    BLOCKED,
    COMPLETED,
    ENDED,
    IDLE,
    NEVER_SATISFIED,
    RECORD_BYTES,
    STATUS_NAMES,
    JobRecord,
)


class Cluster:
    """The jobs of one submit. Nothing that is done to them is on disk, or in the journal, before `commit`."""

    def __init__(self, files: ClusterFiles) -> None:
        self.files, self.number, self.spec = files, files.number, files.spec
        self.unended: Dict[int, JobRecord] = {}
        self.made = self.running = 0
        self.factory = files.factory_state()
        self.has_failure = bool(self.factory.get("removed"))
        # Whether the jobs that it waits for have all succeeded. None while that is open.
        self.is_satisfied: Optional[bool] = None if self.spec["after_ok"] else True
        # A heap of indexes. Some may have left `idle` since.
        self._idle: List[int] = []
        self._changed: Dict[int, JobRecord] = {}
        self._journal = Journal(files.path(JOURNAL), cluster=self.number, token=self.spec["token"])
        self._lines: List[Line] = []
        self._next_row_offset = 0
        self._last_reason = ("", 0)
        self._load()

    @property
    def has_more_to_make(self) -> bool:
        return self.made < self.spec["count"] and not self.factory.get("removed")

    @property
    def has_ended(self) -> bool:
        return not (self.unended or self.has_more_to_make)

    def next_idle(self) -> Optional[JobRecord]:
        """Returns the job whose turn it is, or None if none may start."""
        if self.running >= (self.spec["max_running"] or self.spec["count"]):
            return None
        while self._idle:
            job = self.unended.get(self._idle[0])
            if job and job.status == IDLE:
                return job
            heapq.heappop(self._idle)
        return None

    def jobs_due(self) -> int:
        """Returns how many of the remaining jobs should be made now."""
        if not self.has_more_to_make or self.factory.get("held"):
            return 0
        return max(min(int(self.spec["count"]) - self.made, MAX_UNENDED - len(self.unended)), 0)

    def make_jobs(self) -> None:
        """Makes the jobs that are due."""
        count = self.jobs_due()
        if not count:
            return
        # Room for the records is taken first, so that a full disk stops no job that has been made.
        with open(self.files.path(RECORDS), "r+b") as file:
            file.seek(self.made * RECORD_BYTES)
            file.write(bytes(count * RECORD_BYTES))
        if not self.made:
            self.tell_of_factory(is_open=True)
        request = dict(self.spec["request"], **self.factory.get("request", {}))
        for _ in range(count):
            job = self.unended[self.made] = JobRecord(self.made)
            self.made += 1
            job.submitted, job.row_offset = int(time.time()), self._next_row_offset
            self._pass_row(job)
            for name, value in request.items():
                setattr(job, name, value)
            self.enqueue(job, "submitted", labels=self.files.labels(self.files.row(job)), request=request)

    def enqueue(self, job: JobRecord, event: str, **fields: Any) -> None:
        """Makes a job idle, or blocked if the jobs that it waits for have not succeeded."""
        reason = NEVER_SATISFIED if self.is_satisfied is False else None
        self.change(job, event, IDLE if self.is_satisfied else BLOCKED, reason, **fields)

    def settle_dependency(self, is_satisfied: bool) -> None:
        """Takes the news that the jobs that it waits for have all succeeded, or that they never will."""
        self.is_satisfied = is_satisfied
        for job in self.unended.values():
            if job.status == BLOCKED and (is_satisfied or not job.reason_offset):
                self.enqueue(job, "dependency")

    def change(self, job: JobRecord, event: str, status: int, reason: Optional[str] = None, **fields: Any) -> None:
        """Gives a job a status. `fields` are added to the event's line in the journal."""
        job.status, job.stopping_as = status, 0
        job.since = job.submitted if event == "submitted" else int(time.time())
        self.set_reason(job, reason)
        if status == IDLE:
            heapq.heappush(self._idle, job.index)
        elif status in ENDED:
            del self.unended[job.index]
            self.has_failure |= status != COMPLETED
        fields.update(job.outcome(), job=self.files.job_id(job.index), status=STATUS_NAMES[status])
        self._tell(event, job.since, dict(fields, reason=reason) if reason else fields)

    def set_reason(self, job: JobRecord, reason: Optional[str]) -> None:
        """Sets a job's reason, and marks its record as changed."""
        self._changed[job.index] = job
        if reason and reason != self._last_reason[0]:
            # On a full disk the job does without its reason.
            with contextlib.suppress(OSError), open(self.files.path(REASONS), "ab", buffering=0) as file:
                offset = file.tell() + 1
                file.write(f"\n{json.dumps(reason)}".encode())
                self._last_reason = reason, offset
        job.reason_offset = self._last_reason[1] if reason == self._last_reason[0] else 0

    def change_request(self, job: JobRecord, figures: Dict[str, int]) -> None:
        """Changes what a job that has not started asks for. Polls tell of it."""
        for name, value in figures.items():
            setattr(job, name, value)
        self._changed[job.index] = job

    def change_factory(self, **changes: Any) -> None:
        """Records what is done to the jobs that are yet to be made."""
        write_json(self.files.path(FACTORY), dict(self.factory, **changes))
        self.factory.update(changes)
        self.has_failure |= bool(changes.get("removed"))

    def tell_of_factory(self, is_open: bool) -> None:
        """Adds the opening or the closing of the factory to the journal, if the cluster is one."""
        fields = self.files.factory_fields(self.made)
        if fields:
            self._tell("factory", int(time.time()), dict(fields, open=is_open))

    def write_record(self, job: JobRecord) -> None:
        """Writes a record at once, for a change that need not outlast the machine's being on."""
        with open(self.files.path(RECORDS), "r+b", buffering=0) as file:
            os.pwrite(file.fileno(), job.pack(), job.index * RECORD_BYTES)

    def commit(self) -> None:
        """Syncs the changed records to disk, and only then tells of the changes in the journal."""
        if self._changed:
            with open(self.files.path(RECORDS), "r+b", buffering=0) as file:
                for index, job in self._changed.items():
                    os.pwrite(file.fileno(), job.pack(), index * RECORD_BYTES)
                os.fdatasync(file.fileno())
            self._changed.clear()
        if self._lines:
            # Polls make up for the lines that a full disk costs.
            self._journal.append(*self._lines)
            self._lines = []

    def _tell(self, event: str, when: int, fields: Dict[str, Any]) -> None:
        self._lines.append({"event": event, "time": when, **fields})

    def _pass_row(self, job: JobRecord) -> None:
        """Notes that the next job to be made has the row after this job's."""
        if not self.spec["row"]:
            self._next_row_offset = job.row_offset + len(self.files.line_at(ROWS, job.row_offset))

    def _load(self) -> None:
        job = None
        for job in self.files.records():
            if job.status in ENDED:
                self.has_failure |= job.status != COMPLETED
            else:
                self.unended[job.index] = job
        self._idle = [index for index, each in self.unended.items() if each.status == IDLE]
        if job:
            self.made = job.index + 1
            self._pass_row(job)
