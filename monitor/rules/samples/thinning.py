"""Chooses which samples stand for a long series, so that its shape and its peaks stay."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

# The most samples that a job keeps. Past that, all but the latest are thinned to `_OLD_KEPT`.
MOST_KEPT = 1000
_LATEST_KEPT = 250
_OLD_KEPT = 500


class Point(NamedTuple):
    """The figures that a sample is chosen by."""

    # How many samples the job had had before it. Unlike its time, that leaves no gap between attempts.
    number: int
    memory_bytes: int | None
    cpu_cores: float | None


def thinned(points: Sequence[Point], most: int) -> list[Point]:
    """Returns at most this many points: both ends, and those with the most memory and CPU in each equal stretch."""
    if len(points) <= most:
        return list(points)
    first, last, stretches = points[0], points[-1], (most - 2) // 2
    chosen, length = {first, last}, last.number - first.number + 1
    for _, group in groupby(points, lambda point: (point.number - first.number) * stretches // length):
        stretch = list(group)
        chosen.add(max(stretch, key=lambda point: point.memory_bytes or 0))
        chosen.add(max(stretch, key=lambda point: point.cpu_cores or 0))
    return sorted(chosen)


def to_keep(points: Sequence[Point]) -> list[Point]:
    """Returns the points that stay of a series that has grown past `MOST_KEPT`."""
    return [*thinned(points[:-_LATEST_KEPT], _OLD_KEPT), *points[-_LATEST_KEPT:]]
