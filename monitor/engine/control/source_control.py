"""Gives the engine one source's controller, and refuses what the source or its scheduler can't do."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Mapping

from monitor.engine.ingest.source import Source
from monitor.hosts.shell import Shell
from monitor.model.control import flag_name
from monitor.model.errors import Forbidden, UsageError
from monitor.model.text import suggest


class SourceControl:
    """A source together with a controller that runs in one of the source's shells."""

    def __init__(self, source: Source, shell: Shell) -> None:
        self.source, self.shell = source, shell
        self.controller = source.scheduler.controller(shell)

    def require_command(self, command: str, is_supported: bool) -> None:
        """Refuses a command that changes jobs if the source is read-only, or if its scheduler lacks the command."""
        name, config = self.source.name, self.source.config
        if config.read_only:
            raise Forbidden(f"The source {name} is read-only, by `read_only` in the daemon's config.")
        if not is_supported:
            raise UsageError(f"{name} runs {config.scheduler}, which has no `{command}`.")

    def require_flags(self, command: str, given: Iterable[str], supported: Collection[str]) -> None:
        """Raises UsageError, naming their flags, if any of the given fields is one that the scheduler lacks."""
        if lacking := [flag_name(name) for name in given if name not in supported]:
            raise UsageError(
                f"{self.source.name} runs {self.source.config.scheduler}, "
                f"where `{command}` has no {' or '.join(lacking)[:200]}."
            )


def choose_source(sources: Mapping[str, Source], name: str | None, purpose: str) -> Source:
    """Returns the source of that name, or else the only one configured. `purpose` completes "Say which source"."""
    configured = [each for each, source in sources.items() if not source.parent]
    if not name and len(configured) != 1:
        raise UsageError(f"Say which source {purpose}: {', '.join(configured)}.")
    if name and name not in sources:
        raise UsageError(f'There is no source "{name}". {suggest(name, sources)}')
    return sources[name or configured[0]]


async def refresh(sources: Collection[Source], timeout: float) -> bool:
    """Polls the sources as soon as their schedules allow. Returns whether they answered within this long of that."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout + max((each.schedule.seconds_until_allowed for each in sources), default=0)):
            await asyncio.gather(*(source.refresh() for source in sources))
            return True
    return False
