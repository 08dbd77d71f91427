"""What comes of running a script on a host: its result, or one of the errors that say why there is none."""

from typing import NamedTuple

from monitor.model.errors import SourceError

MAX_OUTPUT_BYTES = 256 * 1024 * 1024


class ScriptResult(NamedTuple):
    """A script's exit code, stdout and stderr."""

    code: int
    output: bytes
    errors: str


class HostLost(SourceError):
    """The host can't be reached, as opposed to one script failing on it."""


class TooMuchOutput(SourceError):
    """A script printed more than its limit."""

    def __init__(self, doing: str, limit: int) -> None:
        super().__init__(f"Over {limit >> 20} MiB of output from {doing}. Follow fewer logs.")


class TooSlow(SourceError):
    """A script was killed at its deadline."""

    def __init__(self, doing: str, timeout: float) -> None:
        super().__init__(f"No answer from {doing} within {timeout:g} s.")
