"""Finds the line of a job's stderr that says why it failed, and folds it so that like failures can be counted."""

import re
from typing import NamedTuple

_LONGEST_LINE = 300
# Colours, cursor movements and window titles.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# What a launcher puts before each line of a task: "3: " or "[rank3]: ".
_TASK_LABEL = re.compile(r"^(?: *\d+|\[rank\d+\]): ?")
_PROGRESS_BAR = re.compile(r"^.{0,80}?\d%\|[^|]*\|[^\[]{0,40}\[[^\]]*\]|^.{0,80}?\d(?:it|B) \[\d[^\]]*\]")

# Lines that never say why.
_NOISE = re.compile(
    r"""(?x)
    [\W_\d]*$                                                # rules, carets and bare counts
    | \s*at\ \S+\(.*\) | \s+at\ \S | \s*\.\.\.\ \d+\ (?:more|common\ frames)   # Java, JavaScript and Fortran frames
    | \s*\#\d+\s | \s*frame\ \#\d | \s*\[\d+\]\ \S+\( | \s+from\ \S+:\d | \s*File\ ".*",\ line\ \d
    | \[\S+:\d+\]\ (?:\[\ ?\d+\]|\*\*\*|Signal\ code|Failing\ at)              # Open MPI's frames
    | (?:Traceback\ \(most|Stack\ ?trace|stack\ backtrace|Backtrace|Error\ termination|note:\ run\ with)
    | (?:Execution\ halted|Calls:\ |In\ addition:\ |Node\.js\ v\d|exit\ status\ \d+$|logout$)
    | (?:real|user|sys)\s+\d | \d[\d.]*user\ \d | \d+inputs\+\d | Command\ (?:exited\ with|terminated\ by)
    | \++\ \S                                                # the commands that `set -x` prints
    | .*\d\ ?%.*(?:[=\#█]{3}|ETA|it/s) | .*[=\#█]{3}.*\d\ ?%
    """
)
# What a shell, a launcher or a scheduler adds after a program has died. It counts only if the program said nothing.
_AFTERMATH = re.compile(
    r"""(?x)
    (?:\[[\dT:.-]+\]\ )?(?:slurmstepd\S*:|srun:|error:\ (?:\*\*\*|Detected\ \d+\ oom))
    | (?:mpirun|mpiexec|prterun)\ (?:detected|noticed|has\ exited) | Primary\ job\ +terminated
    | (?:a\ non-zero\ exit\ code\.\ Per|the\ job\ to\ be\ terminated\.\ The\ first)
    | \s*(?:Process\ name:\ \[\[|Exit\ code:\ {2,}\d)
    | g?make(?:\[\d+\])?:\ \*\*\* | ERROR\ conda\.cli\.main_run
    | (?:.*:\ (?:line\ \d+:\ +)?\d+\ )?(?:Aborted|Killed|Terminated|Abort\ trap)(?:\s|:|$)(?![a-z])
    """
)
_SHELL_OBITUARY = re.compile(r".*: (?:line \d+: +)?\d+ ([A-Z][a-z]+(?: [a-z]+)*(?: \(core dumped\))?)(?:\s|$)")
_EXCEPTION = re.compile(r"(?:Caused by: |Exception in thread \".*?\" )?((?:[\w$]+\.)*[A-Z][\w$]*(?::.*)?)$")
_WARNING = re.compile(r"(?i)\W*(?:warn(?:ing)?|info|debug|note)\b|.*(?:Warning: |\b(?-i:INFO|DEBUG|WARN(?:ING)?)\b)")
_FAILURE = re.compile(
    r"""(?xi)
    error(?!s\b) | exception | fatal | \bfail(?:ed|ure|s)?\b | panic | abort | assert | denied | refused | invalid
    | not\ found | no\ such | can(?:not|'t|\ not) | could(?:\ not|n't) | unable\ to | out\ of\ memory | no\ space
    | exceeded | segmentation | core\ dumped | unbound\ variable | terminate\ called | timed\ out | illegal | missing
    """
)
# Lines that are finished by the next one.
_OPENING = re.compile(r"Error in .*:$|Error:$|thread '.*' .*panicked at .*:$")
_CPP_ABORT = re.compile(r"terminate called after throwing an instance of '(.*)'")

