"""Which jobs a request means. Where that is in doubt, it is refused."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.source_control import choose_source, refresh
from monitor.engine.ingest.source import Source
from monitor.model.control import UNENDED
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Selector
from monitor.schedulers.registry import is_job_id
from monitor.store import queries, submit_records
from monitor.store.database import Database

# For a poll that may bring more jobs to a selector, and for one that may bring its only ones.
_FRESHEN_SECONDS, _DISCOVER_SECONDS = 5, 120


class SelectedJobs(NamedTuple):
    # By their rows in the store.
    jobs: dict[int, Job]
    factories: list[tuple[str, Factory]]


async def choose(
    db: Database, sources: Mapping[str, Source], selector: Selector, *, with_ended: bool, as_of: int | None
) -> SelectedJobs:
    if selector == Selector():
        raise UsageError(
            "Say which jobs: give ids, or a selector such as --batch NAME. For all of yours, give --owner."
        )
    for name in (*selector.sources, *(each.source for each in selector.ids + selector.dags if each.source)):
        choose_source(sources, name, "")
    typed, selector = selector, selectors.resolve(selector, sources)
    asked = selectors.sources_involved(selector, sources)
    if as_of is None and selector != Selector(ids=selector.ids, sources=selector.sources):
        # Only a poll gives a job from elsewhere its batch, and some jobs their status.
        await refresh(asked, _FRESHEN_SECONDS)
    if await _unknown(db, sources, typed):
        await refresh(asked, _DISCOVER_SECONDS)
        if unknown := await _unknown(db, sources, typed):
            for health in (source.health() for source in asked):
                if health.status == "down":
                    raise SourceError(f"No known job matches {unknown}, and {health.name} is down: {health.reason}")
            raise NoMatch(f"No job matches {unknown}. Nothing was done.")
    if not (with_ended or selector.ids or selector.statuses):
        selector = replace(selector, statuses=tuple(UNENDED))
    chosen = await _select(db, selector)
    if as_of is not None:
        chosen = chosen._replace(jobs={row: job for row, job in chosen.jobs.items() if row <= as_of})
    if not (chosen.jobs or chosen.factories):
        raise NoMatch("No job in the queue matches that selector. Nothing was done.")
    return chosen


async def one_job(db: Database, sources: Mapping[str, Source], source: str, job: str) -> tuple[Source, Job]:
    page = await queries.jobs(db, Selector(ids=(IdPattern.parse(f"{source}/{job}", is_job_id),)), None, 1)
    if not page.jobs or source not in sources:
        raise NoMatch(f"There is no job {source}/{job} on a source that is followed.")
    if page.next:
        raise UsageError(f"{source}/{job} is a cluster of several jobs. Name one of them.")
    return sources[source], page.jobs[0][1]


async def _select(db: Database, selector: Selector) -> SelectedJobs:
    return SelectedJobs(await submit_records.jobs(db, selector), await submit_records.open_factories(db, selector))


async def _unknown(db: Database, sources: Mapping[str, Source], selector: Selector) -> str | None:
    """What is asked for and not there. A mistyped id must not pass because the others match."""
    if not selector.ids and not selector.dags:
        selector = selectors.resolve(selector, sources)
        known = (await queries.jobs(db, selector, None, 1)).jobs or await submit_records.open_factories(db, selector)
        return None if known else "that selector"
    unmatched = await selectors.unmatched_ids(db, sources, selector)
    return str(unmatched[0]) if unmatched else None
