"""Says in a few words why a job is held, failed or removed, from its reason or its exit, and what to do about it."""

import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from monitor.model.records import Event, Job
from monitor.model.status import JobStatus

MAX_PHRASE = 160
_MAX_REASON = 2000
_MB = 1024**2
_GB = 1024**3

_AMOUNT = r"(?<![\w.])(\d{1,15}(?:\.\d{1,9})?) ?([kmgt])(?:i?b|[a-z]{3}bytes?)?\b"
_LIMIT = re.compile(rf"(?:limit|request\w*|allocated \w+)(?: of| is| was)?[ :=(]+{_AMOUNT}(?! ?>)", re.I)
_SLOT = re.compile(r"^Error from (?:starter on )?\S+: ")
_ARGUMENTS = re.compile(r" with arguments .*(?=: \(errno)")
_BY_HAND = re.compile(r"(?:via [a-z]+_(?:hold|rm)|Python-initiated action\.?) \(by user (.+)\)")
_POLICY = re.compile(r"The (?:job attribute|system macro) (\w+) expression '(.*)' evaluated to TRUE")
_TRANSFER = re.compile(r"Transfer (input|output) files failure|(?:SHADOW|STARTER) at \S+ failed to (?:send|receive)")
_FILE_ERROR = re.compile(r"(?:reading from|writing to|write to) file (.+?): \(errno \d+\) ([^;|]+)")
_NAMED_HOST = re.compile(r"\b((?:on|at|from|to) (?:host|node|machine|server|execution point|access point)) [^\s:,;]+")
# A word with a digit, a slash, an @ or an inner dot is a number, a path or a host.
_WORD = re.compile(r"""[^\s'"()<>\[\],;=]*[^\s'"()<>\[\],;=.:]""")
_PARTICULAR = re.compile(r"[\d/\\@]|\w\.\w")
_OVER = r"exceed|\bover\b|(?<!no )\bmore\b|too (?:much|long)|\bout.of.memory|usage >"
_RESOURCES = {
    "memory": r"^(?!worker node|.*(?:gpu|cuda|shared)[ _]?(?:out.of.)?memory).*memory",
    "disk": r"^(?!.*quota).*disk",
    "time": r"(?:job|execute) duration|(?:wall|run) ?time|time limit",
}
# Reasons that are no more than the name of the limit that was reached.
_BARE_LIMITS = {"out of memory": "memory", "timeout": "time"}
# By the job's `hold_code`.
_REMEDIES = {
    6: "Check that the executable exists, can be run, and has Unix line endings",
    7: "Make the folder of its output and error files, or let it be written",
    8: "Put its input file in place",
    12: "Check that the job makes each of its transfer_output_files, and that there is room for them",
    13: "Check that each of its transfer_input_files can be read",
    14: "Make its initial directory, or let it be entered",
}


class _ParsedReason(NamedTuple):
    # The cause as a phrase: first without hosts, paths and numbers, and then with them.
    general: str
    particular: str
    # "memory", "disk" or "time", if the job went over that.
    resource: str | None = None
    limit_bytes: int | None = None
    missing_input: str | None = None


def cause_of(record: Job | Event) -> str:
    """Returns a phrase to group jobs by, which leaves out hosts, paths and numbers. It is empty if nothing is known."""
    return _parse_reason(record.reason).general if record.reason else _exit_phrase(record)


def describe(record: Job | Event) -> str:
    """Returns the cause with this job's details: "over memory limit of 2 GB" rather than "over memory limit"."""
    return _parse_reason(record.reason).particular if record.reason else _exit_phrase(record)


def label(records: Sequence[Job | Event]) -> str:
    """Returns one phrase for records that have the same cause. It keeps the details if they all share them."""
    phrases = set(map(describe, records))
    return phrases.pop() if len(phrases) == 1 else cause_of(records[0])


def exceeded(record: Job | Event) -> str | None:
    """Returns which of "memory", "disk" and "time" the job was stopped for going over, if any."""
    return _parse_reason(record.reason or "").resource


