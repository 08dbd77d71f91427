"""Chooses the lines that a submit adds, so that a flag beats the user's own line, and that line beats a default."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.control import FullDescription, SubmitContext
from monitor.model.errors import UsageError
from monitor.model.row_jobs import INDEX_VARIABLE
from monitor.schedulers.htcondor.control.quoting import macro
from monitor.schedulers.htcondor.control.submit_file import SITE_TIME_LIMITS, flag_lines, key_line
from monitor.schedulers.scripts import extra_lines

_ASSIGNMENT = re.compile(r"^[ \t]*(?P<name>\+?[\w.]+)[ \t]*=(?P<value>.*)$", re.MULTILINE | re.ASCII)
QUEUE_LINE = re.compile(r"^[ \t]*queue([ \t]+[^=\s]|\s*$)", re.IGNORECASE | re.MULTILINE)
# An included file, or a value of several lines, can set what we don't see.
_UNSEEN_LINES = re.compile(r"^[ \t]*(include\b[^=\n]*:|env\w*[ \t]*@=)", re.IGNORECASE | re.MULTILINE)
_CONDITION = re.compile(r"^[ \t]*if[ \t]+[^=\s]", re.IGNORECASE | re.MULTILINE)
_TIME_LIMITS = ("allowed_job_duration", "allowed_execute_duration", *SITE_TIME_LIMITS)


class AddedLines(NamedTuple):
    """The lines for a source's defaults, which go before the user's own, and those for the flags, which go after."""

    defaults: list[str]
    flags: list[str]


def of(
    description: FullDescription,
    context: SubmitContext,
    time_attribute: str | None,
    own_text: str = "",
    *,
    with_index: bool = True,
) -> AddedLines:
    """Returns the lines to add to a user's own text. Raises UsageError if the job would run outside its image."""
    given, defaults = description.given, description.defaults
    own = settings("\n".join([own_text, *extra_lines(given)]))
    # A default that limits the time in another way than the user does would still end the job.
    if own.keys() & map(_setting, [*_TIME_LIMITS, time_attribute or ""]):
        defaults = replace(defaults, wall_seconds=None)
    if description.image or "universe" in own:
        defaults = replace(defaults, nodes=None)
    obstacle = _obstacle_to_image(settings("\n".join(extra_lines(defaults))) | own)
    # An image is set after the user's text, whose `universe = vanilla` would otherwise undo it.
    image = given.image or (None if obstacle or "containerimage" in own else defaults.image)
    if image and (obstacle or given.nodes):
        undo = "" if given.image else " It is the source's default, which --image '' undoes."
        raise UsageError(f"--image can't be used with {obstacle or '--nodes'}, as the job would run outside it.{undo}")
    # One line has all of the variables.
    index = {INDEX_VARIABLE: macro("Process")} if with_index else {}
    env = defaults.env | given.env | index if given.env else {}
    default_env = defaults.env | index if defaults.env and not env else {}
    flags = list(flag_lines(replace(given, image=image, env=env), time_attribute))
    taken = own.keys() | settings("\n".join(flags)).keys()
    default_lines = flag_lines(replace(defaults, image=None, env=default_env), time_attribute)
    kept = [line for line in default_lines if taken.isdisjoint(settings(line))]
    flags += _index_lines("\n".join([*kept, own_text, *flags])) if with_index else []
    return AddedLines(kept, [*flags, key_line(context)])


def split_assignments(lines: list[str]) -> tuple[list[str], list[str]]:
    """Splits lines into those that set a value, written as condor_submit takes them in arguments, and the others."""
    matches = [(line, _ASSIGNMENT.match(line)) for line in lines]
    # In an argument it does not take the short form of an attribute's name.
    assignments = [f"{match['name'].replace('+', 'MY.')}={match['value'].strip()}" for _, match in matches if match]
    return assignments, [line for line, match in matches if not match]


def _index_lines(text: str) -> list[str]:
    """Returns the line that gives the jobs of a submit file their index, unless they have it or it could do harm."""
    lines = [match for match in _ASSIGNMENT.finditer(text) if _setting(match["name"]) == "environment"]
    index = f"{INDEX_VARIABLE}=$(Process)"
    if _UNSEEN_LINES.search(text) or any(f"{INDEX_VARIABLE}=" in line["value"] for line in lines):
        return []
    if not lines:
        # Beside the usual name, getenv would leave out each variable whose value has a semicolon.
        return [f'{"environment2" if "getenv" in settings(text) else "environment"} = "{index}"']
    name, value = lines[-1]["name"], lines[-1]["value"].strip()
    # Our line is set last, for all jobs, so it can stand only for a line that is plainly the last for all of them.
    is_between_queues = QUEUE_LINE.search(text, 0, lines[-1].start()) and QUEUE_LINE.search(text, lines[-1].end())
    is_for_all = not (is_between_queues or _CONDITION.search(text))
    if not is_for_all or name.lower() not in ("environment", "env") or "$(env" in value.lower():
        return []
    if re.fullmatch(r'".*"', value):
        return [f'{name} = "{index} {value[1:]}']
    # The older syntax has no quotes, and semicolons between the variables.
    return [f"{name} = {index};{value}"] if re.fullmatch(r"\w+=.*(?<!\\)", value) else []


def _obstacle_to_image(own: dict[str, str]) -> str | None:
    """Names what keeps a job out of the container universe, if anything does."""
    universe = own.get("universe", "").lower()
    if "dockerimage" in own:
        return "docker_image"
    return f"the {universe} universe" if universe.isalpha() and universe not in ("vanilla", "container") else None


def settings(text: str) -> dict[str, str]:
    """Returns the last value that the text of a submit file gives to each setting."""
    return {_setting(match["name"]): match["value"].strip() for match in _ASSIGNMENT.finditer(text)}


def _setting(name: str) -> str:
    """Returns one name for the spellings of a setting, such as `request_memory` and `+RequestMemory`."""
    setting = re.sub(r"^\+|^my\.|_", "", name.lower())
    return "environment" if setting in ("env", "environment2") else setting
