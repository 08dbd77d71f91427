"""Finds the line of a job's stderr that says why it failed, and folds it so that like failures can be counted."""

import re
from collections.abc import Callable
from typing import NamedTuple

_LONGEST_LINE = 300
_MOST_LINES = 100
# Colours, cursor movements and window titles.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-B])")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")
# What a launcher puts before each line of a task: "3: " or "[rank3]: ".
_TASK_LABEL = re.compile(r"^(?: {0,4}\d+|\[rank\d+\]):(?: |$)")
_PROGRESS_BAR = re.compile(r"^.{0,80}?\d%\|[^|]*\|[^\[]{0,40}\[[^\]]*\]|^.{0,80}?\d(?:it|B) \[\d[^\]]*\]")

# Lines that never say why.
_NOISE = re.compile(
    r"""(?x)
    [\W_\d]*$
    # The frames of a stack, as Java, JavaScript, gcc, Ruby, Python and Open MPI print them, and their headings.
    | \s+at\ \S | \s*\.\.\.\ \d+\ (?:more|common\ frames) | \s*(?:frame\ )?\#\d+[\s:] | \s+from\ \S+:\d
    | \s*File\ ".*",\ line\ \d | \S+\(.*\)\ ?\[0x[0-9a-f]+\]$ | \[\S+:\d+\]\ (?:\[\ ?\d+\]|\*\*\*|Signal\ code|Failing)
    | Traceback\ \(most | (?i:stack\ ?(?:back)?trace|backtrace) | Error\ termination | Extension\ modules:
    | (?:Current\ t|T)hread\ 0x
    # Julia's frames, and the line that it ends with.
    | \s+\[\d+\]\ \S | \s+@\ \S | in\ expression\ starting\ at\ \S
    # What R, Node.js, `time` and programs of all kinds print as they leave.
    | Execution\ halted | Calls:\  | Node\.js\ v\d | logout$ | (?i:try)\ .*--help
    | (?:real|user|sys)\s+\d | \d[\d.]*user\ \d | \d+inputs\+\d
    | (?i:(?:job\ |script\ )?(?:done|finished|ended|exiting|cleaning\ up|cleanup))(?:\W*$|\ at\ )
    # The commands that `set -x` prints, and progress bars.
    | \++\ \S | (?=.*\d%).*(?:[=\#█]{3}|\bETA\b)
    """
)
# What a shell, a wrapper or a launcher adds after a program has died.
_AFTERMATH = re.compile(
    r"""(?x)
    (?:mpirun|mpiexec|prterun)\ (?:detected|noticed|has\ exited) | Primary\ job\ +terminated
    | a\ non-zero\ exit\ code\.\ Per | the\ job\ to\ be\ terminated\.\ The\ first | \s*Process\ name:\ \[\[
    | g?make(?:\[\d+\])?:\ \*\*\* | ERROR\ conda\.cli\.main_run | Command\ terminated\ by\ signal
    | (?:\S+:\ (?:line\ \d+:\ +)?\d+\ )?(?:Aborted|Killed|Terminated)(?:\ \(core\ dumped\))?(?:$|\ \ |\ [./])
    | .{0,60}\b(?i:exit(?:ed)?|return(?:ed)?)\ (?:with\ )?(?:non-zero\ )?(?i:code|status)\W{1,8}\d+\W*$
    """
)
_KILL = re.compile(r"Killed|(?i:oom|out of memory)|DUE TO")
_WARNING = re.compile(
    r"""(?x)
    \W{0,4}(?i:warning|info|debug|note)(?:[:\]]|\ message) | In\ addition:\  | .{0,200}?Warning:[ ]
    | .{0,60}?\b(?:INFO|DEBUG|WARN(?:ING)?)\b
    """
)
# The start of a message that is surely an error.
_ERROR = re.compile(
    r"""(?x)
    \S+:\ (?:line\ )?\d+:\  | (?:\S+:\ ){0,2}(?i:error|fatal|panic)\b | .{0,60}?\b(?:ERROR|FATAL|CRITICAL)\b
    | (?:Caused\ by:\ |Exception\ in\ thread\ ".*?"\ )?[\w.$]+(?:Error|Exception)(?::|$)
    | terminate\ called | thread\ '.*'\ .*panicked\ at | Segmentation\ fault | Program\ received\ signal
    """
)
_JAVA_PREFIX = re.compile(r'^(?:Caused by: |Exception in thread ".*?" )')
_CPP_ABORT = re.compile(r"terminate called after throwing an instance of '(.*)'")
_SHELL_SIGNAL_REPORT = re.compile(r"\S+: (?:line \d+: +)?\d+ ([A-Z][a-z]+(?: [a-z]+)*) *(\(core dumped\))?")

