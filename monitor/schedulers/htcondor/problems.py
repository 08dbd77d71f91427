"""What HTCondor's hold codes, and the wordings of its reasons, say about a job's problem."""

import errno
import re
from functools import lru_cache

from monitor.model.problems import ProblemKind
from monitor.model.status import SPOOLING_HOLD_CODE
from monitor.rules.advice.phrases import SIZE, generalize
from monitor.rules.advice.problem_table import ProblemTable, Reading

_MEMORY, _DISK, _TIME = ProblemKind.OUT_OF_MEMORY, ProblemKind.OUT_OF_DISK, ProblemKind.OUT_OF_TIME

_BY_USER, _SUBMITTED_ON_HOLD = 1, 15
_JOB_POLICY, _NOT_EXECUTED = 3, 6
_OUTPUT_TRANSFER, _INPUT_TRANSFER = 12, 13
_OUT_OF_RESOURCES = 34
_OVER_ALLOWED_DURATION = (46, 47)
# A policy of the job, of the node or of the access point. A removal has no code, and nor has a hold in an old log.
_POLICIES = (None, 0, 3, 21, 26, _OUT_OF_RESOURCES)
# Only of a policy's hold. Other holds have an errno there.
_SUBCODES: dict[int | None, ProblemKind] = {102: _MEMORY, 104: _DISK}

_NO_STDOUT = ProblemKind.CANNOT_START, "Make the folder of the output and error files, or let it be written"
_NO_STDIN = ProblemKind.MISSING_INPUT, "Put the file for stdin in place"
_NO_IMAGE = ProblemKind.CANNOT_START, "Check that the container image exists and can be run"
# The kind and the remedy for each code that says all by itself.
_CODES: dict[int | None, tuple[ProblemKind, str | None]] = {
    4: (ProblemKind.CANNOT_START, "Renew the job's credential"),
    _NOT_EXECUTED: (
        ProblemKind.CANNOT_START,
        "Check that the executable exists, can be run, and has Unix line endings",
    ),
    7: _NO_STDOUT,
    8: _NO_STDIN,
    9: _NO_STDOUT,
    10: _NO_STDIN,
    14: (ProblemKind.CANNOT_START, "Make the initial directory, or let it be entered"),
    19: (ProblemKind.CANNOT_START, None),
    20: (ProblemKind.CANNOT_START, None),
    22: (ProblemKind.CANNOT_START, "Make the folder of the job's log, or let it be written"),
    23: (ProblemKind.CANNOT_START, None),
    24: (ProblemKind.CANNOT_START, None),
    25: (ProblemKind.CANNOT_START, None),
    35: _NO_IMAGE,
    43: (ProblemKind.SCRIPT_FAILED, "Mend the job's PreCmd"),
    44: (ProblemKind.SCRIPT_FAILED, "Mend the job's PostCmd"),
    45: _NO_IMAGE,
    48: (ProblemKind.CANNOT_START, None),
}

_SLOT = re.compile(r"^Error from (?:starter on )?\S+: ")
_ARGUMENTS = re.compile(r" with arguments .*(?=: \(errno)")
_PLAINLY_BY_HAND = re.compile(r"(?:via [a-z]+_(?:hold|rm)|Python-initiated action\.?) \(by user (.+)\)")
_EXPRESSION = re.compile(r"The (?:job attribute|system macro) (\w+) expression '(.*)' evaluated to TRUE")
_TRANSFER = re.compile(r"Transfer (input|output) files failure|(SHADOW|STARTER)(?: at \S+)? failed to (send|receive)")
_FILE_ERROR = re.compile(r"(reading from|writing to|write to) (?:file )?(.+?): \(errno (\d{1,4})\) ([^;|]+)")

_LIMIT = re.compile(rf"(?:limit|request\w*|allocated \w+)(?: of| is| was)?[ :=(]+{SIZE}(?! ?>)", re.I)
_USED = re.compile(rf"(?:usage|used)(?: of| is| was)?[ :=(]+{SIZE}", re.I)
# Fermilab's form, as in "Run Time/limit 10853/1.08E+04". Its memory is in MB, and its disk in KB.
_USED_AND_LIMIT = re.compile(r"/limit (\d{1,15}(?:\.\d*)?(?:E\+?0?\d)?)/(\d{1,15}(?:\.\d*)?(?:E\+?0?\d)?)", re.I)
_UNITS = {_MEMORY: 1024**2, _DISK: 1024, _TIME: 1}
_CLOCK = re.compile(r"duration of (?:(\d{1,4})\+)?(?:(\d{1,4}):)?(\d\d?):(\d\d)")
_SPAN = re.compile(r"(?:limit of|in|than|over|exceeded) (\d{1,6}(?:\.\d{1,3})?)[ -]?(s|m|h|d)(?:ec|in|r|our|ay)", re.I)
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

