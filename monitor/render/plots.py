"""The page's plots, as SVG whose size does not grow with the number of jobs. They hold no one else's text."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy
from matplotlib import dates, ticker
from matplotlib.figure import Figure

from monitor.model.report import JobSeries, MemoryBar, PlotData, Timeline
from monitor.render.formatting import format_rough_duration

# From the bottom of the stack.
PALETTE = {
    "completed": "#3a9d6a",
    "failed": "#d64545",
    "removed": "#9a6fc0",
    "missing": "#8c5a4a",
    "held": "#eaa93a",
    "suspended": "#d9cb6a",
    "running": "#3f8fd6",
    "preparing": "#9cc5e8",
    "blocked": "#a3acb9",
    "idle": "#cdd4de",
}
OTHER = "#e4e8ee"
_INK = "#475163"
# One for each sampled job that is drawn. People with any common colour blindness can tell them apart.
LINE_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e6b800", "#56b4e9")
_BINS = 32
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800)
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jobtrail",
    "font.size": 9.5,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.left": False,
    "axes.edgecolor": "#b9c1cd",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.axisbelow": True,
    "grid.color": "#e8ebf0",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "legend.frameon": False,
    "legend.handlelength": 1.1,
}


def draw_plots(timeline: Timeline, data: PlotData) -> dict[str, str | None]:
    """Returns each plot's SVG by its title, or None where there is nothing to draw."""
    # The user's own matplotlibrc could ask for TeX, or for a black background.
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        return {
            "Jobs by status over time": _statuses(timeline),
            "Run times": _run_times(data.run_seconds),
            "Memory against the request": _memory(data.memory),
        }


def draw_series(series: Sequence[JobSeries]) -> dict[str, str]:
    """Returns the SVG of a plot for each figure that the jobs' samples have, by its title."""
    figures = {
        "Busy cores": ("cpu_cores", "cpus"),
        "Memory": ("memory_bytes", "memory_bytes"),
        "Busy GPUs": ("busy_gpus", "gpus"),
    }
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        return {title: svg for title, fields in figures.items() if (svg := _use_over_time(series, *fields))}


def _use_over_time(series: Sequence[JobSeries], figure: str, request_field: str) -> str | None:
    values = [numpy.array([getattr(point, figure) for point in job.points], float) for job in series]
    drawn = [each for each in zip(series, values, LINE_COLOURS, strict=False) if numpy.isfinite(each[1]).any()]
    if not drawn:
        return None
    axes = _axes(10.6, 2.2)
    for job, used, colour in drawn:
        # A line needs two points.
        marker = "o" if numpy.isfinite(used).sum() < 3 else ""
        seconds = [point.seconds for point in job.points]
        axes.plot(seconds, used, "--" if job.partial else "-", color=colour, marker=marker, markersize=4, clip_on=False)
    requests = {getattr(job.request, request_field) for job, _, _ in drawn} - {None, 0}
    for index, requested in enumerate(sorted(requests)):
        axes.axhline(requested, color="#1d2533", linewidth=1, linestyle=":", label=None if index else "request")
    top = max(1, *requests, *(numpy.nanmax(used) for _, used, _ in drawn))
    axes.set_ylim(0, top * 1.06)
    if figure == "memory_bytes":
        _count_bytes(axes.yaxis, int(top))
    longest = max(1, *(point.seconds for job in series for point in job.points))
    ticks = _time_ticks(longest, longest)
    axes.set_xticks(ticks, list(map(format_rough_duration, ticks)))
    axes.set_xlim(0, longest)
    # The plots stand above each other, so their time axes must line up.
    axes.figure.set_layout_engine("none")
    axes.set_position((0.075, 0.13, 0.9, 0.75))
    return _svg(axes)


def _statuses(timeline: Timeline) -> str | None:
    if len(timeline.times) < 2:
        return None
    axes = _axes(10.6, 3.1)
    shown = [status for status in PALETTE if status in timeline.counts]
    times = [time.astimezone().replace(tzinfo=None) for time in timeline.times]
    # The last moment needs some width to be seen.
    times.append(times[-1] + (times[-1] - times[0]) / 60)
    counts = [[*timeline.counts[status], timeline.counts[status][-1]] for status in shown]
    axes.stackplot(times, counts, labels=shown, colors=[PALETTE[each] for each in shown], step="post", linewidth=0)
    seconds = (times[-1] - times[0]).total_seconds()
    axes.xaxis.set_major_formatter(dates.DateFormatter(_time_format(seconds)))  # type: ignore[no-untyped-call]
    axes.margins(x=0)
    _count_jobs(axes.yaxis)
    return _svg(axes)


