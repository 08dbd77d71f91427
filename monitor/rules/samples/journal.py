"""Reads a sampled job's journal a part at a time, so that each sample is taken once however the file changes."""

import math
import zlib

from msgspec import Struct, field

from monitor.model.samples import Sample
from monitor.model.times import to_datetime
from monitor.rules.jobs.attempts import MAX_ATTEMPTS, nearest_attempt
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.samples.journal_lines import (
    MAX_LINE_BYTES,
    Header,
    Line,
    NewerFormat,
    Unsampled,
    decode_line,
    salvage,
)

_ANCHOR_BYTES = 1024
# A node whose clock is within this of the scheduler's is believed.
CLOCK_SLACK_SECONDS = 60


class SampledAttempt(Struct, kw_only=True):
    """The totals of the samples that follow one header."""

    # These three are by the node's clock. The time of the header identifies the attempt.
    began_at: float
    last_time: float
    # The samples up to this time were taken from an earlier copy of the journal.
    taken_until: float = -1
    # What to add to the node's time to get the scheduler's.
    clock_shift: float = 0
    # The latest sample's time by the scheduler's clock.
    sampled_until: float
    every: float
    samples: int = 0
    has_partial: bool = False
    peak_memory_bytes: int = 0
    # Whether that includes what the kernel saw between the samples.
    has_kernel_peak: bool = False
    cpu_seconds: float | None = None
    # For how long its GPUs were measured, and the time that they were all at work in that.
    gpu_measured_seconds: float = 0
    gpu_busy_seconds: float = 0


class JournalPosition(Struct, kw_only=True):
    """How far a journal has been read."""

    offset: int = 0
    # A checksum of the bytes just before the offset, which shows whether the file is still the same.
    anchor: int = 0

    @property
    def read_from(self) -> int:
        """The offset at which the next read must begin, so that it includes the anchor."""
        return max(self.offset - _ANCHOR_BYTES, 0)

    def is_same_file(self, data: bytes) -> bool:
        """Returns whether data that was read at `read_from` is from the file that was read before."""
        known = self.offset - self.read_from
        return len(data) >= known and zlib.crc32(data[:known]) == self.anchor

    def advance(self, data: bytes, end: int) -> None:
        """Moves the offset to this index of data that was read at `read_from`."""
        self.offset = self.read_from + end
        self.anchor = zlib.crc32(data[end - (self.offset - self.read_from) : end])


class JournalState(JournalPosition, kw_only=True):
    """How far a sampled job's journal has been read, and what it has said."""

    is_in_long_line: bool = False
    attempts: list[SampledAttempt] = field(default_factory=list)
    # The `began_at` of the attempt that the next sample is of.
    current: float | None = None
    # How many samples have been taken, and how many of them are left after thinning.
    taken: int = 0
    kept: int = 0
    damaged_lines: int = 0
    # Of the latest attempt: why it is not sampled, and its format if that is too new.
    unsampled_reason: str | None = None
    newer_format: int | None = None

    def rewind(self) -> None:
        """Goes back to the start of a file that has been replaced. It may repeat what the one before it held."""
        self.offset = self.anchor = self.damaged_lines = 0
        self.is_in_long_line, self.current, self.newer_format = False, None, None
        for attempt in self.attempts:
            attempt.taken_until = max(attempt.taken_until, attempt.last_time if attempt.samples else -1)


