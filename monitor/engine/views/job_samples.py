"""Gives one job's samples to a client: those of its journal, read just now, or else what its scheduler has."""

import asyncio
import contextlib
from collections.abc import Iterable

from monitor.engine.ingest.source import Source
from monitor.model.errors import NoDaemon, SourceError
from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.samples import Samples
from monitor.model.status import FINAL, JobStatus
from monitor.rules.samples.notes import samples_note, task_samples_note
from monitor.store import packs, samples
from monitor.store.database import Database
from monitor.store.journals import JournalStore

# The longest that an answer waits for journals. The reading goes on after that.
_READ_SECONDS = 10
_SCHEDULER_SECONDS = 30


async def read_journals(sources: Iterable[Source]) -> None:
    """Waits a while for the latest samples of these sources' jobs, and the latest of their tasks, to be stored."""
    with contextlib.suppress(TimeoutError, NoDaemon):
        async with asyncio.timeout(_READ_SECONDS):
            with_journals = [each for each in sources if each.journals.clusters or each.packs.is_in_use]
            await asyncio.gather(*(each.read_journals() for each in with_journals))


def may_be_sampled(source: Source, job: Job) -> bool:
    """Returns whether a cluster with the id of this job's was sampled, or it is a task. It costs no query."""
    return _is_task(job) or split_id(job.job)[0] in source.journals.clusters


async def read_journal(db: Database, source: Source, job: Job) -> str | None:
    """Stores the latest samples of a job that is sampled. Returns a sentence if it has none, or they lack something."""
    if not (row := await samples.job_row(db, job)):
        return None
    if _is_task(job):
        return await _read_journal_of_task(db, source, job, row)
    try:
        async with asyncio.timeout(_READ_SECONDS):
            error = await source.read_journal(row)
    except TimeoutError:
        error = f"reading it takes over {_READ_SECONDS} s"
    stored = (await JournalStore(db, source.name).load([row])).get(row)
    if not (stored and await source.journals.is_sampled(stored.job)):
        return None
    return samples_note(stored.job, stored.state, error)


async def ask_scheduler(source: Source | None, job: Job) -> Samples | None:
    """Returns what the scheduler says that a running job is using now, or why it won't. None if it has no way to."""
    if not source or source.is_down or job.status is not JobStatus.RUNNING or _is_task(job):
        return None
    try:
        async with asyncio.timeout(_SCHEDULER_SECONDS):
            sample = await source.scheduler.controller(source.host.for_output).sample_now(job)
    except SourceError as error:
        return Samples(samples=[], note=str(error))
    except TimeoutError:
        return Samples(samples=[], note=f"Its scheduler did not say what it is using within {_SCHEDULER_SECONDS} s.")
    note = "This is what its scheduler says that it is using now. The cores are the mean since it started."
    return Samples(samples=[sample], note=note) if sample else None


async def _read_journal_of_task(db: Database, source: Source, task: Job, row: int) -> str | None:
    pack = await packs.with_id(db, task.pack or "")
    if not (pack and pack.request.sample_seconds):
        return None
    if task.status not in FINAL:
        await read_journals([source])
    stored = (await JournalStore(db, source.name).load([row])).get(row)
    return task_samples_note(stored.job) if stored else None


def _is_task(job: Job) -> bool:
    return job.pack == split_id(job.job)[0]
