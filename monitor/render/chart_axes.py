"""Chooses round values to label on a chart's axes, few enough to fit a phone's screen."""

import math
from datetime import datetime, timedelta, tzinfo
from itertools import count

from monitor.render.chart_canvas import Axis
from monitor.render.formatting import format_rough_duration, format_size

_MOST_STEPS = 5
_DAY = 86400
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, _DAY, 2 * _DAY)
_ROUND_DURATIONS = (1, 10, 60, 600, 3600, 21600, _DAY, 7 * _DAY)
# The room that is left above the highest value.
_HEADROOM = 1.06


def count_axis(highest: float, title: str = "") -> Axis:
    """Returns an axis of whole numbers from 0. One with a title is the lower axis, which ends at `highest`."""
    highest = max(highest, 1)
    labels = {value: f"{value:,}" for value in range(0, int(highest * _HEADROOM) + 1, _round_step(highest))}
    end = highest if title else highest * _HEADROOM
    return Axis(0, end, {value: text for value, text in labels.items() if value <= end}, title)


def size_axis(highest: float) -> Axis:
    """Returns an axis of bytes from 0."""
    end = max(highest, 1024) * _HEADROOM
    step = 1 << math.ceil(math.log2(end / _MOST_STEPS))
    return Axis(0, end, {value: str(value and format_size(value)) for value in range(0, int(end) + 1, step)})


def duration_axis(longest: float, title: str) -> Axis:
    """Returns an axis of seconds from 0."""
    values = range(0, int(longest) + 1, _time_step(longest))
    return Axis(0, longest, {value: str(format_rough_duration(value)) for value in values}, title)


def log_duration_axis(shortest: float, longest: float, title: str) -> Axis:
    """Returns an axis whose values are the logarithms of seconds."""
    values = [seconds for seconds in _ROUND_DURATIONS if shortest <= seconds <= longest]
    labels = {math.log(seconds): str(format_rough_duration(seconds)) for seconds in values}
    return Axis(math.log(shortest), math.log(longest), labels, title)


def clock_axis(first: float, last: float, zone: tzinfo | None) -> Axis:
    """Returns an axis of seconds since the epoch, with labels in this zone or else the machine's."""
    step = _time_step(last - first)
    form = "%H:%M:%S" if step < 60 else "%H:%M" if step < _DAY else "%b %d"
    midnight = datetime.fromtimestamp(first, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    # Steps on the local clock stay on round times when the clocks change.
    skipped = max(int((first - midnight.timestamp() - 3600) // step), 0)
    labels = {}
    for index in count(skipped):
        time = midnight + timedelta(seconds=index * step)
        if time.timestamp() > last:
            break
        if time.timestamp() >= first:
            is_new_day = step >= 3600 and not (time.hour or time.minute)
            labels[time.timestamp()] = time.strftime("%b %d" if is_new_day else form)
    return Axis(first, last, labels)


def _round_step(span: float) -> int:
    """Returns the smallest of 1, 2, 5, 10, 20 and so on that divides a span into few enough steps."""
    candidates = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return int(next(step for step in candidates if span / step <= _MOST_STEPS))


def _time_step(seconds: float) -> int:
    return next((step for step in _TIME_STEPS if seconds / step <= _MOST_STEPS), _DAY * _round_step(seconds / _DAY))
