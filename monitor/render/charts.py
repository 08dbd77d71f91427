"""The charts of the web pages and of the report's page. Their size does not grow with the number of jobs.

Each function returns HTML that is safe to put in a page with charts.css, or None where too little is known.
"""

import math
import operator
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from itertools import accumulate, groupby, pairwise

from monitor.model.report import JobSeries, MemoryBar, Timeline
from monitor.render import chart_axes
from monitor.render.chart_canvas import Axis, Canvas, Point, band, steps
from monitor.render.formatting import format_rough_duration, pluralize

# From the bottom of the stack. charts.css has a colour for each.
STACKED_STATUSES = (
    "completed",
    "failed",
    "removed",
    "missing",
    "held",
    "suspended",
    "running",
    "preparing",
    "blocked",
    "idle",
)
_BINS = 32
# The shares of a chart's width and height that a word on it needs.
_WORD_WIDTH, _WORD_HEIGHT = 0.2, 0.1


def statuses_chart(timeline: Timeline, zone: tzinfo | None = None) -> str | None:
    """Draws how many jobs were in each status over time, which is told in this zone or else the machine's."""
    shown = {status: timeline.counts[status] for status in STACKED_STATUSES if status in timeline.counts}
    if len(timeline.times) < 2 or not shown:
        return None
    edges = [time.timestamp() for time in timeline.times]
    # The last moment needs some width to be seen.
    edges.append(edges[-1] + (edges[-1] - edges[0]) / 60)
    highest = max(map(sum, zip(*shown.values(), strict=True)))
    canvas = Canvas(chart_axes.clock_axis(edges[0], edges[-1], zone), chart_axes.count_axis(highest))
    bottoms = [0] * len(timeline.times)
    for status, counts in shown.items():
        tops = list(map(operator.add, bottoms, counts))
        canvas.area(band(edges, bottoms, tops), f"status-{status}", status)
        canvas.explain(f"status-{status}", status)
        if place := _room_for_word(edges, bottoms, tops, highest):
            canvas.word(place, status)
        bottoms = tops
    last = ", ".join(f"{counts[-1]:,} {status}" for status, counts in shown.items() if counts[-1])
    return canvas.to_html(f"Jobs by status over time. At the end: {last}.")


def _room_for_word(edges: Sequence[float], bottoms: Sequence[int], tops: Sequence[int], highest: int) -> Point | None:
    """Returns the middle of the tallest box of a word's width that fits inside a band, if a word fits in it."""
    width = math.ceil((len(tops) - 1) * _WORD_WIDTH)
    boxes = [(max(bottoms[at : at + width]), min(tops[at : at + width]), at) for at in range(len(tops) - width)]
    bottom, top, at = max(boxes, key=lambda box: box[1] - box[0])
    return ((edges[at] + edges[at + width]) / 2, (bottom + top) / 2) if top - bottom > _WORD_HEIGHT * highest else None


