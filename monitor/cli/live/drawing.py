"""Draws a board as lines of a given width and height."""

import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from monitor.cli.render.streams import COLOURS, safe_text
from monitor.cli.render.tables import GAP
from monitor.model.board import Board, BoardRow
from monitor.render.formatting import format_counts, format_rough_duration, pluralize
from monitor.render.progress import format_rate, format_share_ended, time_left
from monitor.rules.advice.undecided import POLICY_ADVICE

_CAUSES_SHOWN = 3
_FINISHED_SHOWN = 20
_PACKS_SHOWN = 3
_BANNER_LINES = 2
# The widths that a name and a bar are kept between, where there is room.
_NARROWEST_NAME = 12
_WIDEST_NAME = 40
_NARROWEST_BAR = 10
_WIDEST_BAR = 30
# Each heading's statuses, in the order of the bar, with their mark where there is no colour.
_STATUS_COLUMNS = {
    "DONE": ("#", "completed"),
    "FAILED": ("x", "failed"),
    "REMOVED": ("x", "removed"),
    "MISSING": ("?", "missing"),
    "HELD": ("!", "held"),
    "SUSP": ("!", "suspended"),
    "RUN": ("=", "running"),
    "IDLE": ("-", "idle", "blocked", "preparing"),
    "UNMADE": ("-", "unmaterialized"),
}
_ALWAYS_SHOWN = ("DONE", "FAILED", "HELD", "RUN", "IDLE")
# What a narrow terminal does without, first to last.
_DROPPED_FIRST = (
    "TOTAL",
    "LONGEST RUN",
    "RATE",
    "UNMADE",
    "SUSP",
    "PROGRESS",
    "IDLE",
    "LEFT",
    "RUN",
    "REMOVED",
    "MISSING",
)
# The keys of a board's `problems`, in the order that they are shown.
_CAUSE_STYLES = {
    "held": COLOURS["held"],
    "waiting": "yellow",
    "failed": COLOURS["failed"],
    "removed": COLOURS["removed"],
}


class Canvas(NamedTuple):
    """The room that there is to draw in."""

    # None in a pipe, where nothing is cut.
    width: int | None = None
    height: int | None = None
    has_colour: bool = False


def draw_board(board: Board, canvas: Canvas, warnings: Sequence[str] = ()) -> list[Text]:
    """Returns the warnings, the totals, the table and the commonest causes, with as much as fits."""
    head = [safe_text(line, "bold white on red") for each in warnings for line in _banner(each, canvas.width)]
    head.append(_headline(board.counts))
    foot = [line for sort in _CAUSE_STYLES for line in _causes(board, sort)]
    head += _packs(board, canvas.width)
    active = sum(row.is_active for row in board.rows)
    room = active + _FINISHED_SHOWN
    if canvas.height:
        # Two blank lines, the headings, and the line that counts the rest.
        room = canvas.height - len(head) - len(foot) - 3
        if room < min(len(board.rows), 3):
            room, foot = room + len(foot) + 1, []
        if room < len(board.rows):
            room -= 1
    shown = board.rows[: max(room, 1)]
    lines = [*head, Text(), *_table(board, shown, canvas)] if shown else head
    if rest := len(board.rows) - len(shown):
        lines.append(safe_text(f"and {rest:,} more, {max(active - len(shown), 0):,} of them active", "dim"))
    lines += [Text(), *foot] if foot else []
    for line in lines:
        line.rstrip()
        if canvas.width:
            line.truncate(canvas.width, overflow="ellipsis")
    return lines[: canvas.height]


def _banner(warning: str, width: int | None) -> list[str]:
    return textwrap.wrap(warning, max(width, 2), max_lines=_BANNER_LINES, placeholder="…") if width else [warning]


def _headline(counts: Mapping[str, int]) -> Text:
    if not counts:
        return safe_text("No jobs.")
    first = [status for _, *statuses in _STATUS_COLUMNS.values() for status in statuses]
    present = [status for status in dict.fromkeys([*first, *counts]) if counts.get(status)]
    parts = (safe_text(f"{counts[status]:,} {status}", COLOURS.get(status, "")) for status in present)
    return Text.assemble((f"{pluralize(sum(counts.values()), 'job')}: ", "bold"), Text(", ").join(parts))


def _packs(board: Board, width: int | None) -> Iterator[Text]:
    """Yields, for a few packs, a line that counts the allocations and the first reason why tasks wait."""
    packs = sorted(board.packs, key=lambda pack: not pack.obstacles)
    for pack in packs[:_PACKS_SHOWN]:
        yield safe_text(f"{pack.pack}: {format_counts(pack.allocations, 'allocation')}")
        for note in pack.notes[:1]:
            yield from (safe_text(line, "yellow") for line in _banner(f"{pack.pack}: {note}", width))
    if rest := packs[_PACKS_SHOWN:]:
        yield safe_text(f"and {pluralize(len(rest), 'more pack')}", "dim")