def advice(record: Job | Event, target: str | None = None) -> str | None:
    """Returns a remedy in one sentence, if one is known. `target` replaces the job's id in its command."""
    parsed = _parse_reason(record.reason or "")
    held = (record.status if isinstance(record, Job) else record.to) is JobStatus.HELD
    release = f"jobtrail release {target or record.job}"
    if parsed.resource == "time":
        return "Submit it again with a longer time limit, or split the work."
    if parsed.resource:
        amount = _amount_to_ask_for(record, parsed)
        if held:
            return f"Ask for more {parsed.resource}: {release} --{parsed.resource} {amount or 'SIZE'}"
        return f"Submit it again with more {parsed.resource}{f', such as {amount}' if amount else ''}."
    if held and parsed.missing_input:
        return f"Put {parsed.missing_input} in place, then: {release}"
    if held and record.hold_code in _REMEDIES:
        return f"{_REMEDIES[record.hold_code]}, then: {release}"
    return None


def _exit_phrase(record: Job | Event) -> str:
    if record.signal is not None:
        return f"signal {record.signal}"
    return "" if record.exit_code is None else f"exit {record.exit_code}"


def _amount_to_ask_for(record: Job | Event, parsed: _ParsedReason) -> str | None:
    """Returns about twice the limit, as a job that is stopped there has not shown how much it needs."""
    figures = [2 * (parsed.limit_bytes or 0)]
    if isinstance(record, Job):
        name = f"{parsed.resource}_bytes"
        figures += [2 * (getattr(record.request, name) or 0), (getattr(record.usage, name) or 0) * 5 // 4]
    if not (size := max(figures)):
        return None
    return f"{math.ceil(size / _GB)}G" if size >= _GB else f"{math.ceil(size / _MB)}M"


@lru_cache(maxsize=1024)
def _parse_reason(reason: str) -> _ParsedReason:
    """Finds the cause in the text of a scheduler's reason."""
    text = _ARGUMENTS.sub("", _SLOT.sub("", " ".join(reason[:_MAX_REASON].split())))
    if resource := _BARE_LIMITS.get(text.lower()):
        return _ParsedReason(text, text, resource)
    if match := _BY_HAND.fullmatch(text):
        return _ParsedReason(_shorten(f"by {match[1]}"), _shorten(f"by {match[1]}"))
    if (transfer := _TRANSFER.search(text)) and (failure := _FILE_ERROR.search(text)):
        # Older versions do not say which way the files were going.
        way = transfer[1] or ("input" if "SHADOW" in transfer[0] else "output")
        path, problem = failure[1], failure[2].strip()
        if problem.startswith("No such file") and failure[0].startswith("reading"):
            name = path.rpartition("/")[2]
            general = f"missing {way} file"
            return _ParsedReason(general, _shorten(f"{general} {name}"), missing_input=path if way == "input" else None)
        text = f"can't transfer {way} file {path}: {problem}"
    if match := _POLICY.fullmatch(text):
        text = f"{match[1]}: {match[2]}"
    general = _generalize(text)
    # What a person wrote can mean anything, unless it names a limit.
    is_free_text = "(by user " in text and not _LIMIT.search(text)
    # Of a policy with alternatives, nothing says which one fired.
    if re.search(_OVER, general, re.I) and "||" not in text and not transfer and not is_free_text:
        named = [name for name, words in _RESOURCES.items() if re.search(words, general, re.I)]
        if len(named) == 1:
            return _over_limit(named[0], text)
    return _ParsedReason(_shorten(general), _shorten(text))


def _over_limit(resource: str, text: str) -> _ParsedReason:
    general = f"over {resource} limit"
    if resource == "time":
        match = re.search(r"duration of ([\d+:]{1,20})", text)
        return _ParsedReason(general, f"{general} of {match[1]}" if match else general, resource)
    if not (match := _LIMIT.search(text)):
        return _ParsedReason(general, general, resource)
    # A scheduler's megabytes are powers of two.
    size = round(float(match[1]) * 1024 ** ("kmgt".index(match[2].lower()) + 1))
    amount = f"{size / _GB:g} GB" if size >= _GB and size % (_GB // 4) == 0 else f"{round(size / _MB, 1):.10g} MB"
    return _ParsedReason(general, f"{general} of {amount}", resource, size)


def _generalize(text: str) -> str:
    """Replaces the hosts, paths and numbers in a reason with an ellipsis."""
    text = _NAMED_HOST.sub(r"\1 …", re.sub(_AMOUNT, "0", text, flags=re.I))
    text = re.sub(r"""(['"])[/~][^'"]*\1""", r"\1…\1", text)
    return _WORD.sub(lambda word: "…" if _PARTICULAR.search(word[0]) else word[0], text)


def _shorten(phrase: str) -> str:
    return phrase if len(phrase) <= MAX_PHRASE else f"{phrase[: MAX_PHRASE - 1]}…"
