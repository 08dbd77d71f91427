"""Parses the ways in which Slurm writes times, amounts, lists of nodes and ranges of tasks."""

import itertools
import re
from collections.abc import Iterator

# The highest MaxArraySize that Slurm allows.
MAX_TASKS = 4_000_001
MAX_NODES = 1000
# What Slurm takes as the time of a job with no limit. The records of some such jobs have it as their limit.
YEAR_SECONDS = 365 * 86400
_NOTHING = frozenset({"", "(null)", "n/a", "N/A", "None", "None assigned"})
_DURATION = re.compile(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)", re.ASCII)
_SIZE = re.compile(r"(\d+(?:\.\d+)?)([KMGTP]?)", re.ASCII)
_JOB = re.compile(r"\d{1,10}(?:[_+]\d{1,10})?", re.ASCII)
_RANGE = re.compile(r"(\d{1,10})_\[([\d,:-]+)(?:%\d+)?\]", re.ASCII)


def text(value: str) -> str | None:
    """Returns the text, or None for any of Slurm's words for nothing."""
    return None if value in _NOTHING else value


def whole(value: str) -> int | None:
    """Parses a whole number, or a time in seconds since the epoch. Anything else gives None."""
    return int(value) if value.isascii() and value.isdigit() else None


def seconds(value: str) -> float | None:
    """Parses a duration such as `1-02:03:04`. UNLIMITED, Partition_Limit and the like give None."""
    if not (match := _DURATION.fullmatch(value)):
        return None
    days, hours, minutes, rest = (float(part or 0) for part in match.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + rest


def size(value: str) -> int | None:
    """Parses a size such as `100M` into bytes."""
    match = _SIZE.fullmatch(value)
    return round(float(match[1]) * 1024 ** " KMGTP".index(match[2] or " ")) if match else None


def resources(value: str) -> dict[str, str]:
    """Splits a list such as `cpu=2,mem=100M,gres/gpu=1` into the amount of each resource."""
    return {name: amount for name, _, amount in (part.partition("=") for part in value.split(","))}


def ending(value: str) -> tuple[int | None, int | None]:
    """Parses an exit code and a signal from `3:0`, or from the status of wait(2) that an older squeue prints."""
    code, colon, signal = value.partition(":")
    if colon or (status := whole(value)) is None:
        return whole(code), whole(signal) or None
    return status >> 8 & 0xFF, status & 0x7F or None


def job_ids(value: str) -> list[str]:
    """Lists the ids in `18`, `12_3`, `12+1` or `12_[1,4-20:4%2]`. Raises ValueError for anything else."""
    if _JOB.fullmatch(value):
        return [value]
    if not (match := _RANGE.fullmatch(value)):
        raise ValueError(f"{value[:40]!r} is not a job id")
    ranges = []
    for part in match[2].split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        ranges.append(range(int(first), int(last or first) + 1, int(step or 1)))
    if any(tasks.stop > MAX_TASKS for tasks in ranges) or sum(map(len, ranges)) > MAX_TASKS:
        raise ValueError(f"array {match[1]} has more tasks than Slurm allows")
    return [f"{match[1]}_{task}" for tasks in ranges for task in tasks]


def nodes(value: str, most: int = MAX_NODES) -> list[str]:
    """Lists the first `most` names in a list such as `gpu7,r[1-2]n[08-10,15]`."""
    names = re.findall(r"(?:[^,\[]|\[[^\]]*\])+", text(value) or "")
    return list(itertools.islice(itertools.chain.from_iterable(map(_expand, names)), most))


def _expand(name: str) -> Iterator[str]:
    if not (match := re.search(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]", name, re.ASCII)):
        yield name
        return
    for span in match[1].split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1):
            for rest in _expand(name[match.end() :]):
                yield f"{name[: match.start()]}{number:0{len(first)}}{rest}"
