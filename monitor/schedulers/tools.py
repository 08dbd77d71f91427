"""Runs a scheduler's command-line programs in one shell on its host."""

from collections.abc import Mapping

from monitor.hosts.programs import SchedulerPrograms, first_line
from monitor.hosts.shell import MAX_OUTPUT_BYTES, ScriptResult, Shell
from monitor.model.errors import SourceError
from monitor.model.servers import Server

USUAL_TIMEOUT = 120


class SchedulerTools:
    """A shell that has the scheduler's programs on its PATH. Each poller and each controller is given one."""

    def __init__(
        self, programs: SchedulerPrograms, shell: Shell, options: Mapping[str, str] = {}, server: Server | None = None
    ) -> None:
        self.programs, self.shell = programs, shell
        # The source's values for the back end's own `source_keys`, its `time_attribute` and `read_only`, if given.
        self.options = options
        self.server = server or Server()

    async def run(
        self, script: str, doing: str, timeout: float = USUAL_TIMEOUT, limit: int = MAX_OUTPUT_BYTES
    ) -> ScriptResult:
        """Runs a script for `sh`, and returns its result whatever its exit code. Errors call the script `doing`."""
        return await self.programs.run(self.shell, script, doing=doing, timeout=timeout, limit=limit)

    async def check_output(
        self, script: str, doing: str, timeout: float = USUAL_TIMEOUT, limit: int = MAX_OUTPUT_BYTES
    ) -> bytes:
        """Runs a script as `run` does, and returns its stdout. Raises SourceError unless it exits 0."""
        result = await self.run(script, doing, timeout, limit)
        if result.code:
            raise SourceError(f"{doing} failed: {error_text(result)}")
        return result.output


def error_text(result: ScriptResult) -> str:
    """Returns the first line of a failed script's stderr, or its exit code if it printed nothing."""
    return first_line(result.errors) or f"exit {result.code}"
