"""Works out which jobs an action is about, and refuses the action where that is in doubt."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.packs.selection import SelectedPack, select_packs
from monitor.engine.control.source_control import choose_source, refresh
from monitor.engine.ingest.source import Source
from monitor.engine.selectors import id_on_source
from monitor.model.control import UNENDED
from monitor.model.errors import NoMatch, SourceError, UsageError
from monitor.model.observations import Factory
from monitor.model.records import Job
from monitor.model.selector import IdPattern, Role, Selector
from monitor.store import policy_reruns, queries, submit_records
from monitor.store.database import Database

# How long to wait for a poll that may bring more jobs to a selector, and for one that may bring its only ones.
_FRESHEN_SECONDS = 5
_DISCOVER_SECONDS = 120


class SelectedJobs(NamedTuple):
    """The jobs that an action is about, and the open factories with the names of their sources."""

    # By their rows in the store.
    jobs: dict[int, Job]
    factories: list[tuple[str, Factory]]
    packs: list[SelectedPack]

    @property
    def last_row(self) -> int:
        """The `as_of` that leaves out whatever is stored after these."""
        return max([*self.jobs, *(each.stored_row for each in self.packs)], default=0)


async def select_jobs(
    db: Database,
    sources: Mapping[str, Source],
    selector: Selector,
    *,
    with_ended: bool,
    as_of: int | None,
    tasks_apart: bool = False,
    with_reruns: bool = False,
    with_undecided: bool = False,
) -> SelectedJobs:
    """Returns the jobs that a selector means, after a poll of their sources if it may mean jobs not yet known.

    A selector with no ids or statuses takes ended jobs only `with_ended`. `as_of` leaves out jobs that were stored
    after a dry run. Raises UsageError for an id that two sources have, and NoMatch for one that none has.
    With `tasks_apart`, tasks are given as `packs` and not as jobs, so that a million of them take little memory.
    `with_reruns` adds the tries that policies have made of the jobs, however lately, and `with_undecided` the ended
    jobs that they may be about to retry.
    """
    if selector == Selector():
        raise UsageError(
            "Say which jobs: give ids, or a selector such as --batch NAME. For all of yours, give --owner."
        )
    typed, names = selector, [*selector.sources, *(each.source for each in selector.ids + selector.dags if each.source)]
    involved = selectors.sources_involved(selectors.resolve(typed, sources), sources)
    is_open_ended = selector != Selector(ids=selector.ids, sources=selector.sources)
    # Only a poll gives a job from elsewhere its batch, and shows that another of a site's servers has the same id.
    needs_poll = is_open_ended or (any(each.parent for each in involved) and not all(each.source for each in typed.ids))
    is_fresh = as_of is None and needs_poll and await refresh(involved, _FRESHEN_SECONDS)
    # An id is taken for a child's only when its parent has been asked whether it has that id itself.
    means_a_child = as_of is None and await selectors.move_ids_to_children(db, sources, typed) != typed
    if not is_fresh and (means_a_child or await _first_unknown(db, sources, typed)):
        await refresh(involved, _DISCOVER_SECONDS)
    for name in names:
        choose_source(sources, name, "")
    # The polls may have started child sources.
    selector = selectors.resolve(await selectors.move_ids_to_children(db, sources, typed), sources)
    if unknown := await _first_unknown(db, sources, typed):
        for health in (source.health() for source in selectors.sources_involved(selector, sources)):
            if health.status == "down":
                raise SourceError(f"No known job matches {unknown}, and {health.name} is down: {health.reason}")
        raise NoMatch(f"No job matches {unknown}. Nothing was done.")
    further = await _rerun_ids(db, sources, selector, as_of) if with_reruns else []
    is_unended = not (with_ended or selector.ids or selector.statuses)
    own = replace(selector, statuses=tuple(UNENDED)) if is_unended else selector
    selected = await _read(db, own, selector.asks_about_state, as_of, tasks_apart)
    if further:
        later = replace(own, ids=tuple(further), logs=(), dags=())
        selected = _together(selected, await _read(db, later, selector.asks_about_state, None, tasks_apart))
    if with_undecided and is_unended and (ids := await policy_reruns.undecided_ids(db, selector)):
        selected = _together(selected, await _read(db, Selector(ids=tuple(ids)), False, None, tasks_apart))
    if not (selected.jobs or selected.factories or selected.packs):
        raise NoMatch("No job in the queue matches that selector. Nothing was done.")
    return selected


async def one_job(db: Database, sources: Mapping[str, Source], source: str, job: str) -> tuple[Source, Job]:
    """Returns the one job with this id on this source. Raises NoMatch for none, and UsageError for several."""
    page = await queries.jobs(db, Selector(ids=(id_on_source(source, job, sources),)), None, 1)
    if not page.jobs or source not in sources:
        raise NoMatch(f"There is no job {source}/{job} on a source that is followed.")
    if page.next:
        raise UsageError(f"{source}/{job} is a cluster of several jobs. Name one of them.")
    return sources[source], page.jobs[0][1]


async def _read(
    db: Database, selector: Selector, is_narrowed: bool, as_of: int | None, tasks_apart: bool
) -> SelectedJobs:
    others = replace(selector, roles=(Role.ORDINARY, Role.ALLOCATION)) if tasks_apart else selector
    return SelectedJobs(
        {row: job for row, job in (await submit_records.jobs(db, others)).items() if as_of is None or row <= as_of},
        await submit_records.open_factories(db, others),
        await select_packs(db, selector, is_narrowed, as_of) if tasks_apart else [],
    )


async def _rerun_ids(
    db: Database, sources: Mapping[str, Source], selector: Selector, as_of: int | None
) -> list[IdPattern]:
    """Returns the ids of the policies' reruns that the selector, or `as_of`, would leave out."""
    names_jobs = bool(selector.ids or selector.logs or selector.dags)
    if not names_jobs and as_of is None:
        return []
    # The conditions on its state are for the later try to meet.
    first_tries = replace(selector, statuses=(), problems=(), hosts=(), since=None, search=None)
    ids = await policy_reruns.later_tries(db, first_tries, 0 if names_jobs else as_of or 0)
    if ids and await selectors.unmatched_ids(db, sources, Selector(ids=tuple(ids))):
        # They have only just been submitted.
        await refresh(selectors.sources_involved(selector, sources), _FRESHEN_SECONDS)
    return ids


def _together(first: SelectedJobs, second: SelectedJobs) -> SelectedJobs:
    packs = {each.pack.id: each for each in first.packs}
    for each in second.packs:
        known = packs.setdefault(each.pack.id, each)
        if known.rows is not None:
            packs[each.pack.id] = each if each.rows is None else known._replace(rows=sorted({*known.rows, *each.rows}))
    factories = {(source, each.cluster): (source, each) for source, each in (*first.factories, *second.factories)}
    return SelectedJobs(first.jobs | second.jobs, list(factories.values()), list(packs.values()))


async def _first_unknown(db: Database, sources: Mapping[str, Source], selector: Selector) -> str | None:
    """Names what the selector asks for and the store lacks. A mistyped id must not pass because the others match."""
    if not selector.ids and not selector.dags:
        selector = selectors.resolve(selector, sources)
        known = (await queries.jobs(db, selector, None, 1)).jobs or await submit_records.open_factories(db, selector)
        return None if known else "that selector"
    unmatched = await selectors.unmatched_ids(db, sources, selector)
    return str(unmatched[0]) if unmatched else None
