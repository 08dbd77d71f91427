"""Works out from the store which of the jobs that `--after-ok` names have yet to succeed."""

import asyncio
import re
import time
from collections.abc import Sequence

from msgspec.structs import replace

from monitor.engine.control.source_control import refresh
from monitor.engine.ingest.source import Source
from monitor.engine.selectors import id_on_source
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.ids import is_pack_id
from monitor.model.responses import Summary
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import FINAL, JobStatus
from monitor.schedulers.registry import is_job_id
from monitor.store import queries
from monitor.store.database import Database

MAX_IDS = 2000
_POLL_SECONDS = 60
_POLICY_SECONDS = 30
_RECHECK_SECONDS = 0.2
_ONE_SOURCE = "A job can wait only for others on its own source."


async def unfinished_ids(db: Database, source: Source, typed: Sequence[str]) -> list[str]:
    """Returns those of these jobs and clusters that have not ended, spelled as their scheduler spells them.

    Raises UsageError for one that can't succeed any more or is another source's, and NoMatch for an unknown one.
    """
    patterns = list(dict.fromkeys(pattern for text in typed for pattern in _patterns(text, source)))
    if len(patterns) > MAX_IDS:
        raise UsageError(f"--after-ok takes up to {MAX_IDS:,} ids. Name a cluster in place of its jobs.")
    summaries = await _summaries(db, patterns)
    if any(summary.is_empty for summary in summaries):
        # It may have been submitted just now, by other means.
        await refresh([source], _POLL_SECONDS)
        summaries = await _summaries(db, patterns)
    unfinished = []
    for pattern, summary in zip(patterns, summaries, strict=True):
        if summary.is_empty:
            raise await _unknown(db, source, pattern)
        if not _has_succeeded(pattern, summary):
            unfinished += await _spellings(db, pattern, summary)
    return list(dict.fromkeys(unfinished))


async def _summaries(db: Database, patterns: Sequence[IdPattern]) -> list[Summary]:
    """Counts each id's jobs by their latest tries, after a while for the policies to rerun any that have failed."""
    deadline = time.monotonic() + _POLICY_SECONDS
    while True:
        summaries = [await queries.summary(db, Selector(ids=(pattern,)).by_latest_try()) for pattern in patterns]
        if time.monotonic() > deadline or not any(map(_has_undecided_end, summaries)):
            return summaries
        await asyncio.sleep(_RECHECK_SECONDS)


def _has_undecided_end(summary: Summary) -> bool:
    return not FINAL.isdisjoint(summary.undecided or ())


async def _spellings(db: Database, pattern: IdPattern, summary: Summary) -> list[str]:
    """Returns what to wait for. To its scheduler an id with a rerun has failed, so its unended jobs are named."""
    selector = Selector(ids=(pattern,)).by_latest_try()
    if not (await queries.summary(db, replace(selector, only_replaced=True))).total:
        return [await _spelling(db, pattern)]
    page = await queries.jobs(
        db, replace(selector, statuses=tuple(set(JobStatus) - {JobStatus.COMPLETED})), None, MAX_IDS
    )
    if page.next or summary.open_factories:
        raise UsageError(
            f"A policy has rerun some jobs of {pattern.spelling}, and too many are left to name them one by one. "
            f"Write: jobtrail wait {pattern} && jobtrail submit ..."
        )
    return [job.job for _, job in page.jobs]


def _patterns(text: str, source: Source) -> list[IdPattern]:
    """Reads one value of the flag. It may be the several lines that an earlier `submit` printed."""
    if not (words := re.findall(r"[^\s,]+", text)):
        raise UsageError("--after-ok was given no id. Did the submit that should have printed it fail?")
    patterns = [IdPattern.parse(word, is_job_id) for word in words]
    for pattern in patterns:
        if is_pack_id(pattern.cluster):
            raise UsageError(
                f"--after-ok can't name {pattern}, as the scheduler knows nothing of tasks. Add rows to the pack with "
                f"--depends-column, or write: jobtrail wait {pattern} && jobtrail submit ..."
            )
        if pattern.source not in (None, source.name, source.parent):
            raise UsageError(f"{pattern} is not on {source.name}. {_ONE_SOURCE}")
    return [id_on_source(source.name, pattern.spelling, {source.name: source}) for pattern in patterns]


async def _unknown(db: Database, source: Source, pattern: IdPattern) -> Exception:
    if source.is_down:
        return SourceError(f"No known job matches {pattern}, and {source.name} is down: {source.health().reason}")
    [holders] = await queries.sources_holding(db, [pattern._replace(source=None)])
    if others := sorted(holders - {source.name}):
        return UsageError(f"{pattern.spelling} is on {others[0]}, and not on {source.name}. {_ONE_SOURCE}")
    return NoMatch(f"No job matches --after-ok {pattern.spelling}. Nothing was submitted.")


def _has_succeeded(pattern: IdPattern, summary: Summary) -> bool:
    """Returns whether all of the id's jobs have completed. Raises UsageError if one never will."""
    if _has_undecided_end(summary):
        raise UsageError(
            f"A policy may yet rerun a job of {pattern.spelling}, under an id that is not known yet. Nothing was "
            f"submitted. Write: jobtrail wait {pattern} && jobtrail submit ..."
        )
    failed, removed = (summary.counts.get(status, 0) for status in (JobStatus.FAILED, JobStatus.REMOVED))
    if failed or removed or summary.abandoned_factories:
        which = "A job of " if summary.total > 1 else ""
        raise UsageError(
            f"{which}{pattern.spelling} {'has failed' if failed else 'was removed'}, so jobs that wait for it "
            "would never start. Nothing was submitted."
        )
    return summary.counts.get(JobStatus.COMPLETED) == summary.total and not summary.open_factories


async def _spelling(db: Database, pattern: IdPattern) -> str:
    if pattern.proc is None:
        return str(pattern.cluster)
    page = await queries.jobs(db, Selector(ids=(pattern,)), None, 1)
    return page.jobs[0][1].job if page.jobs else pattern.spelling
