"""Decodes one line of a sampled job's journal, and refuses one whose figures can't be true."""

import contextlib
from typing import Annotated, Any, NamedTuple

from msgspec import DecodeError, Meta, Struct, convert, json
from msgspec.structs import asdict

from monitor.model.samples import Sample
from monitor.model.times import to_datetime

FORMAT = 1
MAX_LINE_BYTES = 64 * 1024
_MAX_PARTS, _MAX_NAME, _MAX_REASON = 32, 100, 300
# No machine comes near these.
_LARGEST = {
    "memory_bytes": 2**47,
    "peak_memory_bytes": 2**47,
    "cpu_cores": 100_000,
    "cpu_seconds": 10**12,
    "busy": 1,
}
_LARGEST_OTHER = 2**62
_Time = Annotated[float, Meta(ge=0, lt=2**33)]


class Header(Struct):
    """The line that begins an attempt."""

    time: _Time
    every: Annotated[float, Meta(gt=0, lt=2**30)] | None = None


class NewerFormat(NamedTuple):
    """The line that begins an attempt, in a format that this jobtrail can't read."""

    number: int


class Unsampled(Struct):
    """A line that says why an attempt has no samples, or no more."""

    reason: str


Line = Header | NewerFormat | Unsampled | Sample | None


def decode_line(line: bytes) -> Line:
    """Returns what a line says, or None for an event that is not about samples. Raises ValueError if it is damaged."""
    if len(line) > MAX_LINE_BYTES:
        raise ValueError("the line is too long")
    try:
        fields = json.decode(line, type=dict[str, Any])
        if "journal" in fields:
            number = convert(fields["journal"], int)
            return NewerFormat(number) if number > FORMAT else convert(fields, Header)
        if fields.get("event") == "unsampled":
            return Unsampled(convert(fields, Unsampled).reason[:_MAX_REASON])
        return _sample(fields) if fields.get("event") == "sample" else None
    except (DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None


def salvage(line: bytes) -> Line:
    """Returns the whole line that a damaged one ends with, if any. A writer may have appended it to a torn line."""
    with contextlib.suppress(ValueError):
        return decode_line(line[max(line.rfind(b'{"journal"'), line.rfind(b'{"event"'), 0) :])
    return None


def _sample(fields: dict[str, Any]) -> Sample:
    sample = convert(fields | {"time": to_datetime(convert(fields.get("time"), _Time))}, Sample)
    sample.processes, sample.gpus = sample.processes[:_MAX_PARTS], sample.gpus[:_MAX_PARTS]
    for part in filter(None, (sample, sample.machine, *sample.processes, *sample.gpus)):
        for name, value in asdict(part).items():
            if isinstance(value, str):
                setattr(part, name, value[:_MAX_NAME])
            elif isinstance(value, int | float) and not 0 <= value <= _LARGEST.get(name, _LARGEST_OTHER):
                raise ValueError(f"{name} is out of range")
    return sample
