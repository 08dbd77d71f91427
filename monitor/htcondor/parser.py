"""The user log parser: bytes in, observations out. It keeps no bytes; the caller gives an unfinished event again."""

from datetime import UTC, datetime, tzinfo
from typing import Any

from monitor.htcondor import classads, text_events
from monitor.htcondor.events import KNOWN_CODES, interpret
from monitor.htcondor.framing import Frame, frames, is_filler
from monitor.htcondor.times import event_time
from monitor.model.evidence import Damage, Parsed, ParseState

MAX_EVENT_BYTES = 256 * 1024
# Longer than any event's opening, so that skipping up to here never cuts one.
_OPENING_BYTES = 256
# Zones differ from UTC by whole quarters of an hour.
_ZONE_STEP = 900


def parse(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> Parsed:
    parsed, done = Parsed([], []), 0
    for frame in frames(data):
        problem = None
        if frame.opening is None:
            problem = "bytes that belong to no event"
        elif frame.end - frame.begin > MAX_EVENT_BYTES:
            problem = f"an event of over {MAX_EVENT_BYTES // 1024} KiB"
        else:
            try:
                _read(data, frame, state, zone, modified, parsed)
                problem = None if frame.whole else "an event without its end"
            except ValueError as error:
                problem = f"an unreadable event ({error})"
        _note(problem, frame.begin, state, parsed)
        done = frame.end
    if len(data) - done > MAX_EVENT_BYTES + _OPENING_BYTES:
        if not is_filler(data, done, len(data) - _OPENING_BYTES):
            _note(f"an event of over {MAX_EVENT_BYTES // 1024} KiB", done, state, parsed)
        done = len(data) - _OPENING_BYTES
    if not state.events:
        state.foreign_bytes += done - data.count(0, 0, done)
    state.offset += done
    return parsed


def _note(problem: str | None, begin: int, state: ParseState, parsed: Parsed) -> None:
    """One stretch of damage is reported once. Before the first event it may just be some other kind of file."""
    if problem and state.events and not state.in_damage:
        parsed.damage.append(Damage(state.offset + begin, problem))
    state.in_damage = bool(problem)


def _read(data: bytes, frame: Frame, state: ParseState, zone: tzinfo, modified: float, parsed: Parsed) -> None:
    code, cluster, proc, stamp, attributes = _decode(data, frame)
    time = event_time(stamp, zone, state.last_time, modified)
    evidence = interpret(code, cluster, proc, time, attributes)
    if state.is_no_log:
        parsed.damage.append(Damage(0, "bytes before the first event"))
    state.events += 1
    state.last_time = time
    if code not in KNOWN_CODES:
        if code not in state.unknown_codes:
            state.unknown_codes.append(code)
            parsed.damage.append(Damage(state.offset + frame.begin, f"an event of the unknown code {code:03}"))
    elif evidence:
        parsed.evidence.append(evidence)
    if "OwnAccordAt" in attributes and state.contradicting_offset is None:
        _check_zone(attributes["OwnAccordAt"], time, state, zone)


def _decode(data: bytes, frame: Frame) -> tuple[int, int, int, str, dict[str, Any]]:
    header = frame.opening
    assert header
    if header.lastgroup == "text":
        # This drops the terminator or, from an event that was cut, the part of a line. Whole lines are still true.
        end = data.rfind(b"\n", header.end(), frame.end - 1 if frame.whole else frame.end)
        if end < 0:
            raise ValueError("its first line is cut")
        code = int(header["code"])
        attributes = text_events.read(code, data[header.end() : end].decode(errors="replace"))
        return code, int(header["cluster"]), int(header["proc"]), header["time"].decode(), attributes
    decode = classads.from_xml if header.lastgroup == "xml" else classads.from_json
    ad = decode(data[frame.begin : frame.end])
    number, stamp = classads.number(ad, "EventTypeNumber"), classads.text(ad, "EventTime")
    if number is None or stamp is None or not 0 <= number < 1000:
        raise ValueError("it has no code or no time")
    proc = classads.number(ad, "Proc")
    return number, classads.number(ad, "Cluster") or -1, -1 if proc is None else proc, stamp, ad


def _check_zone(utc_stamp: Any, time: float, state: ParseState, zone: tzinfo) -> None:
    """Some versions repeat a job's end in UTC, which shows when a log is being read in the wrong zone."""
    try:
        error = time - event_time(str(utc_stamp), UTC, 0, 0)
    except ValueError:
        return
    steps = round(error / _ZONE_STEP)
    if steps and abs(error) < 86400 and abs(error - steps * _ZONE_STEP) <= 2:
        assumed = datetime.fromtimestamp(time, zone).utcoffset()
        state.contradicting_offset = steps * _ZONE_STEP + (int(assumed.total_seconds()) if assumed else 0)
