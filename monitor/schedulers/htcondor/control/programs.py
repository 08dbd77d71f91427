"""Finds on the access point the programs that commands name, and decides which are sent with their jobs."""

import os
from collections.abc import Collection
from shlex import join, quote
from typing import NamedTuple

from monitor.model.control import FullDescription, SubmitContext
from monitor.model.errors import UsageError
from monitor.schedulers.tools import SchedulerTools

# Prints for each name, ended by a NUL: F for a file, U for one that can't be read, or P and its place on the PATH.
_SEARCH = """workdir={workdir} IFS=:
for name in {names}; do
  case $name in /*) path=$name ;; *) path=$workdir/$name ;; esac
  if [ -f "$path" ]; then [ -r "$path" ] && found=F || found=U; else
    found=P
    for folder in $PATH; do [ -f "$folder/$name" ] && [ -x "$folder/$name" ] && found=P$folder/$name && break; done
  fi
  printf '%s\\0' "$found"
done"""


class Program(NamedTuple):
    """How HTCondor finds a command's program."""

    # On the access point. None means that only the job's image can have it.
    path: str | None
    is_sent: bool = False


async def find_programs(
    tools: SchedulerTools, description: FullDescription, context: SubmitContext, names: Collection[str]
) -> dict[str, Program]:
    """Returns the program for each name, with one command. Raises UsageError for one that the jobs could not run."""
    script = _SEARCH.format(workdir=quote(context.workdir), names=join(names))
    answers = os.fsdecode(await tools.check_output(script, "the search for a file")).split("\0")[:-1]
    found = dict(zip(names, answers, strict=True))
    # A dry run has not put these in place.
    found |= {name: "F" for name in names if description.unsent_head is not None and _is_sent(name, description)}
    return {name: _program(context, name, answer, bool(description.image)) for name, answer in found.items()}


def _is_sent(name: str, description: FullDescription) -> bool:
    return os.path.normpath(name).partition("/")[0] in description.sent


def _program(context: SubmitContext, name: str, answer: str, has_image: bool) -> Program:
    path, is_file = os.path.join(context.workdir, name), not answer.startswith("P")
    if has_image and (name.startswith("/") or not is_file):
        return Program(None)
    if answer == "U":
        raise UsageError(f"Can't read {path}: Permission denied.")
    if is_file:
        return Program(path, is_sent=True)
    if answer[1:] and "/" not in name:
        return Program(os.path.join(context.workdir, answer[1:]))
    raise UsageError(f"The access point has no file {path}{'' if '/' in name else ', and no such program'}.")
