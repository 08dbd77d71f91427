"""Reads the files of one cluster of the local queue. It needs no runner, and writes nothing."""

import json
import os
from typing import Any, Dict, Iterator, NamedTuple, Optional

from .queue_folder import QueueFolder, read_json
from .queue_records import RECORD_BYTES, UNMADE, JobRecord

# A cluster has at most this many jobs that have not ended. A larger one is a factory, which makes the rest as they go.
MAX_UNENDED = 5000
SPEC, ROWS, RECORDS, REASONS, FACTORY, JOURNAL = "spec.json", "rows", "records", "reasons", "factory.json", "journal"


class Row(NamedTuple):
    """What one job runs. `env` has the variables that are not those of its whole cluster."""

    command: Any
    env: Dict[str, str]
    stdout: str
    stderr: str


class ClusterFiles:
    """One cluster as it is on disk. No file stays open, as there can be thousands of clusters."""

    def __init__(self, folder: QueueFolder, number: int, spec: Dict[str, Any]) -> None:
        self.number, self.spec = number, spec
        self._path = folder.cluster_path(number)

    @staticmethod
    def load(folder: QueueFolder, number: int) -> "Optional[ClusterFiles]":
        """Returns the cluster with this number, or None if there is none."""
        spec = read_json(os.path.join(folder.cluster_path(number), SPEC))
        return ClusterFiles(folder, number, spec) if spec else None

    def path(self, name: str) -> str:
        return os.path.join(self._path, name)

    def job_id(self, index: int) -> str:
        return f"{self.number}.{index}"

    def made(self) -> int:
        """Returns how many of its jobs have a record."""
        return os.path.getsize(self.path(RECORDS)) // RECORD_BYTES

    def records(self, start: int = 0, stop: Optional[int] = None) -> Iterator[JobRecord]:
        """Yields the records of the jobs in this range of indexes, as far as they have been made."""
        with open(self.path(RECORDS), "rb") as file:
            file.seek(start * RECORD_BYTES)
            for index in range(start, self.spec["count"] if stop is None else stop):
                data = file.read(RECORD_BYTES)
                if len(data) < RECORD_BYTES or data[0] == UNMADE:
                    return
                yield JobRecord(index, data)

    def record(self, index: int) -> Optional[JobRecord]:
        return next(self.records(index, index + 1), None)

    def factory_state(self) -> Dict[str, Any]:
        """Returns what has been done to the jobs that are yet to be made: `held`, `removed`, or a new `request`."""
        return read_json(self.path(FACTORY)) or {}

    def line_at(self, name: str, offset: int) -> bytes:
        with open(self.path(name), "rb") as file:
            file.seek(offset)
            return file.readline()

    def reason(self, job: JobRecord) -> Optional[str]:
        """Returns why the job has its status, if there is a reason."""
        try:
            return str(json.loads(self.line_at(REASONS, job.reason_offset))) if job.reason_offset else None
        except ValueError:
            return None

    def row(self, job: JobRecord) -> Row:
        """Returns what the job runs, with the full paths of its output."""
        spec = self.spec
        command, env, stdout, stderr = spec["row"] or json.loads(self.line_at(ROWS, job.row_offset))
        stem = os.path.join(spec["folder"], self.job_id(job.index))
        stdout, stderr = (
            os.path.normpath(os.path.join(spec["workdir"], path or stem + suffix))
            for path, suffix in ((stdout, ".out"), (stderr, ".err"))
        )
        return Row(command, env, stdout, stderr)

    def labels(self, row: Row) -> Dict[str, str]:
        """Returns the texts that describe a job, by the names of the daemon's fields."""
        return dict(self.spec["labels"], workdir=self.spec["workdir"], stdout=row.stdout, stderr=row.stderr)

    def factory_fields(self, made: int) -> Optional[Dict[str, Any]]:
        """Returns what the daemon is told of the cluster as a factory, or None if it is too small to be one."""
        if self.spec["count"] <= MAX_UNENDED:
            return None
        return {"cluster": self.number, "total": self.spec["count"], "made": made, "labels": self.spec["labels"]}
