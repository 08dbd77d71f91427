"""Passes a request that names a source to the right ones among that source and its children."""

import contextlib
from collections.abc import Collection, Mapping

from monitor.engine.control.source_control import choose_source
from monitor.engine.ingest.source import Source
from monitor.model.errors import NoMatch


async def choose_submit_source(sources: Mapping[str, Source], name: str | None) -> Source:
    """Returns the source to submit to. A parent's name means whichever of its family has the default server now."""
    parent = sources.get(name.rpartition(".")[0]) if name and name not in sources else None
    if name and parent and parent.family and (child := await parent.family.member_named(name)):
        return child
    source = choose_source(sources, name, "to submit to, with --source")
    if source.family is None or source.parent or source.config.read_only:
        return source
    return await source.family.default_member()


async def track_logs(source: Source, patterns: Collection[str]) -> None:
    """Has a source and its children follow these logs. Each takes the jobs of its own server from them."""
    for member in _with_children(source):
        await member.track(patterns)


async def untrack_logs(source: Source, patterns: Collection[str]) -> list[str]:
    """Does what `Source.untrack` does, for a source and its children."""
    members = _with_children(source)
    if len(members) == 1:
        return await source.untrack(patterns)
    stopped: list[str] = []
    for pattern in patterns:
        before = len(stopped)
        for member in members:
            with contextlib.suppress(NoMatch):
                stopped += await member.untrack([pattern])
        if len(stopped) == before:
            raise NoMatch(
                f"{source.name} follows no log at {pattern}, so that and any paths after it are as they were."
            )
    return list(dict.fromkeys(stopped))


def _with_children(source: Source) -> list[Source]:
    return source.family.members if source.family and not source.parent else [source]
