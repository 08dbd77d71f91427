"""Parses a chunk of a user log into observations, and reports the damage in it.

The chunk is split at the line of dots that ends each text event, and nearly every piece is then one event. Where a
piece is not, because of damage or because the log is in XML or JSON, `framing` finds the events in it. Either way a
text event's body is read by `text_events`. The parser keeps no bytes: the caller gives an unfinished event again.
"""

import contextlib
import re
from collections import defaultdict
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from monitor.model.observations import Damage, Factory, Observation, ParseResult, ParseState
from monitor.schedulers.htcondor import classads
from monitor.schedulers.htcondor.log import ad_events, events, framing, text_events, timestamps, years
from monitor.schedulers.htcondor.log.framing import Frame

MAX_EVENT_BYTES = 256 * 1024
_TOO_LONG = f"an event of over {MAX_EVENT_BYTES // 1024} KiB"
# Longer than any event's opening, so that skipping up to here never cuts one.
_OPENING_BYTES = 256

_TERMINATOR = "\n..."
# A pattern splits a little faster than `str.split` does.
_TERMINATOR_PATTERN = re.compile(re.escape(_TERMINATOR))
# A piece begins with the end of the previous terminator's line, unless it is the first of its chunk.
_JOB_CODES = {f"{line_end}{code:03}": code for code in events.JOB_CODES for line_end in ("", "\n", "\r\n")}
# This leaves out the ids that `events.job_id` refuses: zero, negative, and DAGMan's placeholder of ten digits.
_JOB_IDS = re.compile(r"\(0?0?([1-9]\d{0,7})\.0?0?(0|[1-9]\d{0,7})\.\d{1,10}\)", re.ASCII)


class RawEvent(NamedTuple):
    """An event whose header has been read. Its content is the body of a text event, or the ad of any other."""

    code: int
    cluster: int
    proc: int
    stamp: str
    content: str | dict[str, Any]


def parse(data: bytes, state: ParseState, zone: tzinfo, modified: float) -> ParseResult:
    """Parses the bytes of a log from `state.offset` on, and advances `state` past all that is complete.

    `zone` is that of the log's times, and `modified` is the time of the file's last write.
    """
    return _ChunkParser(data, state, zone, modified).parse()


