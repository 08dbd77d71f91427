"""The user log parser: bytes in, observations out. It keeps no bytes; the caller gives an unfinished event again."""

import contextlib
import itertools
from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Any, NamedTuple

from msgspec.structs import replace

from monitor.model.observations import Damage, ParseResult, ParseState
from monitor.schedulers.htcondor import classads
from monitor.schedulers.htcondor.log import text_events, timestamps, usual_events
from monitor.schedulers.htcondor.log.events import KNOWN_CODES, interpret
from monitor.schedulers.htcondor.log.framing import Frame, frames, is_filler, past_filler

MAX_EVENT_BYTES = 256 * 1024
_TOO_LONG = f"an event of over {MAX_EVENT_BYTES // 1024} KiB"
# Longer than any event's opening, so that skipping up to here never cuts one.
_OPENING_BYTES = 256
# Zones differ from UTC by whole quarters of an hour.
_ZONE_STEP = 900
_TERMINATOR = b"\n...\n"


class RawEvent(NamedTuple):
    code: int
    cluster: int
    proc: int
    stamp: str
    attributes: dict[str, Any]


def parse(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> ParseResult:
    reader = ChunkParser(data, state, zone, modified)
    reader.read_quickly()
    return reader.finish()


class ChunkParser:
    """One read of a log. `finish` alone gives the same result as after `read_quickly`."""

    def __init__(self, data: bytes, state: ParseState, zone: tzinfo, modified: float) -> None:
        self._data, self._state, self._zone, self._modified = data, state, zone, modified
        self._parsed, self._clock = ParseResult([], []), timestamps.Clock(zone, modified)
        # The end of the last frame.
        self._done = 0
        in_repeated_hour = timestamps.is_in_repeated_hour(modified, zone)
        self._last_write = _last_write(data, zone, modified) if in_repeated_hour else len(data)

    def read_quickly(self) -> None:
        """Take all that lies before the last text terminator to be usual events, and look closer where it is not."""
        state, end, events = self._state, 0, iter(self._data.split(_TERMINATOR)[:-1])
        for event in events:
            # A frame ends before its last newline.
            if state.events and 0 <= end - self._done <= 1:
                end = self._read_usual(itertools.chain([event], events), end)
            else:
                end += len(event) + 5
            if self._done < end - 1 and not self._read_frames(end - 1):
                return

    def _read_usual(self, events: Iterable[bytes], end: int) -> int:
        """They begin at `end`. Stops after the first one that is not usual, and returns where that ends."""
        state, evidence, read_clock = self._state, self._parsed.evidence, self._clock.read
        job_of, meaning_of, most_bytes = usual_events.job, usual_events.meaning, usual_events.MAX_BYTES
        before, last_day, last_clock, time, unusual = len(evidence), b"", b"", None, 0
        for event in events:
            size = len(event) + 5
            try:
                code, ids, day, hms, body = event.split(b" ", 4)
            except ValueError:
                unusual = size
                break
            if hms != last_clock or day != last_day:
                last_day, last_clock, time = day, hms, read_clock(day, hms)
            if not (time and size < most_bytes and (job := job_of(ids)) and (meaning := meaning_of(code, body))):
                unusual = size
                break
            seen, utc = meaning
            seen = replace(seen, job=job, time=time)
            if seen.started is not None:
                seen.started = time
            elif seen.submitted is not None:
                seen.submitted = time
            elif utc is not None:
                self._check_zone(time, utc)
            evidence.append(seen)
            end += size
        if len(evidence) > before:
            state.events += len(evidence) - before
            state.last_time, state.in_damage, self._done = evidence[-1].time, False, end - 1
        return end + unusual

    def finish(self) -> ParseResult:
        data, state = self._data, self._state
        self._read_frames(len(data))
        done = past_filler(data, self._done)
        if len(data) - done > MAX_EVENT_BYTES + _OPENING_BYTES:
            if not is_filler(data, done, len(data) - _OPENING_BYTES):
                self._note(_TOO_LONG, done)
            done = len(data) - _OPENING_BYTES
        if not state.events:
            state.foreign_bytes += done - data.count(0, 0, done)
        state.offset += done
        return self._parsed

    def _read_frames(self, until: int) -> bool:
        """Returns whether it came that far."""
        for frame in frames(self._data, self._done):
            problem = None
            if frame.opening is None:
                problem = "bytes that belong to no event"
            elif frame.end - frame.begin > MAX_EVENT_BYTES:
                problem = _TOO_LONG
            else:
                try:
                    self._accept(decode(self._data, frame), frame.begin)
                    problem = None if frame.whole else "an event without its end"
                except ValueError as error:
                    problem = f"an unreadable event ({error})"
            self._note(problem, frame.begin)
            self._done = frame.end
            if frame.end >= until:
                return True
        return False

    def _accept(self, event: RawEvent, begin: int) -> None:
        state, parsed = self._state, self._parsed
        time = self._time(event, begin >= self._last_write)
        evidence = interpret(event.code, event.cluster, event.proc, time, event.attributes)
        if state.is_no_log:
            parsed.damage.append(Damage(0, "bytes before the first event"))
        state.events += 1
        state.last_time = time
        if event.code not in KNOWN_CODES:
            if event.code not in state.unknown_codes:
                state.unknown_codes.append(event.code)
                parsed.damage.append(Damage(state.offset + begin, f"an event of the unknown code {event.code:03}"))
        elif evidence:
            parsed.evidence.append(evidence)

    def _note(self, problem: str | None, begin: int) -> None:
        """One stretch of damage is reported once. Before the first event it may just be some other kind of file."""
        state = self._state
        if problem and state.events and not state.in_damage:
            self._parsed.damage.append(Damage(state.offset + begin, problem))
        state.in_damage = bool(problem)

    def _time(self, event: RawEvent, just_written: bool) -> float:
        first, repeated = timestamps.readings(event.stamp, self._zone, self._modified)
        time = repeated if just_written or first < self._state.last_time - timestamps.DISORDER else first
        if "OwnAccordAt" in event.attributes:
            # Some versions repeat a job's end in UTC. That settles a repeated hour, and shows up a wrong zone.
            with contextlib.suppress(ValueError):
                utc, _ = timestamps.readings(str(event.attributes["OwnAccordAt"]), UTC, self._modified)
                time = min(first, repeated, key=lambda reading: abs(reading - utc))
                self._check_zone(time, utc)
        return time

    def _check_zone(self, time: float, utc: float) -> None:
        if -2 <= time - utc <= 2:
            # The zone has been put right, or an output transfer happened to take a quarter of an hour.
            self._state.contradicting_offset = None
        elif -86400 < time - utc < 86400:
            error = round((time - utc) / _ZONE_STEP) * _ZONE_STEP
            if abs(error) < 86400 and abs(time - utc - error) <= 2:
                assumed = datetime.fromtimestamp(time, self._zone).utcoffset()
                self._state.contradicting_offset = error + (int(assumed.total_seconds()) if assumed else 0)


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


def _last_write(data: bytes, zone: tzinfo, modified: float) -> int:
    """Where the final events begin that agree with the file's time, if they are read as in the repeated hour."""
    begin = 0
    for frame in frames(data):
        with contextlib.suppress(ValueError):
            _, repeated = timestamps.readings(decode(data, frame).stamp, zone, modified)
            if abs(modified - repeated) > timestamps.DISORDER:
                begin = frame.end
    return begin
