"""Works out which sources a selector is about, from the names that it gives and from how its ids are spelled."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from monitor.engine.ingest.source import Source
from monitor.model.selector import IdPattern, Selector, ambiguous_id
from monitor.schedulers.backend import Backend
from monitor.schedulers.registry import is_job_id
from monitor.store import queries
from monitor.store.database import Database


def resolve(selector: Selector, sources: Mapping[str, Source]) -> Selector:
    """Returns the selector to query the store with: it names its sources, and each id's spelling has picked its own.

    The jobs of a source that is no longer configured are out of date, so they are selected only when it is named.
    """
    named = [pattern.source for pattern in selector.ids + selector.dags if pattern.source]
    selector = resolve_for_events(selector, sources)
    return replace(selector, sources=selector.sources or tuple(dict.fromkeys([*sources, *named])))


def resolve_for_events(selector: Selector, sources: Mapping[str, Source]) -> Selector:
    """As `resolve`, but keeps the sources that are no longer configured, since their past events stay true."""
    return pick_sources_by_spelling(_with_children(selector, _parents(sources)), _backends(sources))


def resolve_for_sink(selector: Selector, backends: Mapping[str, Backend], parents: Mapping[str, str]) -> Selector:
    """As `resolve_for_events`, for sources that are yet to start. `parents` has the parent of each child source.

    A sink can't ask which of them has an id, so an id with a parent's name means that id on its children too.
    """

    def on_children(patterns: tuple[IdPattern, ...]) -> tuple[IdPattern, ...]:
        further = (each._replace(source=child) for each in patterns for child in _children([each.source], parents))
        return *patterns, *further

    selector = replace(selector, ids=on_children(selector.ids), dags=on_children(selector.dags))
    return pick_sources_by_spelling(_with_children(selector, parents), backends)


async def move_ids_to_children(db: Database, sources: Mapping[str, Source], selector: Selector) -> Selector:
    """Returns the selector with the child's name in each id such as `cern/48` that only a child of `cern` has.

    Raises UsageError for such an id that two children have.
    """
    parents = _parents(sources)
    if not any(pattern.source in parents.values() for pattern in selector.ids + selector.dags):
        return selector
    typed, asked = _typed_and_asked(selector)
    moved = []
    for pattern, holders in zip(typed, await queries.sources_holding(db, _on_any_source(asked)), strict=True):
        found = [] if pattern.source in holders else sorted(holders.intersection(_children([pattern.source], parents)))
        if len(found) > 1:
            raise ambiguous_id(str(pattern._replace(source=None)), found)
        moved.append(pattern._replace(source=found[0]) if found else pattern)
    return _with_patterns(selector, moved)


def pick_sources_by_spelling(selector: Selector, backends: Mapping[str, Backend]) -> Selector:
    """Ties each id that names no source to the sources whose scheduler spells ids in that way."""
    candidates = _candidates(selector, backends)
    return replace(
        selector,
        ids=tuple(each for pattern in selector.ids for each in _with_sources(pattern, candidates)),
        dags=tuple(each for pattern in selector.dags for each in _with_sources(pattern, candidates)),
    )


def id_on_source(source: str, job: str, sources: Mapping[str, Source]) -> IdPattern:
    """Reads an id that is meant for one source. Raises UsageError if only other schedulers spell an id in that way."""
    is_id = sources[source].scheduler.backend.recognises_id if source in sources else is_job_id
    return IdPattern.parse(f"{source}/{job}", is_id)


def sources_involved(resolved: Selector, sources: Mapping[str, Source]) -> list[Source]:
    """Returns the running sources that can have a job that the resolved selector means. Nothing is asked of others."""
    names = set(resolved.sources)
    for patterns in (resolved.ids, resolved.dags):
        if patterns and all(pattern.source for pattern in patterns):
            names.intersection_update(pattern.source for pattern in patterns)
    names.update(_children(names, _parents(sources)))
    # A child that is not known yet is found by a poll of its parent.
    names.update(name.rpartition(".")[0] for name in names - sources.keys())
    return [source for name, source in sources.items() if name in names]


async def unmatched_ids(db: Database, sources: Mapping[str, Source], selector: Selector) -> list[IdPattern]:
    """Returns the ids of a selector, as it was typed, that no job has. Raises UsageError for one in two sources."""
    return (await tie_ids_to_sources(db, sources, selector))[1]


async def tie_ids_to_sources(
    db: Database, sources: Mapping[str, Source], selector: Selector
) -> tuple[Selector, list[IdPattern]]:
    """Returns a selector, as it was typed, with each id tied to the source that has it, and the ids that none has.

    Raises UsageError for an id that two sources have.
    """
    typed, asked = _typed_and_asked(await move_ids_to_children(db, sources, selector))
    if not typed:
        return selector, []
    named = _with_children(selector, _parents(sources))
    candidates = _candidates(named, _backends(sources))
    tied, unmatched = [], []
    for pattern, holders in zip(typed, await queries.sources_holding(db, asked), strict=True):
        meant = {each.source for each in _with_sources(pattern, candidates)}
        if None in meant:
            meant = set(named.sources or sources)
        found = sorted(holders.intersection(meant, named.sources or holders))
        if len(found) > 1:
            raise ambiguous_id(str(pattern), found)
        if not found:
            unmatched.append(pattern)
        tied.append(pattern._replace(source=found[0]) if found else pattern)
    return _with_patterns(selector, tied), unmatched


def _typed_and_asked(selector: Selector) -> tuple[list[IdPattern], list[IdPattern]]:
    """Returns a selector's ids and DAGs in one list, and for each the pattern that finds its jobs in the store."""
    return [*selector.ids, *selector.dags], [*selector.ids, *(pattern.whole_cluster() for pattern in selector.dags)]


def _with_patterns(selector: Selector, patterns: list[IdPattern]) -> Selector:
    id_count = len(selector.ids)
    return replace(selector, ids=tuple(patterns[:id_count]), dags=tuple(patterns[id_count:]))


def _on_any_source(patterns: list[IdPattern]) -> list[IdPattern]:
    return [pattern._replace(source=None) for pattern in patterns]


def _parents(sources: Mapping[str, Source]) -> dict[str, str]:
    return {name: source.parent for name, source in sources.items() if source.parent}


def _children(names: Collection[str | None], parents: Mapping[str, str]) -> list[str]:
    return [child for child, parent in parents.items() if parent in names]


def _with_children(selector: Selector, parents: Mapping[str, str]) -> Selector:
    return replace(selector, sources=tuple(dict.fromkeys([*selector.sources, *_children(selector.sources, parents)])))


def _backends(sources: Mapping[str, Source]) -> dict[str, Backend]:
    return {name: source.scheduler.backend for name, source in sources.items()}


def _candidates(selector: Selector, backends: Mapping[str, Backend]) -> dict[str, Backend]:
    return {name: backend for name, backend in backends.items() if name in selector.sources or not selector.sources}


def _with_sources(pattern: IdPattern, candidates: Mapping[str, Backend]) -> list[IdPattern]:
    if not pattern.spelling:
        return [pattern]
    meant = {name: backend for name, backend in candidates.items() if pattern.source in (None, name)}
    names = [name for name, backend in meant.items() if backend.recognises_id(pattern.spelling)]
    if meant and not names:
        # This raises for all but plain numbers. To a scheduler that is not in use, 12.log may be the job 12.
        IdPattern.parse(pattern.spelling)
    # Where no source spells it so, its numbers still say which job is meant.
    if pattern.source or len(names) in (0, len(candidates)):
        return [pattern]
    return [pattern._replace(source=name) for name in names]
