"""How a script is handed to `sh` on a host, and what comes of it: its result, or an error that says why not."""

from base64 import b64encode
from shlex import quote
from typing import NamedTuple

from monitor.model.errors import SourceError

MAX_OUTPUT_BYTES = 256 * 1024 * 1024
# More than any `sh` reads beyond the command that it is about to run.
_READ_AHEAD_BYTES = 16 * 1024


class Invocation(NamedTuple):
    """The pieces of shell text that start a script, as in `BEFORE printf %s STDIN | sh ARGUMENTS`."""

    before: str
    stdin: str
    arguments: str


def invocation(script: str, data: bytes | None = None) -> Invocation:
    """Returns how an `sh` that reads commands from a pipe starts a script. One that gets `data` must be short."""
    if data is None:
        return Invocation("", quote(f"{{ {script}\n}} </dev/null"), "")
    # bash reads commands a byte at a time, so `head` takes the data off the pipe. dash has read ahead by then, so
    # `head` starts somewhere in the blank lines before the data, and ends as far into those after it.
    blank, text = "\n" * _READ_AHEAD_BYTES, b64encode(data).decode()
    before = f"script_input=$(head -c {len(blank) + len(text)})\n{blank}{text}{blank}"
    return Invocation(before, '"$script_input"', "-c " + quote(f"base64 -d | {{ {script}\n}}"))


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


class ScriptFailed(SourceError):
    """A script whose output was streamed has exited with an error."""

    def __init__(self, doing: str, code: int, errors: str) -> None:
        super().__init__(errors.strip().partition("\n")[0][:300] or f"{doing} failed with the exit code {code}.")


class TooSlow(SourceError):
    """A script was killed at its deadline."""

    def __init__(self, doing: str, timeout: float) -> None:
        super().__init__(f"No answer from {doing} within {timeout:g} s.")
