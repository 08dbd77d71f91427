"""A source, as something to act on."""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Mapping

from monitor.engine.ingest.source import Source
from monitor.hosts.shell import ScriptResult, Shell
from monitor.model.control import flag_name
from monitor.model.errors import Forbidden, UsageError
from monitor.model.text import suggest

_LARGEST = 2**60


class SourceControl:
    def __init__(self, source: Source, shell: Shell) -> None:
        self.source, self.shell = source, shell
        self.controller, self._programs = source.scheduler.controller(shell), source.scheduler.programs

    async def run(self, script: str, doing: str, timeout: float = 60) -> ScriptResult:
        """With the scheduler's programs on the PATH."""
        return await self._programs.run(self.shell, script, doing=doing, timeout=timeout)

    def require(self, given: Iterable[str], available: Collection[str], command: str) -> None:
        if lacking := [flag_name(name) for name in given if name not in available]:
            raise UsageError(
                f"{self.source.name} runs {self.source.config.scheduler}, "
                f"where `{command}` has no {' or '.join(lacking)}."
            )


def choose_source(sources: Mapping[str, Source], name: str | None, purpose: str) -> Source:
    if not name and len(sources) != 1:
        raise UsageError(f"Say which source {purpose}: {', '.join(sources)}.")
    if name and name not in sources:
        raise UsageError(f'There is no source "{name}". {suggest(name, sources)}')
    return sources[name or next(iter(sources))]


def require_writable(source: Source) -> None:
    if source.config.read_only:
        raise Forbidden(f"The source {source.name} is read-only, by `read_only` in the daemon's config.")


def require_sound(values: Mapping[str, object]) -> None:
    """What no scheduler can take."""
    for name, value in values.items():
        least = 0 if name == "gpus" else 1
        if type(value) is int and not least <= value < _LARGEST:
            raise UsageError(f"{flag_name(name)} must be at least {least}, and within reason. It is {value}.")
        texts = [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else [value]
        if any(isinstance(text, str) and "\0" in text for text in texts):
            raise UsageError(f"The {name} has a NUL character, which no program can be given.")


async def refresh(sources: Iterable[Source], patience: float | None) -> None:
    """Polls that are asked for together are one poll."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await asyncio.gather(*(source.refresh() for source in sources))
