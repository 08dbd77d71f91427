"""Builds and reads the batch scripts that schedulers take, with their options on lines such as `#SBATCH --time=5`."""

import contextlib
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from shlex import quote
from typing import NamedTuple

from monitor.hosts.shell import ScriptResult
from monitor.model.control import FullDescription, JobDescription, SubmitContext
from monitor.model.errors import UsageError
from monitor.schedulers.row_scripts import shell_word
from monitor.schedulers.tools import SchedulerTools

_HEAD_BYTES = 65536
# Prints a file's start, then exits 0 if it is a program, 1 if it is some other file, and 2 if there is none.
_INSPECT_FILE = """cd {workdir} || exit 2
if [ -f {file} ]; then head -c {bytes} -- {file}; [ -x {file} ]; else command -v -- {word} >/dev/null || exit 2; fi"""


class BatchScript(NamedTuple):
    """A user's own batch script: its path from the work folder, and the start of its text."""

    path: str
    head: str


async def script_or_command(
    tools: SchedulerTools, description: FullDescription, context: SubmitContext, directive: str | None = None
) -> BatchScript | list[str]:
    """Returns what a description asks to run: a file that starts with `#!`, or else the words of a command.

    For a scheduler that needs no `#!`, a file with lines that start with its `directive` is a batch script too.
    """
    word = description.file
    if word is None:
        return description.command
    path = posixpath.join(".", word)
    script = _INSPECT_FILE.format(workdir=quote(context.workdir), file=quote(path), word=quote(word), bytes=_HEAD_BYTES)
    if description.unsent_head is not None:
        result = ScriptResult(0, description.unsent_head, "")
    else:
        result = await tools.run(script, "the look at the batch script")
    head = result.output.decode(errors="replace")
    if head.removeprefix("\ufeff").startswith("#!") or (directive and any(directives(head, directive))):
        return BatchScript(path, head)
    if result.code == 0:
        return [path if result.output else word, *description.arguments]
    if result.code == 1:
        raise UsageError(f"{word} is no batch script: its first line must start with #!, as in #!/bin/bash.")
    raise UsageError(f"There is no file {word} in {context.workdir}, and no such program on the PATH.")


def command_script(
    command: Sequence[str],
    env: dict[str, str],
    setup_lines: Sequence[str] = (),
    first_lines: Sequence[str] = (),
    last_lines: Sequence[str] = (),
) -> str:
    """Returns the text of a batch script that runs the user's setup lines, sets the variables and runs the command.

    `first_lines` come before all of that, and `last_lines` just before the command.
    """
    # Setup lines are apt to load modules, and bash is what sites write those for.
    interpreter = "#!/bin/bash -l" if setup_lines else "#!/bin/sh"
    return "\n".join([interpreter, *first_lines, *setup_lines, *exec_lines(command, env, last_lines), ""])


def exec_lines(command: Sequence[str], env: dict[str, str], last_lines: Sequence[str]) -> list[str]:
    """Returns the shell lines that set the variables, run `last_lines` and become the command."""
    exports = [f"export {variable}={shell_word(value)}" for variable, value in env.items()]
    return [*exports, *last_lines, " ".join(["exec", *map(shell_word, command)])]


def script_path(context: SubmitContext) -> str:
    """Returns where the script for a command is written. The path has the context's key in it."""
    return f"{context.folder}/job.sh"


def write_file_command(path: str, text: str) -> str:
    """Returns a shell command that writes exactly this text to a file."""
    return f"printf %s {quote(text)} >{quote(path)}"


def extra_lines(description: JobDescription) -> Iterator[str]:
    """Yields each line of the description's `extra` that is not blank."""
    return (line for text in description.extra for line in text.splitlines() if line.strip())


def split_extra(description: JobDescription, prefix: str) -> tuple[list[str], list[str]]:
    """Splits the extra lines into the words of options, with or without the directive prefix, and lines of shell."""
    options, shell_lines = [], []
    for line in map(str.strip, extra_lines(description)):
        if not line.startswith(("-", prefix)):
            shell_lines.append(line)
            continue
        try:
            options += shlex.split(line.removeprefix(prefix))
        except ValueError as error:
            raise UsageError(f'Can\'t read --extra "{line[:80]}": {error}.') from None
    return options, shell_lines


def directives(head: str, prefix: str) -> Iterator[list[str]]:
    """Yields the words of each line of a script that starts with the prefix, up to the script's first command."""
    for line in head.splitlines():
        if line.strip() and not line.lstrip().startswith("#"):
            return
        if line.startswith(prefix):
            with contextlib.suppress(ValueError):
                yield shlex.split(line.removeprefix(prefix), comments=True)


def in_units(amount: int, unit: int) -> int:
    """Returns how many whole units cover the amount, so that a job never gets less than it asked for."""
    return -(-amount // unit)
