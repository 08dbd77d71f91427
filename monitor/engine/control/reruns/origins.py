"""Finds, for ended jobs, the `submit` that made the first try of each, and the job's row in it."""

from collections import defaultdict
from collections.abc import Sequence

from monitor.engine.ingest.table_jobs import is_from
from monitor.model.ids import ClusterId, split_id
from monitor.model.reruns import OldJob, Origin
from monitor.rules.jobs.tracked import TrackedJob
from monitor.store import param_tables, submit_records
from monitor.store.database import Database
from monitor.store.source_store import SourceStore
from monitor.store.submit_records import SubmitRecord


async def add_origins(db: Database, source: str, jobs: Sequence[OldJob]) -> None:
    """Gives their origins, rows and values to those of these jobs whose first try we submitted."""
    store, submissions = SourceStore(db, source), defaultdict[str, list[TrackedJob]](list)
    for tracked in await store.submissions_of([each.job.job for each in jobs]):
        submissions[tracked.id].append(tracked)
    factories = {each.cluster: each for each in await store.factories()}
    unclaimed = defaultdict[ClusterId, dict[str, OldJob]](dict)
    for each in jobs:
        unclaimed[split_id(each.job.job)[0]][each.job.job] = each
    records = await submit_records.of_clusters(db, source, list(unclaimed))
    for record in sorted(records, key=lambda record: record.context.time, reverse=True):
        own = [
            unclaimed[cluster].pop(id)
            for cluster in record.clusters
            for id, each in list(unclaimed[cluster].items())
            if any(
                tracked.submission == each.job.submission
                and is_from(tracked, record, submissions[id], factories.get(cluster))
                for tracked in submissions[id]
            )
        ]
        if record.rerun:
            _add_from_rerun(record, own)
        elif own:
            await _add_from_submit(db, record, own)


def _add_from_rerun(record: SubmitRecord, jobs: Sequence[OldJob]) -> None:
    assert record.rerun
    new_tries = record.rerun.by_new_id(record.clusters)
    for each in jobs:
        if new := new_tries.get(each.job.job):
            each.origin = None if new.origin is None else record.rerun.origins[new.origin]
            each.row, each.values, each.rerun_context = new.row, new.values, record.context


async def _add_from_submit(db: Database, record: SubmitRecord, jobs: Sequence[OldJob]) -> None:
    if not record.request:
        return
    first_rows = dict(zip(record.clusters, record.first_rows, strict=False))
    for each in jobs:
        cluster, index = split_id(each.job.job)
        each.row = first_rows.get(cluster, 0) + index
    rows = {each.row for each in jobs}
    columns, values = await param_tables.rows_at(db, record.table_id, rows) if record.table_id else ((), {})
    origin = Origin(context=record.context, description=record.request, command=record.command, columns=columns)
    for each in jobs:
        each.origin, each.values = origin, tuple(values.get(each.row, ()))
