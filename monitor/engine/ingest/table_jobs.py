"""Gives each job that was submitted from a table its row: its `params`, its command and its output's paths."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from monitor.model.control import JobDescription
from monitor.model.ids import ClusterId, split_id
from monitor.model.observations import Factory
from monitor.model.pacing import let_other_tasks_run
from monitor.model.row_jobs import LINE_SHELL, template
from monitor.rules.jobs.details import shortened_command
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import param_tables, submit_records
from monitor.store.database import Database
from monitor.store.submit_records import CLOCK_SLACK_SECONDS, SubmitRecord

# A few milliseconds' work.
_JOBS_AT_ONCE = 1000


class TableJobs:
    """Fills in one source's jobs from the stored tables. Only the ids of the tables' clusters stay in memory."""

    def __init__(self, db: Database, source_jobs: SourceJobs) -> None:
        self._db, self._source_jobs = db, source_jobs
        self.clusters: set[ClusterId] = set()

    async def load_clusters(self) -> None:
        """Learns from the store which clusters were submitted from a table."""
        self.clusters = await submit_records.table_clusters(self._db, self._source_jobs.source)

    async def fill_in(self, jobs: Iterable[TrackedJob]) -> list[TrackedJob]:
        """Gives their rows to those of these jobs that are from a table and lack them, and returns those."""
        if not (clusters := self.clusters):
            return []
        lacking = [job for job in jobs if job.params is None and split_id(job.id)[0] in clusters]
        if not lacking:
            return []
        by_cluster = defaultdict(list)
        for job in lacking:
            by_cluster[split_id(job.id)[0]].append(job)
        records = await submit_records.of_clusters(self._db, self._source_jobs.source, by_cluster)
        for record in sorted(records, key=lambda record: record.context.time, reverse=True):
            if record.rerun:
                await self._fill_in_reruns(
                    record, (job for each in record.clusters for job in by_cluster.get(each, ()))
                )
                continue
            first_rows = record.first_rows or [0] * len(record.clusters)
            for cluster, first_row in zip(record.clusters, first_rows, strict=True):
                of_cluster = by_cluster.get(cluster, [])
                for start in range(0, len(of_cluster), _JOBS_AT_ONCE):
                    own = [job for job in of_cluster[start : start + _JOBS_AT_ONCE] if self._lacks_row_of(job, record)]
                    await self._fill_in_rows(record, {first_row + split_id(job.id)[1]: job for job in own})
                    await let_other_tasks_run()
        return [job for job in lacking if job.params is not None]

    def _lacks_row_of(self, job: TrackedJob, record: SubmitRecord) -> bool:
        factory = self._source_jobs.factories.get(split_id(job.id)[0])
        return job.params is None and is_from(job, record, self._source_jobs.jobs.get(job.id, ()), factory)

    async def _fill_in_reruns(self, record: SubmitRecord, jobs: Iterable[TrackedJob]) -> None:
        """Gives each new try the row of the job's first try, or else the command of the try before."""
        assert record.rerun
        new_tries = record.rerun.by_new_id(record.clusters)
        fillers = [
            row_filler(each.description, each.command, each.columns, each.context.workdir)
            for each in record.rerun.origins
        ]
        for count, job in enumerate(jobs, 1):
            if (new := new_tries.get(job.id)) and self._lacks_row_of(job, record):
                if new.values and new.origin is not None:
                    fillers[new.origin](job, new.values)
                else:
                    job.params, job.command = {}, new.command or job.command
            if count % _JOBS_AT_ONCE == 0:
                await let_other_tasks_run()

    async def _fill_in_rows(self, record: SubmitRecord, jobs_by_row: dict[int, TrackedJob]) -> None:
        request = record.request
        if not (jobs_by_row and request and request.table_id):
            return
        columns, rows = await param_tables.rows_at(self._db, request.table_id, jobs_by_row)
        fill_in = row_filler(request, record.command, columns, record.context.workdir)
        for number, row in rows.items():
            fill_in(jobs_by_row[number], row)


def row_filler(
    request: JobDescription, command: Sequence[str], columns: Sequence[str], workdir: str
) -> Callable[[TrackedJob, Sequence[str]], None]:
    """Returns a function that gives a job its row's values. `command` is what it runs if the request has none."""
    words = [template(word, columns) for word in request.command or command]
    given = {"stdout": request.stdout, "stderr": request.stderr}
    paths = {name: template(path, columns) for name, path in given.items() if path}

    def fill_in(job: TrackedJob, row: Sequence[str]) -> None:
        if request.commands:
            job.params, job.command = {}, shortened_command((*LINE_SHELL, *row))
            return
        job.params = dict(zip(columns, row, strict=True))
        job.command = shortened_command(tuple(fill(*row) for fill in words)) or job.command
        for name, fill in paths.items():
            if path := fill(*row):
                setattr(job, name, os.path.normpath(os.path.join(workdir, path)))
                job.labels_from_row += (name,)

    return fill_in


def is_from(job: TrackedJob, record: SubmitRecord, submissions: Sequence[TrackedJob], factory: Factory | None) -> bool:
    """Returns whether that submit made the job, and not just another with the same id.

    `submissions` are all the jobs that have had the id, and `factory` is their cluster's.
    """
    earliest, logs = record.context.time - CLOCK_SLACK_SECONDS, {job.log, *job.seen_in_logs}
    if any(os.path.dirname(path) == record.context.folder for path in (job.log, job.stdout) if path):
        return True
    if job.first_seen_at < earliest:
        return False
    if any(earliest <= other.first_seen_at < job.first_seen_at for other in submissions):
        return False
    # A log dates a factory's job by when it was made, which can be days later.
    is_from_its_factory = factory is not None and not logs.isdisjoint(record.logs)
    return is_from_its_factory or job.first_seen_at <= record.done_by + CLOCK_SLACK_SECONDS
