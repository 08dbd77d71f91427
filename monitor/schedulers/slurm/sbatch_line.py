"""Recovers the exact words of a call of sbatch from the line that accounting keeps, or says why that can't be done.

The line has the words joined by spaces, with no quotes. What else is known of the job shows where a word had spaces.
"""

import itertools
import re
from collections.abc import Mapping
from posixpath import basename
from typing import NamedTuple

from monitor.model.records import Job
from monitor.schedulers.slurm import sbatch_options, values
from monitor.schedulers.submitted_files import CannotReproduce

_WRAP = "--wrap"
_SHELL = re.compile(r"#!.*\b(ba|da|k|z)?sh\b")
_COMMENT_LINE = re.compile(r"^\s*#.*", re.MULTILINE)
# Its $2 is a column.
_AWK_PROGRAM = re.compile(r"\b[gm]?awk\b[^'\n]*('.'[^'\n]*)?'[^']*'")
_NUMBERED_ARGUMENT = re.compile(r"\$(?:([1-9])|\{([1-9]\d*))")
_OPTIONAL_ARGUMENT = re.compile(r"\$\{(\d+):?[-+=]")
_ALL_ARGUMENTS = re.compile(r"\$\{?[@*#!]|\b(shift|getopts|source)\b|\bfor \w+\s*(;|do\b)|^\s*\. ", re.MULTILINE)
_FLAG = re.compile(r"--?[A-Za-z][\w-]*")
# A number, a path or a setting, which is unlikely to be half of an argument.
_WHOLE_VALUE = re.compile(r"[-+]?\d+|[\w+:,@%-]*[./=][\w+:,@%./=-]*")


class SbatchCall(NamedTuple):
    """What sbatch was given."""

    # Each is one word, with the option's full name.
    options: list[str]
    # None if the script came on stdin or from --wrap.
    path: str | None
    # The words that follow the path, which `check_arguments` has yet to vouch for.
    arguments: list[str]
    wrap: str | None


def read_call(line: str, job: Job, known: Mapping[str, str], path: str | None) -> SbatchCall:
    """Splits a job's submit line. `known` has the values of some options, and `path` is its script's in the queue.

    An empty `path` means that the job is known to have had no script file.
    """
    known = {"--job-name": job.batch or "", "--chdir": job.workdir or "", "--output": job.stdout or "", **known}
    if "\ufffd" in line:
        raise CannotReproduce("its sbatch command has bytes that are not UTF-8")
    words, options, wrap = line.split(" ")[1:], list[str](), None
    while words:
        if words[0] == ":":
            raise CannotReproduce("it is a heterogeneous job")
        if not words[0].startswith("-"):
            if length := _script_length(words, path, known["--job-name"]):
                return SbatchCall(options, " ".join(words[:length]), words[length:], wrap)
            # It is the rest of a value. A short option after it could be part of that too.
            if not options or (len(words) > 1 and re.match(r"-[^-]", words[1])):
                raise _ambiguous(line)
            options[-1] += f"{' ' if '=' in options[-1] else '='}{words.pop(0)}"
            continue
        *switches, (name, value) = _next_options(words)
        options += [switch for switch, _ in switches]
        if value is not None:
            value = _whole_value(value, words, known.get(name))
        if name != _WRAP:
            options.append(name if value is None else f"{name}={value}")
        elif name in known:
            wrap = value
        else:
            end = _end_of_wrap(words, job, options, has_spaces=any(" " in each for each in known.values()))
            wrap, words, path = " ".join([value or "", *words[:end]]), words[end:], ""
    if path:
        raise _ambiguous(line)
    return SbatchCall(options, None, [], wrap)


def check_arguments(words: list[str], script: str) -> None:
    """Raises CannotReproduce unless the script, or the look of the words, shows that each was one argument."""
    if len(words) < 2:
        return
    code = _COMMENT_LINE.sub("", script)
    if not may_read_arguments(script):
        is_clear = True
    elif not _SHELL.match(script) or _ALL_ARGUMENTS.search(code):
        is_clear = all(map(_is_clear_gap, words, words[1:]))
    else:
        code = _AWK_PROGRAM.sub("", code)
        read = {int(short or long) for short, long in _NUMBERED_ARGUMENT.findall(code)}
        needed = read - set(map(int, _OPTIONAL_ARGUMENT.findall(code)))
        is_clear = len(words) <= max(needed, default=0) or (
            len(words) <= max(read, default=0) and all(map(_is_clear_gap, words, words[1:]))
        )
    if not is_clear or any(not word or re.search(r"""["'{}]""", word) for word in words):
        raise CannotReproduce(
            f"Slurm keeps its arguments without quotes, and these are ambiguous: {' '.join(words):.200}"
        )