_OVER = re.compile(
    r"exceed|excessive|\bover\b|(?<!no )\bmore\b|too (?:much|long|high)|(?:longer|higher|greater) than|\bout.of.memory"
    r"|>|limit (?:was )?reached|failed to complete in|due to \w+ usage",
    re.I,
)
_RESOURCE_WORDS = {
    _MEMORY: re.compile(r"^(?!.*(?:gpus?|cuda|shared)[ _]?(?:out.of.)?memory).*(?:memory|\bRSS\b)", re.I),
    _DISK: re.compile(r"^(?!.*quota).*disk", re.I),
    _TIME: re.compile(
        r"(?:job|execute) duration|(?:wall|run|execution)[ _-]?(?:clock)? ?time|time limit|lifetime"
        r"|(?:ran|running) (?:for|too)|failed to complete in",
        re.I,
    ),
}

# In an expression: a test that the job's use is above something, and the attributes that hold its request.
_USE_TESTS = {
    kind: re.compile(rf"\b(?:{use})[^&|<>?]{{0,80}}>|<[^&|<>?]{{0,80}}\b(?:{use})", re.I)
    for kind, use in [
        (_MEMORY, "MemoryUsage|ResidentSetSize"),
        (_DISK, "DiskUsage"),
        (_TIME, "RemoteWallClockTime|Job(?:Current)?Start(?:Executing)?Date"),
    ]
}
_COMPARISON = re.compile(r"[<>=]|\b(?:is|isnt|true)\b", re.I)
_REQUESTS = {
    _MEMORY: re.compile("RequestMemory|MemoryProvisioned", re.I),
    _DISK: re.compile("RequestDisk|DiskProvisioned", re.I),
    _TIME: re.compile("MaxRuntime|RequestRuntime|JOB_EXPECTED_MAX_LIFETIME", re.I),
}


def _read(reason: str, code: int | None, subcode: int | None) -> Reading:
    return _read_text(_ARGUMENTS.sub("", _SLOT.sub("", reason)), code, subcode)


# Thousands of jobs can be held at once, with reasons that differ in little but the slot.
@lru_cache(maxsize=1024)
def _read_text(text: str, code: int | None, subcode: int | None) -> Reading:
    if code in (_BY_USER, _SUBMITTED_ON_HOLD) or (not code and "(by user " in text):
        # What a person wrote can mean anything, so it is only shown.
        plain = _PLAINLY_BY_HAND.fullmatch(text)
        phrase = plain and f"by {plain[1]}"
        return Reading(ProblemKind.BY_USER, phrase or text, phrase)
    if code == _JOB_POLICY and text.startswith("Failed to execute "):
        # A sampled job's own policy makes this hold, in the place of HTCondor.
        code = _NOT_EXECUTED
    if code in _CODES:
        kind, remedy = _CODES[code]
        return Reading(kind, text, remedy=remedy)
    if code in _OVER_ALLOWED_DURATION:
        return _over_limit(_TIME, text)
    if code in (_OUTPUT_TRANSFER, _INPUT_TRANSFER) or (not code and _TRANSFER.search(text)):
        return _read_transfer(text, code)
    if code in _POLICIES:
        return _read_policy(text, code, subcode)
    return Reading(ProblemKind.OTHER, text)


def _read_transfer(text: str, code: int | None) -> Reading:
    is_input = code != _OUTPUT_TRANSFER
    if transfer := _TRANSFER.search(text):
        # In older versions the code says only whether the sender or the receiver failed, whichever way the files went.
        is_input = transfer[1] == "input" if transfer[1] else (transfer[2] == "SHADOW") == (transfer[3] == "send")
    way, kind = ("input", ProblemKind.MISSING_INPUT) if is_input else ("output", ProblemKind.MISSING_OUTPUT)
    failure = _FILE_ERROR.search(text)
    if not failure:
        return Reading(kind, text, remedy=f"Check that each of transfer_{way}_files exists and can be transferred")
    was_reading, path, number, error = failure[1] == "reading from", failure[2], int(failure[3]), failure[4].strip()
    name = path.rpartition("/")[2]
    if was_reading and number == errno.ENOENT:
        remedy = f"Put {path} in place" if is_input else f"Mend the job so that it makes {name}"
        return Reading(kind, f"missing {way} file {name}", f"missing {way} file", remedy)
    summary, heading = f"can't transfer {way} file {path}: {error}", f"can't transfer {way} file …: {error}"
    if was_reading:
        return Reading(kind, summary, heading, f"Let {path if is_input else name} be read")
    if is_input:
        # It is the node that could not write, and nothing says that the job is at fault.
        return Reading(ProblemKind.OTHER, summary, heading)
    if "space" in error or "quota" in error:
        # This is not the job's scratch disk, so a larger request would not help.
        return Reading(ProblemKind.OTHER, summary, heading, "Make room where the output files go")
    return Reading(kind, summary, heading, f"Make the folder of {path}, or let it be written")


