"""Deletes the files that `submit` made, for `remove --clean`. Only files named in its records are deleted."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from shlex import join

from monitor.engine.control.source_control import SourceControl, refresh
from monitor.model.control import UNENDED
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL
from monitor.schedulers.sampling import journal_path
from monitor.store import kept_outputs, submit_records
from monitor.store.database import Database
from monitor.store.submit_records import CLOCK_SLACK_SECONDS, SubmitRecord

# A poll calls a job removed at once, and its log only when it has stopped writing. So the log gets the first chance.
_LOG_SECONDS = 15
_POLL_SECONDS = 15


async def clean(
    db: Database, control: SourceControl, selected: Sequence[Job], removed: Collection[str], dry_run: bool
) -> tuple[list[str], list[str]]:
    """Deletes the files of the selected jobs that have ended, after waiting for the end of those just removed.

    Returns the paths that were deleted, or in a dry run would be, and any warnings.
    """
    source = control.source.name
    records = await submit_records.of_clusters(db, source, {split_id(job.job)[0] for job in selected})
    if not records:
        return [], []
    all_clusters = Selector(ids=tuple(IdPattern(source, each, None) for record in records for each in record.clusters))
    wanted = {(job.job, job.submission) for job in selected}
    if not await _have_ended(db, all_clusters, removed):
        await refresh([control.source], _POLL_SECONDS)
    by_cluster = defaultdict(list)
    for job in (await submit_records.jobs(db, all_clusters)).values():
        by_cluster[split_id(job.job)[0]].append(job)
    open_factories = {
        factory.cluster for _, factory in await submit_records.open_factories(db, all_clusters) if not dry_run
    }
    in_use = await _logs_in_use(db, source, records, wanted if dry_run else ())
    files, folders, kept = [], [], 0
    for record in records:
        jobs = [job for cluster in record.clusters for job in by_cluster[cluster] if _is_from(job, record)]
        chosen = [job for job in jobs if (job.job, job.submission) in wanted]
        ended = [job for job in chosen if dry_run or job.status in FINAL]
        kept += len(chosen) - len(ended)
        written = [(job, path) for job in ended for path in (job.stdout, job.stderr) if path]
        outputs = [*(path for _, path in written), *(await kept_outputs.places(db, source, written)).values()]
        files += [path for path in outputs if os.path.dirname(path) == record.context.folder]
        if record.request and record.request.sample_seconds:
            files += [journal_path(record.context, job.job) for job in ended]
        if (
            jobs
            and len(ended) == len(jobs)
            and open_factories.isdisjoint(record.clusters)
            and in_use.isdisjoint(record.files)
        ):
            files += record.files
            folders.append(record.context.folder)
    warnings = [f"The files of {kept:,} of these jobs are kept, as they have not ended."] if kept else []
    if not dry_run and not control.source.journals.clusters.isdisjoint(by_cluster):
        # The jobs keep their samples.
        await control.source.read_journals()
    try:
        deleted, errors = await _delete(control, list(dict.fromkeys(files)), folders, dry_run)
    except SourceError as error:
        deleted, errors = [], str(error)
    return deleted, warnings + ([f"Not every file was deleted: {errors[:300]}"] if errors else [])


def _is_from(job: Job, record: SubmitRecord) -> bool:
    """Returns whether that request submitted the job, whose id may have been used before or since."""
    writes_there = any(os.path.dirname(path or "") == record.context.folder for path in (job.log, job.stdout))
    if writes_there or job.log in record.files:
        return True
    earliest, latest = record.context.time - CLOCK_SLACK_SECONDS, record.done_by + CLOCK_SLACK_SECONDS
    return bool(job.submitted_at and earliest <= job.submitted_at.timestamp() <= latest)


async def _have_ended(db: Database, selector: Selector, ids: Collection[str]) -> bool:
    """Waits a while for the jobs' logs to show their ends, and returns whether they did."""
    deadline, unended = time.monotonic() + _LOG_SECONDS, Selector(ids=selector.ids, statuses=tuple(UNENDED))
    while ids:
        waiting = [job for job in (await submit_records.jobs(db, unended)).values() if job.job in ids]
        if not waiting:
            break
        if time.monotonic() > deadline or not all(job.log for job in waiting):
            return False
        await asyncio.sleep(0.5)
    return True


async def _logs_in_use(
    db: Database, source: str, records: Sequence[SubmitRecord], leaving: Collection[tuple[str, str]]
) -> set[str | None]:
    """Returns the logs that unended jobs still write to, as a DAG that is submitted again uses the same files."""
    shared = tuple(
        path for record in records for path in record.files if os.path.dirname(path) != record.context.folder
    )
    if not shared:
        return set()
    writers = await submit_records.jobs(db, Selector(sources=(source,), logs=shared, statuses=tuple(UNENDED)))
    return {job.log for job in writers.values() if (job.job, job.submission) not in leaving and job.dag is None}


async def _delete(control: SourceControl, files: list[str], folders: list[str], dry_run: bool) -> tuple[list[str], str]:
    """Deletes the files, and the folders if that empties them. Returns the files that went, and any errors."""
    if not files:
        return [], ""
    # printf is built in, so it has no limit on its arguments.
    script = f"""printf '%s\\0' {join(files)} | xargs -0 sh -c '
        for file; do if [ -f "$file" ]; then printf "%s\\0" "$file"; fi; done' sh"""
    found = (await control.shell.run(script, doing="the search for files", timeout=300)).output
    present = [name.decode(errors="replace") for name in found.split(b"\0")[:-1]]
    if dry_run:
        return present, ""
    emptied = folders + sorted({os.path.dirname(folder) for folder in folders})
    result = await control.shell.run(
        f"printf '%s\\0' {join(present)} | xargs -0r rm -f --\n"
        # The links are the key's claim, and any that lead to output in a file which the user named.
        f'for folder in {join(folders)}; do find "$folder" -maxdepth 1 -type l -delete 2>/dev/null; done\n'
        f"printf '%s\\0' {join(emptied)} | xargs -0r rmdir -- 2>/dev/null\n{script}",
        doing="rm",
        timeout=600,
    )
    left = set(result.output.decode(errors="replace").split("\0"))
    return [path for path in present if path not in left], result.errors
