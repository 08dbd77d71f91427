"""Writes the shell lines that run the runner's commands on the local queue, and reads their answers."""

import sys
from shlex import quote
from typing import TypeVar

from msgspec import MsgspecError, json

from monitor.model.errors import SourceError
from monitor.schedulers.tools import SchedulerTools

# Home folders can be shared, and a queue is for one machine.
SET_FOLDER = 'queue=${XDG_STATE_HOME:-$HOME/.local/state}/jobtrail-local/$(uname -n)\nrunner="$queue/runner.pyz"\n'
# RHEL 8 may have only the Python that its own tools use.
_FIND_PYTHON = """python=$(command -v python3 || command -v /usr/libexec/platform-python) ||
{ echo 'The machine has no python3, which runs the jobs. Install it, or load it with `setup`.' >&2; exit 1; }
"""

T = TypeVar("T")


def set_python(tools: SchedulerTools) -> str:
    """Returns the lines that set `python` to the program that runs the runner."""
    return f"python={quote(sys.executable)}\n" if tools.shell.is_local else _FIND_PYTHON


def client_call(tools: SchedulerTools, command: str, given: object) -> str:
    """Returns the lines that run a command of `runner.queue_client`, once `queue` and `runner` are set."""
    # printf is built in, so it has no limit on its arguments.
    text = quote(json.encode(given).decode())
    return f'{set_python(tools)}printf %s {text} | "$python" -IS "$runner" queue_client {command} "$queue"'


def source_cpus(tools: SchedulerTools) -> int | None:
    """Returns the source's `cpus`. None means all that the machine has."""
    return int(tools.options["cpus"]) if "cpus" in tools.options else None


async def ask_queue(tools: SchedulerTools, command: str, given: object, kind: type[T]) -> T | None:
    """Runs a command with the runner that the last submit left. Returns None if nothing was ever submitted."""
    script = f'{SET_FOLDER}[ -e "$runner" ] || {{ echo null; exit; }}\n{client_call(tools, command, given)}'
    return decode_answer(await run_checked(tools, script), kind)


async def run_checked(tools: SchedulerTools, script: str) -> bytes:
    """Returns a script's stdout. If it fails, raises SourceError with its last words, which are Python's error."""
    result = await tools.run(script, "the local queue")
    if result.code:
        last_line = result.errors.rpartition("\n")[2][:500]
        raise SourceError(last_line or f"The runner exited {result.code}.")
    return result.output


def decode_answer(output: bytes, kind: type[T]) -> T | None:
    try:
        answer: T | None = json.decode(output, type=kind | None)
    except (MsgspecError, ValueError) as error:
        raise SourceError(f"The runner's answer is unreadable: {error}.") from None
    return answer
