"""Reads the scripts and other small files that jobs were submitted with, all in one command."""

import secrets
from collections.abc import Iterable
from shlex import quote
from typing import NamedTuple

from monitor.model.errors import SourceError
from monitor.schedulers.tools import SchedulerTools

# Slurm takes no larger script by default.
_MAX_BYTES = 4 * 1024 * 1024
# Prints the times of the last change to a link and to its target, and then the file's bytes. A folder has none.
_SHOW = """show() {{
    printf {separator}
    if [ -d "$1" ]; then echo 0
    elif [ -f "$1" ] && [ -r "$1" ] && [ $(wc -c <"$1") -le {most} ]; then
        echo $(stat -c %Z -- "$1"; stat -Lc %Z -- "$1"); cat -- "$1"
    fi
}}
"""


class HostFile(NamedTuple):
    """A file or a folder on the host."""

    content: bytes
    # Unlike the time of modification, this one also moves when an older file is put in the place of this.
    changed_at: int

    @property
    def text(self) -> str:
        """The content as text that encodes back to the same bytes."""
        return self.content.decode(errors="surrogateescape")


class CannotReproduce(Exception):
    """Something that a rerun needs is not to be had. The message is a clause that says what."""


async def read_files(tools: SchedulerTools, paths: Iterable[str]) -> dict[str, HostFile]:
    """Returns those of these files and folders that exist and can be read."""
    if not (unique := sorted(set(paths))):
        return {}
    script, separator = show_function()
    script += "".join(f"show {quote(path)}\n" for path in unique)
    files = shown_files(await tools.check_output(script, "the look at the jobs' scripts"), separator, len(unique))
    return {path: file for path, file in zip(unique, files, strict=True) if file}


def show_function() -> tuple[str, str]:
    """Returns the definition of the shell function `show`, which prints one file, and the text that it prints first."""
    separator = f"@{secrets.token_hex(8)}@"
    return _SHOW.format(separator=separator, most=_MAX_BYTES), separator


def shown_files(output: bytes, separator: str, count: int) -> list[HostFile | None]:
    """Returns the file that each of this many calls of `show` printed, or None where there was none."""
    parts = [part.partition(b"\n") for part in output.split(separator.encode())[1:]]
    if len(parts) != count:
        raise SourceError("The answer about the jobs' scripts is cut short.")
    return [HostFile(content, max(map(int, times.split()))) if times else None for times, _, content in parts]


def unchanged_script(path: str, file: HostFile | None, submitted: int) -> str:
    """Returns the text of a job's script from its path, or raises CannotReproduce if that is not what it ran."""
    if not (file and file.content):
        raise CannotReproduce(f"the scheduler has no copy of its script, and {path} is gone")
    if file.changed_at > submitted:
        raise CannotReproduce(f"the scheduler has no copy of its script, and {path} has changed since it was submitted")
    return file.text