_TIME_STAMP = re.compile(r"^\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d[\d:.,+Z-]*\]?[ :|-]*")
_URL_OR_PATH = re.compile(
    r"""(?x)(?<![\w./~+-])
    (?: (?<=')/[^']+(?=') | (?<=No\ such\ file\ or\ directory:\ ')[^']+
      | \w+://[^\s'"`)\]>,]+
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


def telling_line(stderr: bytes, scheduler_lines: re.Pattern[str] | None = None) -> TellingLine | None:
    """Returns the last line that says why a program failed, or None if no line says anything.

    `scheduler_lines` matches the lines that the job's scheduler adds to its stderr.
    """

    def is_aftermath(line: str) -> bool:
        return bool(_AFTERMATH.match(line) or (scheduler_lines and scheduler_lines.match(line)))

    lines = [_CONTROL.sub("", line[: 2 * _LONGEST_LINE]) for line in visible_lines(stderr)[-_MOST_LINES:]]
    lines = [_PROGRESS_BAR.sub("", _TASK_LABEL.sub("", line)) for line in lines]
    if found := _choose(lines, is_aftermath):
        text = " ".join(found.split())[:_LONGEST_LINE]
        return TellingLine(text, fold(text))
    return None


def fold(line: str) -> str:
    """Returns the line with N for each number and PATH for each path, and with no time stamp before it."""
    return _NUMBER.sub("N", _URL_OR_PATH.sub("PATH", _TIME_STAMP.sub("", line) or line))


def _choose(lines: list[str], is_aftermath: Callable[[str], bool]) -> str | None:
    """Returns the program's last message. What others said of its end comes second, and a warning last."""
    aftermath = warning = None
    for first, *rest in reversed(_messages(lines, is_aftermath)):
        if is_aftermath(first):
            # Of several, the earliest is the nearest to the cause, unless a later one knows of a kill.
            if not (aftermath and _KILL.search(aftermath)):
                aftermath = _signal_alone(first)
        elif _WARNING.match(first) and not _ERROR.match(first):
            warning = warning or first
        elif aftermath and _KILL.search(aftermath) and not _ERROR.match(first):
            break
        else:
            return _gist(first, rest)
    return aftermath or warning


def _messages(lines: list[str], is_aftermath: Callable[[str], bool]) -> list[list[str]]:
    """Drops the noise, and joins each line that only goes on with an error or a warning to the one that began it."""
    messages: list[list[str]] = []
    is_in_traceback = is_after_traceback = False
    for line in lines:
        if line.startswith('  File "'):
            is_in_traceback = True
        elif _NOISE.match(line) or (is_in_traceback and line[0].isspace()):
            pass
        elif is_in_traceback or not messages:
            # The first line after Python's frames names the exception, whose message can have many lines.
            is_after_traceback, is_in_traceback = is_in_traceback, False
            messages.append([line])
        elif _continues(messages[-1], line, is_after_traceback, is_aftermath(line)):
            messages[-1].append(line)
        else:
            is_after_traceback = False
            messages.append([line])
    return messages


def _continues(message: list[str], line: str, is_python_exception: bool, is_aftermath: bool) -> bool:
    """Returns whether the line belongs to the message before it."""
    first = message[0]
    if line[0].isspace():
        return bool(_ERROR.match(first) or _WARNING.match(first) or is_python_exception)
    if _ERROR.match(line) or is_aftermath:
        return False
    if first.endswith(("Warning message:", "Warning messages:")):
        return len(message) == 1 or first.endswith("s:")
    return is_python_exception or (len(message) == 1 and first.endswith(":") and bool(_ERROR.match(first)))


def _gist(first: str, rest: list[str]) -> str:
    """Returns a message as one line. C++, R and Rust put the heart of it on the second."""
    second = rest[0].strip() if rest else ""
    if thrown := _CPP_ABORT.match(first):
        return f"{thrown[1]}: {second.removeprefix('what():')}" if second.startswith("what():") else thrown[1]
    if first.endswith(":"):
        return f"{first} {second}"
    return _signal_alone(_JAVA_PREFIX.sub("", first))


def _signal_alone(line: str) -> str:
    """Cuts a shell's report of a program's death down to the signal, as the rest differs from job to job."""
    return " ".join(filter(None, found.groups())) if (found := _SHELL_SIGNAL_REPORT.match(line)) else line
