"""Delete the files that `submit` made. Each is named from its record; no folder is ever emptied."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from shlex import join

from monitor.engine.control import submit_once
from monitor.engine.control.source_control import SourceControl, refresh
from monitor.model.control import UNENDED
from monitor.model.errors import SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitRecord

# A poll calls a job removed at once, and its log only when it has stopped writing. So the log gets the first chance.
_LOG_SECONDS, _POLL_SECONDS = 15, 15
_SLACK = 5


async def clean(
    db: Database, access: SourceControl, selected: Sequence[Job], removed: Collection[str], dry_run: bool
) -> tuple[list[str], list[str]]:
    """Returns the files, and warnings."""
    source = access.source.name
    records = await submit_records.of_clusters(db, source, {split_id(job.job)[0] for job in selected})
    if not records:
        return [], []
    everything = Selector(ids=tuple(IdPattern(source, each, None) for made in records for each in made.clusters))
    wanted = {(job.job, job.submission) for job in selected}
    if not await _have_ended(db, everything, removed):
        await refresh([access.source], _POLL_SECONDS)
    by_cluster = defaultdict(list)
    for job in (await submit_records.jobs(db, everything)).values():
        by_cluster[split_id(job.job)[0]].append(job)
    making = {factory.cluster for _, factory in await submit_records.open_factories(db, everything) if not dry_run}
    in_use = await _logs_in_use(db, source, records, wanted if dry_run else ())
    files, folders, kept = [], [], 0
    for made in records:
        jobs = [job for cluster in made.clusters for job in by_cluster[cluster] if _is_from(job, made)]
        chosen = [job for job in jobs if (job.job, job.submission) in wanted]
        over = [job for job in chosen if dry_run or job.status in FINAL]
        kept += len(chosen) - len(over)
        outputs = (path for job in over for path in (job.stdout, job.stderr) if path)
        files += [path for path in outputs if os.path.dirname(path) == made.ticket.folder]
        if jobs and len(over) == len(jobs) and making.isdisjoint(made.clusters) and in_use.isdisjoint(made.files):
            files += made.files
            folders.append(made.ticket.folder)
    warnings = [f"The files of {kept:,} of these jobs are kept, as they have not ended."] if kept else []
    try:
        deleted, errors = await _delete(access, list(dict.fromkeys(files)), folders, dry_run)
    except SourceError as error:
        deleted, errors = [], str(error)
    return deleted, warnings + ([f"Not every file was deleted: {errors[:300]}"] if errors else [])


def _is_from(job: Job, made: SubmitRecord) -> bool:
    """Its id may have been used by another submission, before or since."""
    if (
        any(os.path.dirname(path or "") == made.ticket.folder for path in (job.log, job.stdout))
        or job.log in made.files
    ):
        return True
    return bool(job.submitted_at and made.ticket.time - _SLACK <= job.submitted_at.timestamp() <= made.done_by + _SLACK)


async def _have_ended(db: Database, selector: Selector, ids: Collection[str]) -> bool:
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
    """A DAG that is submitted again writes to the same files."""
    shared = tuple(path for made in records for path in made.files if os.path.dirname(path) != made.ticket.folder)
    users = (
        await submit_records.jobs(db, Selector(sources=(source,), logs=shared, statuses=tuple(UNENDED)))
        if shared
        else {}
    )
    return {job.log for job in users.values() if (job.job, job.submission) not in leaving and job.dag is None}


async def _delete(access: SourceControl, files: list[str], folders: list[str], dry_run: bool) -> tuple[list[str], str]:
    if not files:
        return [], ""
    # printf is built in, so it has no limit on its arguments.
    script = f"""printf '%s\\0' {join(files)} | xargs -0 sh -c '
        for file; do if [ -f "$file" ]; then printf "%s\\0" "$file"; fi; done' sh"""
    found = (await access.shell.run(script, doing="the search for files", timeout=300)).output
    present = [name.decode(errors="replace") for name in found.split(b"\0")[:-1]]
    if dry_run:
        return present, ""
    doomed = present + [submit_once.path(folder) for folder in folders]
    emptied = folders + sorted({os.path.dirname(folder) for folder in folders})
    result = await access.shell.run(
        f"printf '%s\\0' {join(doomed)} | xargs -0r rm -f --\n"
        f"printf '%s\\0' {join(emptied)} | xargs -0r rmdir -- 2>/dev/null\n{script}",
        doing="rm",
        timeout=600,
    )
    left = set(result.output.decode(errors="replace").split("\0"))
    return [path for path in present if path not in left], result.errors