def may_read_arguments(script: str) -> bool:
    """Returns False only for a shell script that makes no use of its arguments."""
    code = _COMMENT_LINE.sub("", script)
    return bool(not _SHELL.match(script) or _ALL_ARGUMENTS.search(code) or _NUMBERED_ARGUMENT.search(code))


def _is_clear_gap(left: str, right: str) -> bool:
    is_beside_flag = _FLAG.fullmatch(left) or _FLAG.match(right)
    return bool(is_beside_flag or (_WHOLE_VALUE.fullmatch(left) and _WHOLE_VALUE.fullmatch(right)))


def _next_options(words: list[str]) -> list[tuple[str, str | None]]:
    """Takes one word off the list, with the next if that is its value. Only the last of its options has a value."""
    word = words.pop(0)
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        found: list[tuple[str, str | None]] = [(sbatch_options.full_name(name), value if equals else None)]
    else:
        letters = "".join(itertools.takewhile(sbatch_options.SHORT_SWITCHES.__contains__, word[1:]))
        rest = word[1 + len(letters) :]
        found = [(f"-{letter}", None) for letter in letters]
        if rest or not found:
            found.append((sbatch_options.full_name(f"-{rest[:1]}"), rest[1:] or None))
    name, given = found[-1]
    if given is None and words and sbatch_options.takes_value(name):
        found[-1] = name, words.pop(0)
    return found


def _whole_value(first: str, words: list[str], known: str | None) -> str:
    """Returns an option's value, and takes its further words off the list if the known value shows them."""
    count = (known or "").count(" ")
    if known and " ".join([first, *words[:count]]) == known:
        del words[:count]
        return known
    return first


def _script_length(words: list[str], path: str | None, job_name: str) -> int:
    """Returns how many words at the start of the list are the script's path, or 0 if they are not that."""
    name = basename(path or job_name)
    for length in range(1, (path or name).count(" ") + 2):
        start = " ".join(words[:length])
        # The queue may have the path as it was typed, or made absolute.
        if path != "" and basename(start) == name and (not path or f"/{path}".endswith(start.lstrip("."))):
            return length
    if path and basename(words[0]) == name:
        return 1
    # With no such name to go by, the first word is taken for it. The file has to be there to bear that out.
    return int(path is None)


def _end_of_wrap(words: list[str], job: Job, earlier: list[str], *, has_spaces: bool) -> int:
    """Returns how many of the words after the first of --wrap are its text. Any others are options of sbatch."""
    for end, word in enumerate(words):
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if not sbatch_options.is_known(name):
            continue
        rest, verdicts = words[end:], list[bool | None]()
        while rest and False not in verdicts:
            found = _next_options(rest) if rest[0].startswith("-") else [("", None)]
            verdicts += [_was_given(name, value, job, earlier) for name, value in found]
        if all(verdicts):
            return end
        # A value with a space in it would look like the end of a command.
        if False not in verdicts or has_spaces or name in ("--export", "--comment"):
            raise CannotReproduce(
                "Slurm has no copy of its script, and keeps the sbatch command without quotes, which does not show "
                f"where --wrap ends: {' '.join(words[end:]):.200}"
            )
    return len(words)


def _was_given(name: str, value: str | None, job: Job, earlier: list[str]) -> bool | None:
    """Returns whether the job's record shows that sbatch was given this option, or None if it shows neither."""
    if not sbatch_options.is_known(name) or (value is None and sbatch_options.takes_value(name)):
        return False
    if value is None or sbatch_options.values(earlier, name):
        return None
    is_default_output = basename(job.stdout or "") == f"slurm-{job.job}.out"
    match name:
        case "--job-name":
            return value == job.batch
        case "--array":
            return "_" in job.job
        case "--output" if job.stdout:
            return not is_default_output or (value.startswith("slurm-%") and None)
        case "--ntasks" | "--cpus-per-task":
            return None if value.isdigit() and int(value) <= (job.request.cpus or int(value)) else False
        case "--mem":
            return sbatch_options.size(value) == job.layout.memory_per_node_bytes or None
        case "--time":
            return (
                int(value) * 60 if value.isdigit() else values.seconds(value) or 0
            ) == job.request.wall_seconds or None
    return (name, value) in (("--partition", job.queue), ("--account", job.account)) or None


def _ambiguous(line: str) -> CannotReproduce:
    return CannotReproduce(f"Slurm keeps its sbatch command without quotes, and this one is ambiguous: {line[:200]}")