def _read_policy(text: str, code: int | None, subcode: int | None) -> Reading:
    """Reads a reason that is in a site's or a user's own words, or is the policy's expression itself."""
    if expression := _EXPRESSION.fullmatch(text):
        return _read_expression(expression[1], expression[2], subcode)
    if subcode in _SUBCODES:
        return _over_limit(_SUBCODES[subcode], text)
    if code == _OUT_OF_RESOURCES and not subcode:
        # Before this code had subcodes, it was for memory unless its wording was of disk.
        return _over_limit(_DISK if "disk" in text.lower() else _MEMORY, text)
    if text.startswith("Worker node is out of memory"):
        return Reading(ProblemKind.NODE_FAILURE, text, remedy="Change nothing, as the fault was the node's")
    # A path or a host can have any word in it.
    words = generalize(text.replace("/limit", " limit exceeded"))
    named = tuple(kind for kind, pattern in _RESOURCE_WORDS.items() if pattern.search(words))
    if len(named) == 1 and (code == _OUT_OF_RESOURCES or _OVER.search(words)):
        # Sites hold memory and disk to the request, but some have one time limit for every job.
        is_request = None if named[0] is _TIME else True
        return _over_limit(named[0], text)._replace(limit_is_request=is_request, suspects=tuple(_RESOURCE_WORDS))
    return Reading(ProblemKind.OTHER, text, suspects=named if named or not code else tuple(_RESOURCE_WORDS))


def _read_expression(policy: str, expression: str, subcode: int | None) -> Reading:
    summary = f"{policy}: {expression}"
    tested = [kind for kind, pattern in _USE_TESTS.items() if pattern.search(expression)]
    # Of an expression with alternatives, nothing says which one held the job.
    kind = _SUBCODES.get(subcode) or (tested[0] if len(tested) == 1 and "||" not in expression else None)
    if kind:
        return Reading(kind, limit_is_request=bool(_REQUESTS[kind].search(expression)))
    if policy == "OnExitHold":
        return Reading(ProblemKind.EXIT_CODE, summary)
    # An expression that compares nothing only names others, which could test anything.
    is_opaque = not _COMPARISON.search(expression)
    suspects = tuple(kind for kind in _REQUESTS if is_opaque or (kind in tested and _REQUESTS[kind].search(expression)))
    return Reading(ProblemKind.OTHER, summary, suspects=suspects)


def has_fixed_limit(expression: str, kind: ProblemKind) -> bool:
    """Returns whether a policy's expression limits a job's use by something other than its request."""
    return bool(_USE_TESTS[kind].search(expression)) and not _REQUESTS[kind].search(expression)


def _over_limit(kind: ProblemKind, text: str) -> Reading:
    """Returns the reading for a job that went over this limit, with the figures that the reason has."""
    if pair := _USED_AND_LIMIT.search(text):
        used, limit = (round(float(figure) * _UNITS[kind]) for figure in pair.groups())
        return Reading(kind, limit=limit, used=used)
    if kind is _TIME:
        return Reading(kind, limit=_seconds(text))
    return Reading(kind, limit=_bytes(_LIMIT.search(text)), used=_bytes(_USED.search(text)))


def _bytes(size: re.Match[str] | None) -> int | None:
    # HTCondor's megabytes are powers of two.
    return None if size is None else round(float(size[1]) * 1024 ** ("kmgt".index(size[2].lower()) + 1))


def _seconds(text: str) -> int | None:
    if clock := _CLOCK.search(text):
        return sum(int(part or 0) * length for part, length in zip(clock.groups(), (86400, 3600, 60, 1), strict=True))
    span = _SPAN.search(text)
    return None if span is None else round(float(span[1]) * _SECONDS[span[2].lower()])


PROBLEMS = ProblemTable(_read, passing_holds=frozenset({SPOOLING_HOLD_CODE}))