def _run_times(run_seconds: Mapping[str, Sequence[tuple[float, int]]]) -> str | None:
    if not run_seconds:
        return None
    times = {
        status: numpy.repeat([seconds for seconds, _ in counted], [jobs for _, jobs in counted])
        for status, counted in run_seconds.items()
    }
    axes, every = _axes(5.1, 3.1), numpy.concatenate(list(times.values()))
    longest = every.max() + 1
    if longest > 50 * max(numpy.median(every), 2):
        # A few long jobs would leave all the others in one bar.
        edges = numpy.unique(numpy.geomspace(max(every.min(), 1), longest + 1, _BINS).astype(int))
        ticks = [step for step in (1, 10, 60, 600, 3600, 21600, 86400, 604800) if edges[0] <= step <= edges[-1]]
        axes.set_xscale("log")
        axes.minorticks_off()
    else:
        width = numpy.ceil(longest / _BINS)
        edges = numpy.arange(0, longest + width, width)
        ticks = _time_ticks(longest, edges[-1])
    figures = [numpy.maximum(each, edges[0]) for each in times.values()]
    colours = [PALETTE[status] for status in times]
    axes.hist(figures, edges, stacked=True, color=colours, label=list(times), edgecolor="white", linewidth=0.6)
    axes.set_xticks(ticks, list(map(format_rough_duration, ticks)))
    axes.set_xlabel("run time")
    _count_jobs(axes.yaxis)
    return _svg(axes)


def _memory(bars: Sequence[MemoryBar]) -> str | None:
    if not bars:
        return None
    axes = _axes(5.1, 3.1)
    edges = numpy.cumsum([0, *(bar.jobs for bar in bars)])
    requested = numpy.array([bar.requested_bytes or numpy.nan for bar in bars], float)
    used = numpy.array([bar.used_bytes for bar in bars], float)
    axes.stairs(used, edges, fill=True, color=PALETTE["running"], label="peak use")
    if (used > requested).any():
        within = numpy.fmin(used, requested)
        axes.stairs(used, edges, baseline=within, fill=True, color=PALETTE["failed"], label="over")
    if numpy.isfinite(requested).any():
        axes.stairs(requested, edges, baseline=None, color="#1d2533", linewidth=1.5, label="request")
    top = int(numpy.fmax(used, requested).max())
    axes.set_ylim(0, top * 1.06)
    _count_bytes(axes.yaxis, top)
    axes.margins(x=0)
    _count_jobs(axes.xaxis)
    axes.set_xlabel("jobs, by request and then by use")
    return _svg(axes)


def _axes(width: float, height: float) -> Any:
    return Figure((width, height), layout="constrained").subplots()


def _time_format(seconds: float) -> str:
    """Returns the `strftime` format for the labels of a time axis that spans this long."""
    if seconds < 600:
        return "%H:%M:%S"
    return "%H:%M" if seconds < 86400 else "%b %d\n%H:%M"


def _time_ticks(longest: float, end: float) -> list[Any]:
    """Returns about six round numbers of seconds for an axis that ends at `end`."""
    step = next((step for step in _TIME_STEPS if longest / step <= 6), longest // 6)
    return list(numpy.arange(0, end + 1, step))


def _count_bytes(axis: Any, top: int) -> None:
    axis.set_major_locator(ticker.MultipleLocator(1 << max(top.bit_length() - 3, 0)))
    unit, name = (2**30, "GiB") if top > 2**31 else (2**20, "MiB")
    axis.set_major_formatter(lambda count, _: f"{count / unit:,g} {name}" if count else "0")


def _count_jobs(axis: Any) -> None:
    axis.set_major_locator(ticker.MaxNLocator(5, integer=True))
    axis.set_major_formatter("{x:,.0f}")
    axis.set_label_text("jobs")


def _svg(axes: Any) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=10, borderaxespad=0.2, columnspacing=1.2)
    drawn = io.StringIO()
    axes.figure.savefig(drawn, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    # In a page it needs no namespaces or size, and the ids of its groups would clash with the other plots'.
    box, body = re.findall(r'<svg [^>]*(viewBox="[^"]*")[^>]*>(.*)', drawn.getvalue(), re.DOTALL)[0]
    return f"<svg {box}>" + re.sub(r'(?<=<g) id="[^"]*"', "", body)
