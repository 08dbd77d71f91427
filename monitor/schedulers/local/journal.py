"""Parses the journal in which the runner tells of one cluster's jobs. A bad line costs only that line."""

from datetime import tzinfo

from msgspec import MsgspecError, Struct, json

from monitor.model.observations import Damage, Observation, ParseResult, ParseState
from monitor.model.status import FINAL, Cause
from monitor.runner.journal import VERSION
from monitor.schedulers.backend import LogFormat
from monitor.schedulers.local.records import Count, FactoryFields, JobFields, Time

# An event's place here is its code, which jobs are stored with. So a new one goes at the end.
_CAUSES = {
    "submitted": Cause.SUBMITTED,
    "started": Cause.STARTED,
    "ended": Cause.TERMINATED,
    "held": Cause.HELD,
    "released": Cause.RELEASED,
    "suspended": Cause.SUSPENDED,
    "resumed": Cause.RESUMED,
    "removed": Cause.REMOVED,
    "dependency": Cause.OBSERVED,
}
_CODES = {event: code for code, event in enumerate(_CAUSES)}
_LONGEST_LINE_BYTES = 64 * 1024
_LINE_START = b'{"event":"'


class _Kind(Struct, gc=False):
    """What says which kind of line it is."""

    event: str | None = None
    journal: int | None = None


class _FactoryEvent(FactoryFields, kw_only=True):
    time: Time


class _JobEvent(JobFields, kw_only=True, gc=False):
    host: str | None = None
    attempt_cpu_seconds: Count | None = None


_decode_kind, _decode_job = json.Decoder(_Kind).decode, json.Decoder(_JobEvent).decode
_decode_factory = json.Decoder(_FactoryEvent).decode


def parse(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> ParseResult:
    """Parses the whole lines in `data`, and advances `state` past them."""
    result = ParseResult([], [])
    *lines, unfinished = data.split(b"\n")
    if len(unfinished) > _LONGEST_LINE_BYTES:
        # No line is so long, and waiting for its end would stop the reading for good.
        lines.append(unfinished[: -_LONGEST_LINE_BYTES // 2])
    end = state.offset + len(data)
    for line in lines:
        if line and (problem := _read_line(line, result)):
            result.damage.append(Damage(state.offset, problem))
            # A torn line, or the NULs that a power cut leaves, may have a whole line right after it.
            if (start := line.rfind(_LINE_START)) > 0:
                _read_line(line[start:], result)
        state.offset = min(state.offset + len(line) + 1, end)
    state.events += len(result.evidence)
    return result


def _read_line(line: bytes, result: ParseResult) -> str | None:
    """Adds the line's evidence to `result`, or returns what is wrong with it. Unknown events are passed over."""
    try:
        kind = _decode_kind(line)
        if kind.event in _CAUSES:
            result.evidence.append(_observation(kind.event, _decode_job(line)))
        elif kind.event == "factory":
            fields = _decode_factory(line)
            result.evidence.append(fields.factory(fields.time))
        elif (kind.journal or 0) > VERSION:
            return f"the header of format {kind.journal}, which is of a later jobtrail"
    except (MsgspecError, ValueError, RecursionError):
        return "a line that is torn or garbled"
    return None


def _observation(event: str, line: _JobEvent) -> Observation:
    seen = line.observation(_CAUSES[event])
    if (line.status in FINAL) != (seen.cause in (Cause.TERMINATED, Cause.REMOVED)):
        raise ValueError("The event and the status disagree.")
    seen.code, seen.in_every_log = _CODES[event], True
    seen.host, seen.attempt_cpu_seconds = line.host, line.attempt_cpu_seconds
    if seen.cause is Cause.SUBMITTED:
        seen.submitted = line.time
    elif seen.cause is Cause.STARTED:
        seen.started = line.time
    return seen


JOURNAL_FORMAT = LogFormat("journal", lambda first_line: first_line.startswith(b'{"journal":'), parse)
