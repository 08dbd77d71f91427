"""Turns totals of use into tables and notes, and into a page."""

from collections.abc import Callable
from datetime import datetime
from html import escape
from typing import NamedTuple

from monitor.model.totals import Totals, TotalsRow
from monitor.render.formatting import format_rough_duration, pluralize
from monitor.render.report_page import document, section_html
from monitor.render.report_sections import Section, format_share

_UNKNOWN = "unknown"


def _hours(hours: float) -> str:
    """Keeps three digits, so that the totals of a few short jobs say something too."""
    if 0 < hours < 0.001:
        return "<0.001"
    return f"{hours:,.{0 if hours >= 100 or not hours else 1 if hours >= 10 else 2 if hours >= 1 else 3}f}"


class _Column(NamedTuple):
    heading: str
    field: str
    format: Callable[[float], str | None] = _hours
    # The figure whose lacking jobs it lacks too. With none, a value of None only means that there is nothing to say.
    lacks: str | None = None


_TABLES = {
    "Jobs": [
        *(_Column(name.upper(), name, "{:,}".format) for name in ("jobs", "completed", "failed", "removed")),
        _Column("HOURS QUEUED", "queue_hours", lacks="queue_hours"),
        _Column("MEAN WAIT", "mean_queue_seconds", format_rough_duration),
    ],
    "Core-hours": [
        _Column("HELD", "core_hours_held", lacks="core_hours_held"),
        _Column("USED", "core_hours_used", lacks="core_hours_used"),
        _Column("USE", "cpu_efficiency", format_share),
        _Column("LOST TO FAILURES", "core_hours_failed", lacks="core_hours_held"),
        _Column("TO EVICTIONS", "core_hours_evicted", lacks="core_hours_held"),
    ],
    "Memory and GPUs": [
        _Column("GiB-HOURS ASKED", "gib_hours_requested", lacks="gib_hours_requested"),
        _Column("USED", "gib_hours_used", lacks="gib_hours_used"),
        _Column("USE", "memory_efficiency", format_share),
        _Column("GPU-HOURS", "gpu_hours", lacks="core_hours_held"),
    ],
}
_WHAT_IS_LACKING = {
    "queue_hours": "the time in the queue",
    "core_hours_held": "the size or the length of a run",
    "core_hours_used": "the CPU time",
    "gib_hours_requested": "the memory asked for",
    "gib_hours_used": "the memory used",
}
_NAMELESS = {"batch": "(no batch)", "host": "(no host)"}


def period_sentence(totals: Totals) -> str:
    """Returns the period in words, in the local zone."""
    start, end = (moment and _spell(moment) for moment in (totals.from_, totals.to))
    if start:
        return f"From {start} until {end or 'now'}."
    return f"All the stored jobs, until {end or 'now'}."


def sections(totals: Totals) -> list[Section]:
    """Returns the tables, each with a note for every figure that lacks some jobs."""
    named = [(row.name or _NAMELESS.get(totals.by or "", "(unknown)"), row) for row in totals.rows]
    if len(named) != 1:
        named.append(("Total" if totals.by else "", totals.total))
    found = []
    for title, columns in _TABLES.items():
        headings = [column.heading for column in columns]
        rows = [[name, *(_cell(row, column) for column in columns)] for name, row in named]
        notes = [
            f"+ Not known, and not counted: {_WHAT_IS_LACKING[figure]} of {pluralize(count, 'job')}."
            for figure in dict.fromkeys(column.lacks for column in columns)
            if figure and (count := _lacking(totals.total, figure))
        ]
        found.append(Section(title, [(totals.by or "").upper(), *headings], rows, headings, notes))
    return found


def page(title: str, totals: Totals) -> str:
    """Returns the totals as one page that needs no other file."""
    total = totals.total
    figures = {
        "job" if total.jobs == 1 else "jobs": f"{total.jobs:,}",
        "core-hours held": _cell(total, _TABLES["Core-hours"][0]),
        "of held core time used": format_share(total.cpu_efficiency),
        "of requested memory used": format_share(total.memory_efficiency),
        "mean wait": format_rough_duration(total.mean_queue_seconds),
    }
    tiles = "".join(f"<li><b>{escape(value or _UNKNOWN)}</b>{name}</li>" for name, value in figures.items())
    parts = [f'<section class="wide"><ul class="tiles">{tiles}</ul></section>', *map(section_html, sections(totals))]
    return document(title, [period_sentence(totals), *totals.warnings], "\n".join(parts))


def _cell(row: TotalsRow, column: _Column) -> str | None:
    value = getattr(row, column.field)
    if value is None:
        return _UNKNOWN if column.lacks else "-"
    return f"{column.format(value)}{'+' if column.lacks and _lacking(row, column.lacks) else ''}"


def _lacking(row: TotalsRow, figure: str) -> int:
    count: int = getattr(row, f"jobs_lacking_{figure}")
    return count


def _spell(moment: datetime) -> str:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