_TIME_STAMP = re.compile(r"^\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.,+Z-]*\]?[ :|-]*")
_URL_OR_PATH = re.compile(
    r"""(?x)(?<![\w./~+-])
    (?: \w+://[^\s'"`)\]>,]+
      | (?:~|\.{1,2})?/(?=[\w.])[^\s'"`:()\[\]<>,;]+
      | [\w.+-]++(?:/[\w.+=-]++)++(?<![A-Za-z]/[A-Za-z])(?<!nput/output) )"""
)
_NUMBER = re.compile(
    r"""(?xi)
    \b0x[0-9a-f]+\b | \b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b | \b(?=[a-f]*\d)[0-9a-f]{8,}\b
    | (?:(?<![\w)\]])-)?\d+(?:\.\d+)*(?:e[+-]?\d+)?
    """
)


class TellingLine(NamedTuple):
    """The line of a job's stderr that says the most about its failure."""

    text: str
    # With N for each number and PATH for each path. Jobs that failed in the same way have the same one.
    folded: str


def visible_lines(stderr: bytes) -> list[str]:
    """Returns the lines as a terminal would leave them: with no colours, and each with only its last redrawing."""
    text = _TERMINAL_CODE.sub("", stderr.decode(errors="replace")).replace("\0", "")
    lines = [next(filter(str.strip, reversed(line.split("\r"))), "").rstrip() for line in text.split("\n")]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def telling_line(stderr: bytes) -> TellingLine | None:
    """Returns the last line that says why a program failed, or None if no line says anything."""
    lines = [_PROGRESS_BAR.sub("", _TASK_LABEL.sub("", _CONTROL.sub("", line))) for line in visible_lines(stderr)]
    if found := _choose(lines):
        text = " ".join(found.split())[:_LONGEST_LINE]
        return TellingLine(text, fold(text))
    return None


def fold(line: str) -> str:
    """Returns the line with N for each number and PATH for each path, and with no time stamp before it."""
    return _NUMBER.sub("N", _URL_OR_PATH.sub("PATH", _TIME_STAMP.sub("", line) or line))


def _choose(lines: list[str]) -> str | None:
    """Takes the last line that names a failure, else the last plain one, else what others said, else a warning."""
    plain = aftermath = warning = None
    exceptions = _python_exceptions(lines)
    for index in reversed(range(len(lines))):
        line = lines[index]
        if index in exceptions:
            return line
        if _NOISE.match(line):
            continue
        if _AFTERMATH.match(line):
            # The earliest is the nearest to the cause.
            aftermath = _without_command(line)
        elif _is_warning(lines, index):
            warning = warning or line
        elif line[0].isspace() or not _FAILURE.search(line):
            plain = plain or line
        else:
            return _whole_message(lines, index)
    return aftermath if aftermath and (not plain or _names_a_kill(aftermath)) else plain or warning


def _python_exceptions(lines: list[str]) -> set[int]:
    """Returns where each traceback names its exception: the first line after a frame that is not indented."""
    found, is_in_frames = set(), False
    for index, line in enumerate(lines):
        if line.startswith('  File "'):
            is_in_frames = True
        elif is_in_frames and line and not line[0].isspace():
            is_in_frames = False
            if re.match(r"[\w.<>]+(?::|$)", line):
                found.add(index)
                # The rest of a message of several lines must not pass for a later failure.
                for later in range(index + 1, len(lines)):
                    if lines[later].startswith(("Traceback", '  File "')) or re.match(r"\S+: (?:line )?\d+: ", lines[later]):
                        break
                    lines[later] = ""
    return found


def _is_warning(lines: list[str], index: int) -> bool:
    """Returns whether a line is a warning, or the line after one that Python and R add to it."""
    before = lines[index - 1] if index else ""
    is_continuation = before.endswith(("Warning message:", "Warning messages:")) or (
        "Warning: " in before and lines[index].startswith("  ")
    )
    return is_continuation or bool(_WARNING.match(lines[index]) and not re.search(r"ERROR|FATAL|Error: ", lines[index]))


def _whole_message(lines: list[str], index: int) -> str:
    """Returns the failure in this line, with the line after it where C++, R or Rust put the message there."""
    line, after = lines[index], "".join(lines[index + 1 : index + 2]).strip()
    if thrown := _CPP_ABORT.search(line):
        return f"{thrown[1]}: {after.removeprefix('what():')}" if after.startswith("what():") else thrown[1]
    if _OPENING.match(line):
        return f"{line} {after}"
    if exception := _EXCEPTION.match(line):
        return exception[1]
    return _without_command(line)


def _without_command(line: str) -> str:
    """Cuts a shell's report of a killed program down to the signal, as the rest differs from job to job."""
    return found[1] if (found := _SHELL_OBITUARY.match(line)) else line


def _names_a_kill(line: str) -> bool:
    return bool(re.search(r"Killed|Aborted|(?i:oom|out of memory)|DUE TO", line))
