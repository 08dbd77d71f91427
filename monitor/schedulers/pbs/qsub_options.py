"""Reads qsub's options into settings, so that flags, a script's own lines and a source's defaults can be merged."""

import contextlib
import getopt
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from monitor.model.control import FullDescription, JobDescription
from monitor.model.errors import UsageError
from monitor.schedulers import scripts
from monitor.schedulers.scripts import BatchScript

DIRECTIVE = "#PBS"
# The value of each option. Each resource of -l and each attribute of -W is a setting of its own, such as "-l walltime".
Settings = dict[str, str]

OPTIONS = "a:A:c:C:e:fGhIj:J:k:l:m:M:N:o:p:q:r:R:S:u:v:VW:XzP:"
# A comma starts a further setting only before a name and `=`, as `depend=afterok:1,afterany:2` is one.
_NEXT_SETTING = re.compile(r""",\s*(?=[\w.-]+=)(?=(?:[^"']|"[^"]*"|'[^']*')*$)""")

# What qsub reads options from. It takes a line that starts with a colon for a comment.
_HEADER = re.compile(r"(?:[ \t]*#PBS(?:.*\\[ \t]*\n)*.*\n|:.*\n|[ \t]*(?:#.*)?\n)*")
_DIRECTIVE_LINE = re.compile(r"^[ \t]*#PBS((?:.*\\[ \t]*\n)*.*)", re.MULTILINE)
_CONTINUATION = re.compile(r"\\[ \t]*\n")


class RequestSettings:
    """The settings of one request, by where each comes from. Flags override a script's own, and those the defaults."""

    def __init__(self, description: FullDescription, script: BatchScript | None) -> None:
        setup_lines = scripts.split_extra(description.given, DIRECTIVE)[1]
        if script and setup_lines:
            raise UsageError(
                f'With a batch script, --extra takes options of qsub, and "{setup_lines[0][:80]}" is none.'
            )
        self.defaults, self.flags = _of_flags(description.defaults), _of_flags(description.given)
        self.own: Settings = {}
        for words in _directives(script) if script else ():
            # In a script, the first line that gives the name or a resource counts, and the last for any other option.
            first = {name: value for name, value in self.own.items() if name.startswith(("-l ", "-N"))}
            self.own |= read(words) | first
        self.all = self.defaults | self.own | self.flags
        if "-I" in self.all or self.all.get("-W block", "").lower() == "true" or "-z" in self.all:
            raise UsageError(
                "With -I, -z or -W block=true, qsub does not reply with an id. Leave that out. To wait for the job, "
                "use `jobtrail submit --wait`."
            )

    def for_command_line(self, ours: Settings) -> Settings:
        """Returns what qsub must be told besides the script's own lines, with `ours` over everything else."""
        return {name: value for name, value in self.defaults.items() if name not in self.own} | self.flags | ours


def read(words: Sequence[str]) -> Settings:
    """Returns the settings that these options of qsub make. Raises UsageError for an option that it does not have."""
    try:
        options = getopt.gnu_getopt(list(words), OPTIONS)[0]
    except getopt.GetoptError as error:
        raise UsageError(f'Can\'t read "{" ".join(words)[:80]}" as options of qsub: {error}.') from None
    settings: Settings = {}
    for option, value in options:
        if option in ("-l", "-W"):
            parts = (part.partition("=") for part in _NEXT_SETTING.split(value))
            settings |= {f"{option} {name.strip()}": text for name, _, text in parts}
        else:
            settings[option] = value
    return settings


def words(settings: Mapping[str, str]) -> list[str]:
    """Returns the options of qsub that make these settings."""
    found = []
    for setting, value in settings.items():
        option, _, name = setting.partition(" ")
        found += [option, f"{name}={value}" if name else value] if f"{option[1]}:" in OPTIONS else [option]
    return found


def why_not_wrapped(script: BatchScript) -> str | None:
    """Returns why qsub would misread a script once lines of ours are put in it, or None if it would not."""
    header = _header(script)
    if any("\n" in text for text in _DIRECTIVE_LINE.findall(header)):
        return "one of those ends in a backslash. Write it on one line"
    if re.search(r"^:.*\n(?s:.*)#PBS", header, re.MULTILINE):
        return "a line before one of those starts with a colon. Take that line out"
    return None


def _header(script: BatchScript) -> str:
    match = _HEADER.match(f"{script.head}\n")
    return match[0] if match else ""


def _directives(script: BatchScript) -> Iterator[list[str]]:
    """Yields the words of each #PBS line. Unlike sbatch, qsub takes one that is indented or continued."""
    for text in _DIRECTIVE_LINE.findall(_header(script)):
        # qsub itself refuses a line that can't be split.
        with contextlib.suppress(ValueError):
            yield shlex.split(_CONTINUATION.sub("", text))


def _of_flags(description: JobDescription) -> Settings:
    """Returns the settings of the flags that are no part of a select statement, and those of `--extra`."""
    partition, reservation = description.options.get("partition"), description.options.get("reservation")
    if partition and reservation:
        raise UsageError("On PBS a reservation is a queue of its own, so give --partition or --reservation, not both.")
    settings = {
        "-A": description.account,
        "-N": description.batch,
        "-q": str(reservation).partition(".")[0] if reservation else partition,
        "-l walltime": description.wall_seconds,
    }
    given = {name: str(value) for name, value in settings.items() if value}
    return given | read(scripts.split_extra(description, DIRECTIVE)[0])
