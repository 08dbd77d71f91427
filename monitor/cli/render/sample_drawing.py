"""Draws a job's samples in a few lines, for `jobtrail show`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from monitor.cli.render.sample_tables import PARTIAL_NOTE, format_cores
from monitor.cli.render.streams import safe_text, terminal, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.responses import JobDetails
from monitor.model.samples import Sample
from monitor.render.formatting import format_rough_duration, format_size, format_time
from monitor.rules.samples.journal import busy_gpus

_LEVELS = "▁▂▃▄▅▆▇█"
# In characters: the most that a curve takes, and what the words around it need.
_WIDEST_CURVE = 60
_BESIDE_CURVE = 46
_PROCESSES_SHOWN = 5
_SPIKE = 1.2
# Of a scheduler's own samples. `jobtrail samples` has them all.
_SAMPLES_SHOWN = 12
_BAR_WIDTH = 20


class _Curve(NamedTuple):
    name: str
    read: Callable[[Sample], float | None]
    format: Callable[[float], str | None]
    requested: int | None


def write_samples(job: JobDetails) -> None:
    """Writes curves of a job's use and its heaviest processes, or a table where only a scheduler took its memory."""
    samples = job.samples
    if samples:
        write("")
    if any(each.cpu_cores is not None or each.processes for each in samples):
        _write_curves(job)
        _write_spike(samples)
        _write_processes(samples)
    elif samples:
        _write_memory_table(samples, job.request.memory_bytes)
    # A note on samples that are there says more exactly what they lack.
    if note := job.samples_note or (PARTIAL_NOTE if any(each.partial for each in samples) else None):
        write("")
        write_with_note(safe_text(""), safe_text(note))


def _write_curves(job: JobDetails) -> None:
    samples, request, console = job.samples, job.request, terminal()
    first, last = samples[0].time, samples[-1].time
    span = f"over {format_rough_duration((last - first).total_seconds())} from" if last > first else "at"
    write(safe_text(f"Use {span} {format_time(first)}", "bold"))
    width = min(max(console.width - _BESIDE_CURVE, 10), _WIDEST_CURVE) if console else _WIDEST_CURVE
    columns = _columns(job, width if last > first else 1)
    curves = [
        _Curve("cores", lambda each: each.cpu_cores, format_cores, request.cpus),
        _Curve("memory", lambda each: each.memory_bytes, lambda size: format_size(int(size)), request.memory_bytes),
        _Curve("gpus", busy_gpus, format_cores, request.gpus),
    ]
    write_table(["", "", ""], [row for curve in curves if (row := _curve_row(curve, samples, columns))])


def _columns(job: JobDetails, width: int) -> list[list[Sample]]:
    """Returns the samples to draw in each of so many equal stretches of time.

    A sample also stands for the time since the one before it, unless the job was off its slot in between.
    """
    samples = sorted(job.samples, key=lambda sample: sample.time)
    first, length = samples[0].time, (samples[-1].time - samples[0].time).total_seconds() or 1
    columns: list[list[Sample]] = [[] for _ in range(width)]
    before, place_before = first, -1
    for sample in samples:
        place = min(int(width * (sample.time - first).total_seconds() / length), width - 1)
        has_restarted = any(before < attempt.started_at <= sample.time for attempt in job.attempts[1:])
        for column in columns[place if has_restarted else min(place_before + 1, place) : place + 1]:
            column.append(sample)
        before, place_before = sample.time, place
    return columns


def _known(curve: _Curve, samples: Sequence[Sample]) -> Iterator[float]:
    return (value for value in map(curve.read, samples) if value is not None)


def _curve_row(curve: _Curve, samples: Sequence[Sample], columns: Sequence[Sequence[Sample]]) -> list[Cell] | None:
    """Returns a curve with its name and its peak. Its full height is the request, or the peak if that is higher."""
    peak = max(_known(curve, samples), default=None)
    if peak is None:
        return None
    top = max(peak, curve.requested or 0, 1)
    heights = (max(_known(curve, column), default=None) for column in columns)
    drawn = "".join(" " if each is None else _LEVELS[round((len(_LEVELS) - 1) * each / top)] for each in heights)
    words = f"peak {curve.format(peak)}"
    if curve.requested:
        words += f", {peak / curve.requested:.0%} of {curve.format(curve.requested)}"
    is_over = curve.name == "memory" and peak > (curve.requested or math.inf)
    return [safe_text(curve.name, "dim"), safe_text(drawn, "red" if is_over else "cyan"), words]


def _write_spike(samples: Sequence[Sample]) -> None:
    """Says so if the kernel saw much more memory in use than any sample did."""
    spike = max(each.peak_memory_bytes or 0 for each in samples)
    if spike > _SPIKE * max(each.memory_bytes or 0 for each in samples):
        write(f"Between two samples, its memory reached {format_size(spike)}.")


def _write_processes(samples: Sequence[Sample]) -> None:
    """Writes the most that one process of each name used. A sum would count the pages that workers share many times."""
    cores: dict[str, float] = {}
    memory: dict[str, int] = {}
    for each in (process for sample in samples for process in sample.processes):
        cores[each.name] = max(cores.get(each.name, 0), each.cpu_cores)
        memory[each.name] = max(memory.get(each.name, 0), each.memory_bytes)
    if not cores:
        return
    most_cores, most_memory = max(*cores.values(), 1), max(*memory.values(), 1)
    names = sorted(cores, key=lambda name: -cores[name] / most_cores - memory[name] / most_memory)[:_PROCESSES_SHOWN]
    rows: list[list[Cell]] = [[name, format_cores(cores[name]), format_size(memory[name]), None] for name in names]
    write("")
    figures = ["PEAK CORES", "PEAK MEMORY"]
    write_table(["PROCESS", *figures, ""], rows, may_cut=["PROCESS"], right=figures)


def _write_memory_table(samples: Sequence[Sample], requested: int | None) -> None:
    """Writes some evenly spread samples, always with the first, the last and the one with the most memory."""
    peak = max(range(len(samples)), key=lambda index: samples[index].memory_bytes or 0)
    spread = {round(step * (len(samples) - 1) / (_SAMPLES_SHOWN - 1)) for step in range(_SAMPLES_SHOWN)}
    full_bar_bytes = max(requested or 0, samples[peak].memory_bytes or 0)
    rows: list[list[Cell]] = []
    for sample in (samples[index] for index in sorted(spread | {peak})):
        bar = None
        if sample.memory_bytes and requested:
            filled = "#" * round(_BAR_WIDTH * sample.memory_bytes / full_bar_bytes)
            style = "red" if sample.memory_bytes > requested else "cyan"
            bar = safe_text(f"{sample.memory_bytes / requested:>4.0%} ") + safe_text(filled, style)
        rows.append([format_time(sample.time), format_size(sample.memory_bytes), format_size(sample.disk_bytes), bar])
    write_table(["SAMPLE", "MEMORY", "DISK", "MEMORY / REQUEST"], rows, right=["MEMORY", "DISK"])
