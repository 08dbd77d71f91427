"""Turns the progress of a board's row into text, for `watch` and for the web page."""

from monitor.model.board import BoardRow
from monitor.model.status import JobStatus
from monitor.render.formatting import format_rough_duration
from monitor.rules.verdicts.outcome import OVER, STUCK


def format_share_ended(row: BoardRow) -> str:
    """Returns how much of a row has ended, such as "40%"."""
    # Nothing says how many nodes a DAG has yet to submit.
    return "?" if row.dagman and row.is_active else f"{_ended(row) * 100 // row.total}%"


def format_rate(per_hour: float | None) -> str:
    """Returns a rate in the shortest unit of time that has one job in it, such as "12/min"."""
    if not per_hour:
        return ""
    for unit, hours in ("s", 1 / 3600), ("min", 1 / 60), ("h", 1), ("day", 24):
        if (count := per_hour * hours) >= 1 or unit == "day":
            break
    return f"{count:,.0f}/{unit}" if count >= 10 else f"{count:.1f}/{unit}"


def time_left(row: BoardRow) -> tuple[str, str | None]:
    """Returns a time such as "~3m 20s" and None, or else a word such as "stuck" and the status to show that as."""
    if row.dagman and row.dagman != JobStatus.RUNNING:
        return "done" if row.dagman == JobStatus.COMPLETED else row.dagman, row.dagman
    if not row.is_active:
        is_good = row.counts.get(JobStatus.COMPLETED) == row.total
        return ("done", JobStatus.COMPLETED) if is_good else ("ended", JobStatus.FAILED)
    if row.undecided:
        return "retrying", JobStatus.IDLE
    if (stuck := sum(row.counts.get(status, 0) for status in STUCK)) and _ended(row) + stuck == row.total:
        return "stuck", JobStatus.HELD
    return f"~{format_rough_duration(row.seconds_left)}" if row.seconds_left else "?", None


def _ended(row: BoardRow) -> int:
    return sum(row.counts.get(status, 0) for status in OVER)