def _causes(board: Board, sort: str) -> Iterator[Text]:
    """Yields a line for each of the commonest causes among one sort of jobs, with the request that it calls for."""
    problems = board.problems.get(sort, [])
    # These two have every cause, and `problems` only the commonest.
    counts = {"held": board.holds, "failed": board.failures}.get(sort) or {each.cause: each.jobs for each in problems}
    advice = {each.cause: f". {each.advice}" for each in problems if each.next_request and each.advice}
    for each in problems:
        if each.advice == POLICY_ADVICE:
            jobs = "them" if each.jobs == counts.get(each.cause) else f"{each.jobs:,} of them"
            advice[each.cause] = f". A policy is about to retry {'it' if counts.get(each.cause) == 1 else jobs}."
    listed = list(counts.items())
    if len(listed) > _CAUSES_SHOWN + 1:
        others = listed[_CAUSES_SHOWN:]
        listed[_CAUSES_SHOWN:] = [(f"{len(others):,} other causes", sum(count for _, count in others))]
    for cause, count in listed:
        yield Text.assemble(
            (f"{count:>7,} {sort:<7}", _CAUSE_STYLES[sort]), GAP, safe_text(cause + advice.get(cause, ""))
        )


def _table(board: Board, rows: Sequence[BoardRow], canvas: Canvas) -> Iterator[Text]:
    columns: dict[str, list[Text]] = {}
    for heading, (_, *statuses) in _STATUS_COLUMNS.items():
        counts = [sum(row.counts.get(status, 0) for status in statuses) for row in rows]
        if heading in _ALWAYS_SHOWN or any(counts):
            style = COLOURS.get(statuses[0], "")
            columns[heading] = [safe_text(f"{count:,}", style) if count else safe_text("-", "dim") for count in counts]
    columns["TOTAL"] = [safe_text(f"{row.total:,}") for row in rows]
    if any(row.running_since for row in rows):
        columns["LONGEST RUN"] = [safe_text(_time_since(row.running_since)) for row in rows]
    columns["RATE"] = [safe_text(format_rate(row.ends_per_hour)) for row in rows]
    columns["LEFT"] = list(map(_left, rows))
    nameless = "(unknown)" if board.by == "owner" else "(no DAG)"
    names = [safe_text(row.name or nameless, "bold" if row.is_active else "") for row in rows]

    widths = {heading: max(len(heading), *(cell.cell_len for cell in cells)) for heading, cells in columns.items()}
    title = board.by.upper()
    longest = max(len(title), *(cell_len(name.plain) for name in names))
    name_width, widths = _fit(longest, widths, canvas.width)
    if bar := widths.get("PROGRESS"):
        columns["PROGRESS"] = [_bar(row, bar - 5, canvas.has_colour) for row in rows]
    headings = [safe_text(heading.ljust(bar or 0) if heading == "PROGRESS" else heading, "dim") for heading in widths]
    body = zip(names, *(columns[heading] for heading in widths), strict=True)
    for name, *cells in [[safe_text(title, "dim"), *headings], *body]:
        name.truncate(name_width, overflow="ellipsis", pad=True)
        for cell, width in zip(cells, widths.values(), strict=True):
            cell.align("right", width)
        yield Text(GAP).join([name, *cells])


def _fit(name: int, figures: Mapping[str, int], width: int | None) -> tuple[int, dict[str, int]]:
    """The widths of the name, and of the other columns that there is room for."""
    widths = {"PROGRESS": _NARROWEST_BAR + 5, **figures}
    if width is None:
        return name, widths | {"PROGRESS": 25}

    def spare() -> int:
        return width - sum(widths.values()) - len(GAP) * len(widths)

    for heading in _DROPPED_FIRST:
        # The other figures add up to the total, so it goes before a name is cut.
        if spare() < min(name, _WIDEST_NAME if heading == "TOTAL" else _NARROWEST_NAME):
            widths.pop(heading, None)
    named = max(min(name, spare(), max(_WIDEST_NAME, spare() - _WIDEST_BAR)), 1)
    if "PROGRESS" in widths:
        widths["PROGRESS"] += min(spare() - named, _WIDEST_BAR - _NARROWEST_BAR)
    return named, widths


def _bar(row: BoardRow, width: int, has_colour: bool) -> Text:
    counts = {
        (mark, each[0]): sum(row.counts.get(status, 0) for status in each) for mark, *each in _STATUS_COLUMNS.values()
    }
    # One failure among thousands still gets a cell.
    cells = {kind: max(1, round(width * count / row.total)) for kind, count in counts.items() if count}
    while cells and (excess := sum(cells.values()) - width):
        cells[max(cells, key=cells.__getitem__)] -= 1 if excess > 0 else -1
    bar = Text()
    for (mark, status), length in cells.items():
        bar.append(("━" if has_colour else mark) * length, COLOURS.get(status, "bright_black"))
    return bar.append(f"{format_share_ended(row):>5}")


def _time_since(moment: datetime | None) -> str:
    return format_rough_duration(max(0, time.time() - moment.timestamp())) or "" if moment else ""


def _left(row: BoardRow) -> Text:
    text, status = time_left(row)
    if status is None:
        return safe_text(text, "" if row.seconds_left else "dim")
    return safe_text(text, "red" if text == "ended" else COLOURS.get(status, ""))