class _ChunkParser:
    """Holds what one call of `parse` has read so far."""

    def __init__(self, data: bytes, state: ParseState, zone: tzinfo, modified: float) -> None:
        self._data = data
        self._state = state
        self._zone = zone
        # A date with no year is the latest such date before this time.
        self._dated_by = years.settle(data, state, zone, modified)
        self._result = ParseResult([], [])
        self._times = timestamps.TimeReader(zone, self._dated_by)
        # Where the last event or stretch of damage ended.
        self._done = 0
        # Jobs that are submitted, transferred or held together have the same body, which is read only once.
        self._by_code_and_body: defaultdict[str, dict[str, Observation]] = defaultdict(dict)
        in_repeated_hour = timestamps.is_in_repeated_hour(modified, zone)
        self._last_write = _find_last_write(data, zone, modified) if in_repeated_hour else len(data)

    def parse(self) -> ParseResult:
        # Latin-1 has one character for each byte, so lengths are offsets. What follows the last terminator is no piece.
        pieces = _TERMINATOR_PATTERN.split(self._data.decode("latin-1"))[:-1]
        index = 0
        # The offset of `pieces[index]`.
        begin = 0
        while index < len(pieces):
            if begin == self._done and not self._state.is_no_log:
                index = self._read_pieces(pieces, index)
                begin = self._done
                if index == len(pieces):
                    break
            # This piece is not one whole event, or lies within a frame that has been read.
            begin += len(pieces[index]) + len(_TERMINATOR)
            index += 1
            if self._done < begin and not self._read_frames(until=begin):
                break
        self._read_frames(until=len(self._data))
        self._advance_offset()
        return self._result

    def _read_pieces(self, pieces: list[str], first: int) -> int:
        """Reads pieces for as long as each is one whole event about a job. Returns the index of the first that is not.

        This loop runs for every event of a log, so each step in it counts.
        """
        by_code_and_body = self._by_code_and_body
        read_time = self._times.read
        observations = []
        terminations = []
        last_date = last_time_of_day = None
        try:
            for index in range(first, len(pieces)):
                code, ids, date, time_of_day, body = pieces[index].split(" ", 4)
                if time_of_day != last_time_of_day or date != last_date:
                    time = read_time(date, time_of_day)
                    last_date, last_time_of_day = date, time_of_day
                job = _job_id(ids)
                by_body = by_code_and_body[code]
                earlier = by_body.get(body)
                if earlier is not None:
                    observation = replace(earlier, job=job, time=time)
                    if observation.started is not None:
                        observation.started = time
                    elif observation.submitted is not None:
                        observation.submitted = time
                else:
                    observation = by_body[body] = _read_piece(code, job, time, body)
                if observation.status is not None:
                    terminations.append((time, body))
                observations.append(observation)
        except ValueError:
            # `_read_frames` takes this piece up, and says what is wrong with it if anything is.
            pass
        end = first + len(observations)
        if observations:
            self._result.evidence += observations
            self._done += sum(map(len, pieces[first:end])) + len(observations) * len(_TERMINATOR)
            self._state.events += len(observations)
            self._state.last_time = observations[-1].time
            self._state.in_damage = False
        # Each termination that shows the zone overrides those before it, so the last one is enough.
        for time, body in reversed(terminations):
            if (utc := _end_in_utc(body, self._dated_by)) is not None and self._check_zone(time, utc):
                break
        return end

    def _read_frames(self, until: int) -> bool:
        """Reads events of any format, and damage, up to the offset `until`. Returns False if it needs more bytes."""
        for frame in framing.frames(self._data, self._done):
            problem: str | None
            if frame.opening is None:
                problem = "bytes that belong to no event"
            elif frame.end - frame.begin > MAX_EVENT_BYTES:
                problem = _TOO_LONG
            else:
                try:
                    self._read_event(decode(self._data, frame), frame.begin)
                    problem = None if frame.whole else "an event without its end"
                except ValueError as error:
                    problem = f"an unreadable event ({error})"
            self._note_damage(problem, frame.begin)
            self._done = frame.end
            if frame.end >= until:
                return True
        return False

    def _read_event(self, event: RawEvent, begin: int) -> None:
        state, result = self._state, self._result
        time = self._time_of(event, just_written=begin >= self._last_write)
        evidence = _evidence_of(event, time)
        if state.is_no_log:
            result.damage.append(Damage(0, "bytes before the first event"))
        state.events += 1
        state.last_time = time
        if evidence:
            result.evidence.append(evidence)
        elif event.code not in events.KNOWN_CODES and event.code not in state.unknown_codes:
            state.unknown_codes.append(event.code)
            result.damage.append(Damage(state.offset + begin, f"an event of the unknown code {event.code:03}"))

    def _note_damage(self, problem: str | None, begin: int) -> None:
        """Reports each stretch of damage once. Before the first event it may just be some other kind of file."""
        state = self._state
        if problem and state.events and not state.in_damage:
            self._result.damage.append(Damage(state.offset + begin, problem))
        state.in_damage = bool(problem)

    def _advance_offset(self) -> None:
        """Moves the log's offset past what was read, and past an unfinished event that is already too long."""
        data, state = self._data, self._state
        done = framing.past_filler(data, self._done)
        if len(data) - done > MAX_EVENT_BYTES + _OPENING_BYTES:
            if not framing.is_filler(data, done, len(data) - _OPENING_BYTES):
                self._note_damage(_TOO_LONG, done)
            done = len(data) - _OPENING_BYTES
        if not state.events:
            state.foreign_bytes += done - data.count(0, 0, done)
        state.offset += done

    def _time_of(self, event: RawEvent, just_written: bool) -> float:
        """Returns an event's time, also in the hour that happens twice when the clocks go back."""
        first, repeated = timestamps.readings(event.stamp, self._zone, self._dated_by)
        if event.code == events.TERMINATED:
            content = event.content
            utc = _end_in_utc(content, self._dated_by) if isinstance(content, str) else ad_events.end_time(content)
            if utc is not None:
                time = first if abs(first - utc) <= abs(repeated - utc) else repeated
                self._check_zone(time, utc)
                return time
        went_back = first < self._state.last_time - timestamps.DISORDER
        return repeated if just_written or went_back else first

    def _check_zone(self, time: float, utc: float) -> bool:
        """Notes whether a job's end in UTC contradicts the zone. Returns False if it says nothing either way."""
        error = timestamps.zone_error(time, utc)
        if error == 0:
            # The zone has been put right, or an output transfer happened to take a quarter of an hour.
            self._state.contradicting_offset = None
        elif error is not None:
            assumed = datetime.fromtimestamp(time, self._zone).utcoffset()
            self._state.contradicting_offset = error + (int(assumed.total_seconds()) if assumed else 0)
        return error is not None