def run_times_chart(run_seconds: Mapping[str, Sequence[tuple[float, int]]]) -> str | None:
    """Draws a histogram of run times, given pairs of a time and its number of jobs for each status."""
    every = sorted(pair for counted in run_seconds.values() for pair in counted)
    if not every:
        return None
    jobs_up_to = list(accumulate(jobs for _, jobs in every))
    shortest, median, longest = (every[at][0] for at in (0, bisect_right(jobs_up_to, jobs_up_to[-1] // 2), -1))
    place: Callable[[float], float] = float
    if longest > 50 * max(median, 2):
        # A few long jobs would leave all the others in one bar.
        first, place = max(int(shortest), 1), math.log
        edges = sorted({round(first * ((longest + 1) / first) ** (index / _BINS)) for index in range(_BINS + 1)})
        axis = chart_axes.log_duration_axis(edges[0], edges[-1], "jobs by run time")
    else:
        width = math.ceil((longest + 1) / _BINS)
        edges = list(range(0, int(longest) + width + 1, width))
        axis = chart_axes.duration_axis(edges[-1], "jobs by run time")
    bins = {status: [0] * (len(edges) - 1) for status in STACKED_STATUSES if status in run_seconds}
    for status, counts in bins.items():
        for seconds, jobs in run_seconds[status]:
            counts[bisect_right(edges, seconds, 1, len(counts)) - 1] += jobs
    canvas = Canvas(axis, chart_axes.count_axis(max(map(sum, zip(*bins.values(), strict=True)))))
    for index, (start, end) in enumerate(pairwise(edges)):
        span, bottom = f"{format_rough_duration(start)} to {format_rough_duration(end)}", 0
        for status, jobs in ((status, counts[index]) for status, counts in bins.items() if counts[index]):
            outline = band([place(start), place(end)], [bottom], [bottom + jobs])
            canvas.area(outline, f"bin status-{status}", f"{jobs:,} {status}, {span}")
            bottom += jobs
    for status, counts in bins.items():
        canvas.explain(f"status-{status}", f"{sum(counts):,} {status}")
    times = [format_rough_duration(seconds) for seconds in (shortest, longest, median)]
    return canvas.to_html("Run times, from {} to {}. The median is {}.".format(*times))


def memory_chart(bars: Sequence[MemoryBar]) -> str | None:
    """Draws each job's peak memory against its request."""
    if not bars:
        return None
    edges = [0, *accumulate(bar.jobs for bar in bars)]
    used = [bar.used_bytes for bar in bars]
    within = [min(bar.used_bytes, bar.requested_bytes or bar.used_bytes) for bar in bars]
    highest = max(max(bar.used_bytes, bar.requested_bytes or 0) for bar in bars)
    canvas = Canvas(chart_axes.count_axis(edges[-1], "jobs, by request and then by use"), chart_axes.size_axis(highest))
    canvas.area(band(edges, [0] * len(bars), within), "status-running", "peak use")
    canvas.explain("status-running", "peak use")
    if used != within:
        canvas.area(band(edges, within, used), "status-failed", "over the request")
        canvas.explain("status-failed", "over")
    # The jobs with no request come last.
    if requests := [bar.requested_bytes for bar in bars if bar.requested_bytes]:
        canvas.line(steps(edges[: len(requests) + 1], requests), "request")
        canvas.explain("request", "request")
    return canvas.to_html(f"The peak memory of {pluralize(edges[-1], 'job')}, against their requests.")


def use_charts(series: Sequence[JobSeries]) -> dict[str, str]:
    """Draws the samples of up to six jobs against their requests. Returns a chart for each figure, by its title."""
    figures: dict[str, tuple[str, str, Callable[[float], Axis]]] = {
        "Busy cores": ("cpu_cores", "cpus", chart_axes.count_axis),
        "Memory": ("memory_bytes", "memory_bytes", chart_axes.size_axis),
        "Busy GPUs": ("busy_gpus", "gpus", chart_axes.count_axis),
    }
    return {title: chart for title, figure in figures.items() if (chart := _use_chart(series, title, *figure))}


def _use_chart(
    series: Sequence[JobSeries], title: str, figure: str, request_field: str, make_axis: Callable[[float], Axis]
) -> str | None:
    lines = {index: found for index, job in enumerate(series) if (found := _known_stretches(job, figure))}
    if not lines:
        return None
    requests = {getattr(series[index].request, request_field) for index in lines} - {None, 0}
    highest = max([*requests, *(used for stretches in lines.values() for points in stretches for _, used in points)])
    # The charts stand above each other, so they all span the same time.
    longest = max(1, *(point.seconds for job in series for point in job.points))
    canvas = Canvas(chart_axes.duration_axis(longest, ""), make_axis(highest))
    for index, stretches in lines.items():
        job = series[index]
        for points in stretches:
            canvas.line(points, f"series-{index}{' partial' if job.partial else ''}")
        canvas.explain(f"series-{index}", f"{job.job} {job.status}")
    for requested in sorted(requests):
        canvas.line([(0, requested), (longest, requested)], "request")
        canvas.explain("request", "request")
    return canvas.to_html(f"{title} over time, against the request.")


def _known_stretches(job: JobSeries, figure: str) -> list[list[Point]]:
    """Returns a figure's points, split wherever a sample lacks it."""
    points = [(point.seconds, getattr(point, figure)) for point in job.points]
    return [list(group) for is_known, group in groupby(points, lambda point: point[1] is not None) if is_known]
