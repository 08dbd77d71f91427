"""The user log parser: bytes in, observations out. It keeps no bytes; the caller gives an unfinished event again."""

import contextlib
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from monitor.htcondor import classads, text_events, times
from monitor.htcondor.events import KNOWN_CODES, interpret
from monitor.htcondor.framing import Frame, frames, is_filler, past_filler
from monitor.model.evidence import Damage, Parsed, ParseState

MAX_EVENT_BYTES = 256 * 1024
_TOO_LONG = f"an event of over {MAX_EVENT_BYTES // 1024} KiB"
# Longer than any event's opening, so that skipping up to here never cuts one.
_OPENING_BYTES = 256
# Zones differ from UTC by whole quarters of an hour.
_ZONE_STEP = 900


class RawEvent(NamedTuple):
    code: int
    cluster: int
    proc: int
    stamp: str
    attributes: dict[str, Any]


def parse(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> Parsed:
    parsed, done = Parsed([], []), 0
    last_write = _last_write(data, zone, modified) if times.is_in_repeated_hour(modified, zone) else len(data)
    for frame in frames(data):
        problem = None
        if frame.opening is None:
            problem = "bytes that belong to no event"
        elif frame.end - frame.begin > MAX_EVENT_BYTES:
            problem = _TOO_LONG
        else:
            try:
                event = decode(data, frame)
                time = _time(event, state, zone, modified, frame.begin >= last_write)
                _accept(event, time, state.offset + frame.begin, state, parsed)
                problem = None if frame.whole else "an event without its end"
            except ValueError as error:
                problem = f"an unreadable event ({error})"
        _note(problem, frame.begin, state, parsed)
        done = frame.end
    done = past_filler(data, done)
    if len(data) - done > MAX_EVENT_BYTES + _OPENING_BYTES:
        if not is_filler(data, done, len(data) - _OPENING_BYTES):
            _note(_TOO_LONG, done, state, parsed)
        done = len(data) - _OPENING_BYTES
    if not state.events:
        state.foreign_bytes += done - data.count(0, 0, done)
    state.offset += done
    return parsed


def decode(data: bytes, frame: Frame) -> RawEvent:
    """Any event, also one that is about no job. Raises ValueError for damage."""
    header = frame.opening
    if header is None:
        raise ValueError("it has no opening")
    if header.lastgroup == "text":
        # This drops the terminator or, from an event that was cut, the part of a line. Whole lines are still true.
        end = data.rfind(b"\n", header.end(), frame.end)
        if end < 0:
            raise ValueError("its first line is cut")
        code = int(header["code"])
        attributes = text_events.read(code, data[header.end() : end].decode(errors="replace"))
        return RawEvent(code, int(header["cluster"]), int(header["proc"]), header["time"].decode(), attributes)
    ad = (classads.from_xml if header.lastgroup == "xml" else classads.from_json)(data[frame.begin : frame.end])
    number, stamp = classads.number(ad, "EventTypeNumber"), classads.text(ad, "EventTime")
    if number is None or stamp is None or number >= 1000:
        raise ValueError("it has no code or no time")
    cluster, proc = classads.number(ad, "Cluster"), classads.number(ad, "Proc")
    return RawEvent(number, -1 if cluster is None else cluster, -1 if proc is None else proc, stamp, ad)


def _accept(event: RawEvent, time: float, offset: int, state: ParseState, parsed: Parsed) -> None:
    evidence = interpret(event.code, event.cluster, event.proc, time, event.attributes)
    if state.is_no_log:
        parsed.damage.append(Damage(0, "bytes before the first event"))
    state.events += 1
    state.last_time = time
    if event.code not in KNOWN_CODES:
        if event.code not in state.unknown_codes:
            state.unknown_codes.append(event.code)
            parsed.damage.append(Damage(offset, f"an event of the unknown code {event.code:03}"))
    elif evidence:
        parsed.evidence.append(evidence)


def _note(problem: str | None, begin: int, state: ParseState, parsed: Parsed) -> None:
    """One stretch of damage is reported once. Before the first event it may just be some other kind of file."""
    if problem and state.events and not state.in_damage:
        parsed.damage.append(Damage(state.offset + begin, problem))
    state.in_damage = bool(problem)


def _time(event: RawEvent, state: ParseState, zone: tzinfo, modified: float, just_written: bool) -> float:
    first, repeated = times.readings(event.stamp, zone, modified)
    time = repeated if just_written or first < state.last_time - times.DISORDER else first
    if "OwnAccordAt" not in event.attributes:
        return time
    # Some versions repeat a job's end in UTC. That settles a repeated hour, and shows up a wrong zone.
    with contextlib.suppress(ValueError):
        utc, _ = times.readings(str(event.attributes["OwnAccordAt"]), UTC, modified)
        time = min(first, repeated, key=lambda reading: abs(reading - utc))
        error = round((time - utc) / _ZONE_STEP) * _ZONE_STEP
        if 0 < abs(error) < 86400 and abs(time - utc - error) <= 2:
            assumed = datetime.fromtimestamp(time, zone).utcoffset()
            state.contradicting_offset = error + (int(assumed.total_seconds()) if assumed else 0)
        elif abs(time - utc) <= 2:
            # The zone has been put right, or an output transfer happened to take a quarter of an hour.
            state.contradicting_offset = None
    return time


def _last_write(data: bytes, zone: tzinfo, modified: float) -> int:
    """Where the final events begin that agree with the file's time, if they are read as in the repeated hour."""
    begin = 0
    for frame in frames(data):
        with contextlib.suppress(ValueError):
            _, repeated = times.readings(decode(data, frame).stamp, zone, modified)
            if abs(modified - repeated) > times.DISORDER:
                begin = frame.end
    return begin