class JournalParser:
    """Takes the new samples from a part of one job's journal, and advances the journal's state."""

    def __init__(self, state: JournalState, job: TrackedJob, every: float, now: float) -> None:
        """`every` is the interval that was asked for, and `now` is by the scheduler's clock."""
        self._state, self._job, self._every = state, job, every
        # Polls can miss the earlier attempts of a job that has had several.
        first_start = job.started_at if job.started_at and job.starts <= 1 else job.first_seen_at
        self._earliest, self._latest = first_start - CLOCK_SLACK_SECONDS, (job.ended_at or now) + CLOCK_SLACK_SECONDS

    def parse(self, data: bytes) -> list[Sample]:
        """Returns the new samples in data that was read at `read_from`, dated by the scheduler's clock."""
        return self.take(self._take_lines(data))

    def take(self, lines: list[Line]) -> list[Sample]:
        """Returns the new samples among these decoded lines, dated by the scheduler's clock."""
        state, new = self._state, []
        for index, line in enumerate(lines):
            if isinstance(line, NewerFormat):
                state.newer_format = line.number
            elif isinstance(line, Header):
                state.newer_format = state.unsampled_reason = None
                self._begin(line, _last_time(lines, index))
            elif isinstance(line, Unsampled):
                state.unsampled_reason = line.reason
            elif line and not state.newer_format:
                # The header may have been damaged.
                attempt = self._attempt(state.current) or self._begin(
                    Header(line.time.timestamp()), _last_time(lines, index)
                )
                if self._take(attempt, line):
                    new.append(line)
        return new

    def _take_lines(self, data: bytes) -> list[Line]:
        """Decodes the whole lines after the anchor, and moves the offset past them."""
        state, start = self._state, self._state.read_from
        *texts, rest = data[state.offset - start :].split(b"\n")
        lines = []
        for text in texts:
            if state.is_in_long_line or text.strip():
                lines.append(self._decode(text))
            state.is_in_long_line = False
        if len(rest) > MAX_LINE_BYTES:
            state.is_in_long_line, rest = True, b""
        elif last := salvage(rest):
            # It lacks only its newline.
            lines.append(last)
            rest = b""
        state.advance(data, len(data) - len(rest))
        return lines

    def _decode(self, text: bytes) -> Line:
        try:
            return decode_line(text)
        except ValueError:
            self._state.damaged_lines += not self._state.newer_format
            return salvage(text)

    def _attempt(self, began_at: float | None) -> SampledAttempt | None:
        return next((each for each in reversed(self._state.attempts) if each.began_at == began_at), None)

    def _begin(self, header: Header, last_time: float) -> SampledAttempt:
        """Returns the attempt that a header begins. If the node's clock is off, it is dated by the job's start."""
        state = self._state
        state.current = header.time
        if known := self._attempt(header.time):
            return known
        began_at = header.time
        if not (self._earliest <= header.time and max(header.time, last_time) <= self._latest):
            began_at = self._next_start()
        attempt = SampledAttempt(
            began_at=header.time,
            last_time=header.time,
            clock_shift=began_at - header.time,
            sampled_until=began_at,
            every=header.every or self._every,
        )
        state.attempts = [*state.attempts[1 - MAX_ATTEMPTS :], attempt]
        return attempt

    def _next_start(self) -> float:
        """Returns when the scheduler says that the first attempt began which has no samples yet."""
        job, sampled = self._job, self._state.attempts
        if not job.attempts:
            return job.started_at or job.first_seen_at
        if not sampled:
            return job.attempts[0].started_at
        before = nearest_attempt(job, sampled[-1].began_at + sampled[-1].clock_shift)
        later = (each.started_at for each in job.attempts if before and each.started_at > before.started_at)
        return next(later, sampled[-1].sampled_until)

    def _take(self, attempt: SampledAttempt, sample: Sample) -> bool:
        """Adds a sample to its attempt's totals and dates it. Returns False for one that was taken before."""
        attempt.has_partial |= sample.partial
        attempt.has_kernel_peak |= bool(sample.peak_memory_bytes)
        peaks = attempt.peak_memory_bytes, sample.memory_bytes or 0, sample.peak_memory_bytes or 0
        attempt.peak_memory_bytes = max(peaks)
        if sample.cpu_seconds is not None:
            attempt.cpu_seconds = max(attempt.cpu_seconds or 0, sample.cpu_seconds)
        node_time = sample.time.timestamp()
        if node_time <= attempt.taken_until:
            return False
        attempt.last_time, time = node_time, node_time + attempt.clock_shift
        if not (math.floor(attempt.sampled_until) <= time <= self._latest):
            # The node's clock has been set since the attempt began.
            time = min(attempt.sampled_until + attempt.every, self._latest)
        if (busy := busy_gpus(sample)) is not None:
            # The first samples of an attempt are closer together.
            seconds = min(max(time - attempt.sampled_until, 0), attempt.every)
            attempt.gpu_measured_seconds += seconds
            attempt.gpu_busy_seconds += busy * seconds
        sample.time, attempt.sampled_until = to_datetime(time), time
        attempt.samples += 1
        return True


def busy_gpus(sample: Sample) -> float | None:
    """Returns how many GPUs a sample shows to be busy, or None unless it has some and each was measured."""
    shares = [gpu.busy for gpu in sample.gpus if gpu.busy is not None]
    return sum(shares) if shares and len(shares) == len(sample.gpus) else None


def _last_time(lines: list[Line], start: int) -> float:
    """Returns the node's time of the last of the samples that follow the line at this index, or 0 for none."""
    end = start
    while end + 1 < len(lines) and not isinstance(lines[end + 1], Header | NewerFormat):
        end += 1
    samples = (line for line in reversed(lines[start : end + 1]) if isinstance(line, Sample))
    return next((sample.time.timestamp() for sample in samples), 0)