@lru_cache(maxsize=8192)
def _job_id(ids: str) -> str:
    """Returns `12.3` for the `(012.003.000)` of a header. Raises ValueError if that names no job."""
    match = _JOB_IDS.fullmatch(ids)
    if match is None:
        raise ValueError("it may name no job")
    return ".".join(match.groups())


def _read_piece(code: str, job: str, time: float, body: str) -> Observation:
    """Reads a piece's body, given in Latin-1. Raises ValueError unless the piece is surely one event about a job."""
    if code not in _JOB_CODES or len(body) > MAX_EVENT_BYTES - _OPENING_BYTES or framing.may_hold_boundary(body):
        raise ValueError("it may not be one event about a job")
    if not body.isascii():
        body = body.encode("latin-1").decode(errors="replace")
    return text_events.read_body(_JOB_CODES[code], job, time, body)


@lru_cache(maxsize=1)
def _end_in_utc(body: str, modified: float) -> float | None:
    """Returns the time that the body of a termination repeats in UTC, if it does."""
    stamp = text_events.end_in_utc(body)
    try:
        return timestamps.readings(stamp, UTC, modified)[0] if stamp else None
    except ValueError:
        return None


def decode(data: bytes, frame: Frame) -> RawEvent:
    """Reads the header of the event in a frame, also of one that is about no job. Raises ValueError for damage."""
    header = frame.opening
    if header is None:
        raise ValueError("it has no opening")
    if header.lastgroup == "text":
        # This drops the terminator or, from an event that was cut, the part of a line. Whole lines are still true.
        end = data.rfind(b"\n", header.end(), frame.end)
        if end < 0:
            raise ValueError("its first line is cut")
        body = data[header.end() : end].decode(errors="replace")
        return RawEvent(int(header["code"]), int(header["cluster"]), int(header["proc"]), header["time"].decode(), body)
    read_ad = classads.from_xml if header.lastgroup == "xml" else classads.from_json
    ad = read_ad(data[frame.begin : frame.end])
    code, stamp = classads.number(ad, "EventTypeNumber"), classads.text(ad, "EventTime")
    if code is None or stamp is None or code >= 1000:
        raise ValueError("it has no code or no time")
    cluster, proc = classads.number(ad, "Cluster"), classads.number(ad, "Proc")
    return RawEvent(code, -1 if cluster is None else cluster, -1 if proc is None else proc, stamp, ad)


def _evidence_of(event: RawEvent, time: float) -> Observation | Factory | None:
    """Returns what an event says about its job or its cluster, or None if it is about neither."""
    code, content = event.code, event.content
    if code in events.FACTORY_CODES and event.cluster > 0:
        ad = text_events.factory_ad(code, content) if isinstance(content, str) else content
        return events.new_factory(code, event.cluster, time, ad)
    job = events.job_id(event.cluster, event.proc)
    if job is None or code not in events.JOB_CODES:
        return None
    if isinstance(content, str):
        return text_events.read_body(code, job, time, content)
    return ad_events.read_ad(code, job, time, content)


def _find_last_write(data: bytes, zone: tzinfo, modified: float) -> int:
    """Returns where the final events begin that agree with the file's time, if read as in the repeated hour."""
    begin = 0
    for frame in framing.frames(data):
        with contextlib.suppress(ValueError):
            _, repeated = timestamps.readings(decode(data, frame).stamp, zone, modified)
            if abs(modified - repeated) > timestamps.DISORDER:
                begin = frame.end
    return begin
