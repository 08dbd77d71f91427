"""The picture as lines of a given width and height."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.cells import cell_len
from rich.text import Text

from monitor.cli.live.picture import STUCK, Picture, Row
from monitor.cli.render.formatting import format_span, pluralize
from monitor.cli.render.streams import COLOURS, plain
from monitor.cli.render.tables import GAP
from monitor.model.status import JobStatus

_CAUSES_SHOWN, _FINISHED_SHOWN, _BANNER_LINES = 3, 20, 2
_NAME, _BAR = (12, 40), (10, 30)
# Each heading's statuses, in the order of the bar, with their mark where there is no colour.
_KINDS = {
    "DONE": ("#", "completed"), "FAILED": ("x", "failed"), "REMOVED": ("x", "removed"), "MISSING": ("?", "missing"),
    "HELD": ("!", "held"), "SUSP": ("!", "suspended"), "RUN": ("=", "running"),
    "IDLE": ("-", "idle", "blocked", "preparing"), "UNMADE": ("-", "unmaterialized"),
}  # fmt: skip
_ALWAYS = ("DONE", "FAILED", "HELD", "RUN", "IDLE")
# What a narrow terminal does without, first to last.
_SPARED = ("TOTAL", "RATE", "UNMADE", "SUSP", "PROGRESS", "IDLE", "LEFT", "RUN", "REMOVED", "MISSING")


class Canvas(NamedTuple):
    # None in a pipe, where nothing is cut.
    width: int | None = None
    height: int | None = None
    has_colour: bool = False


def draw(picture: Picture, canvas: Canvas, warnings: Sequence[str] = ()) -> list[Text]:
    head = [plain(line, "bold white on red") for each in warnings for line in _banner(each, canvas.width)]
    head.append(_headline(picture.counts))
    foot = [*_causes("held", picture.holds), *_causes("failed", picture.failures)]
    active = sum(row.is_active for row in picture.rows)
    room = active + _FINISHED_SHOWN
    if canvas.height:
        # Two blank lines, the headings, and the line that counts the rest.
        room = canvas.height - len(head) - len(foot) - 3
        if room < min(len(picture.rows), 3):
            room, foot = room + len(foot) + 1, []
        room -= room < len(picture.rows)
    shown = picture.rows[: max(room, 1)]
    lines = [*head, Text(), *_table(picture, shown, canvas)] if shown else head
    if rest := len(picture.rows) - len(shown):
        lines.append(plain(f"and {rest:,} more, {max(active - len(shown), 0):,} of them active", "dim"))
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
        return plain("No jobs.")
    first = [status for _, *statuses in _KINDS.values() for status in statuses]
    present = [status for status in dict.fromkeys([*first, *counts]) if counts.get(status)]
    parts = (plain(f"{counts[status]:,} {status}", COLOURS.get(status, "")) for status in present)
    return Text.assemble((f"{pluralize(sum(counts.values()), 'job')}: ", "bold"), Text(", ").join(parts))


def _causes(status: str, causes: Mapping[str, int]) -> Iterator[Text]:
    listed = list(causes.items())
    if len(listed) > _CAUSES_SHOWN + 1:
        others = listed[_CAUSES_SHOWN:]
        listed[_CAUSES_SHOWN:] = [(f"{len(others):,} other causes", sum(count for _, count in others))]
    for cause, count in listed:
        yield Text.assemble((f"{count:>7,} {status:<6}", COLOURS[status]), GAP, plain(cause))


def _table(picture: Picture, rows: Sequence[Row], canvas: Canvas) -> Iterator[Text]:
    columns: dict[str, list[Text]] = {}
    for heading, (_, *statuses) in _KINDS.items():
        counts = [sum(row.counts.get(status, 0) for status in statuses) for row in rows]
        if heading in _ALWAYS or any(counts):
            style = COLOURS.get(statuses[0], "")
            columns[heading] = [plain(f"{count:,}", style) if count else plain("-", "dim") for count in counts]
    columns["TOTAL"] = [plain(f"{row.total:,}") for row in rows]
    columns["RATE"] = [plain(_rate(row.ends_per_hour)) for row in rows]
    columns["LEFT"] = list(map(_left, rows))
    names = [plain(row.name or "(no DAG)", "bold" if row.is_active else "") for row in rows]

    widths = {heading: max(len(heading), *(cell.cell_len for cell in cells)) for heading, cells in columns.items()}
    title = picture.by.upper()
    longest = max(len(title), *(cell_len(name.plain) for name in names))
    name_width, widths = _fit(longest, widths, canvas.width)
    if bar := widths.get("PROGRESS"):
        columns["PROGRESS"] = [_bar(row, bar - 5, canvas.has_colour) for row in rows]
    headings = [plain(heading.ljust(bar or 0) if heading == "PROGRESS" else heading, "dim") for heading in widths]
    body = zip(names, *(columns[heading] for heading in widths), strict=True)
    for name, *cells in [[plain(title, "dim"), *headings], *body]:
        name.truncate(name_width, overflow="ellipsis", pad=True)
        for cell, width in zip(cells, widths.values(), strict=True):
            cell.align("right", width)
        yield Text(GAP).join([name, *cells])


def _fit(name: int, figures: Mapping[str, int], width: int | None) -> tuple[int, dict[str, int]]:
    """The widths of the name, and of the other columns that there is room for."""
    widths = {"PROGRESS": _BAR[0] + 5, **figures}
    if width is None:
        return name, widths | {"PROGRESS": 25}

    def spare() -> int:
        return width - sum(widths.values()) - len(GAP) * len(widths)

    for heading in _SPARED:
        # The other figures add up to the total, so it goes before a name is cut.
        if spare() < min(name, _NAME[1] if heading == "TOTAL" else _NAME[0]):
            widths.pop(heading, None)
    named = max(min(name, spare(), max(_NAME[1], spare() - _BAR[1])), 1)
    if "PROGRESS" in widths:
        widths["PROGRESS"] += min(spare() - named, _BAR[1] - _BAR[0])
    return named, widths


def _bar(row: Row, width: int, has_colour: bool) -> Text:
    counts = {(mark, each[0]): sum(row.counts.get(status, 0) for status in each) for mark, *each in _KINDS.values()}
    # One failure among thousands still gets a cell.
    cells = {kind: max(1, round(width * count / row.total)) for kind, count in counts.items() if count}
    while cells and (excess := sum(cells.values()) - width):
        cells[max(cells, key=cells.__getitem__)] -= 1 if excess > 0 else -1
    bar = Text()
    for (mark, status), length in cells.items():
        bar.append(("━" if has_colour else mark) * length, COLOURS.get(status, "bright_black"))
    # Nothing says how many nodes a DAG has yet to submit.
    return bar.append("    ?" if row.dagman and row.is_active else f"{row.ended * 100 // row.total:>4}%")


def _rate(per_hour: float | None) -> str:
    if not per_hour:
        return ""
    for unit, hours in ("s", 1 / 3600), ("min", 1 / 60), ("h", 1), ("day", 24):
        if (count := per_hour * hours) >= 1 or unit == "day":
            break
    return f"{count:,.0f}/{unit}" if count >= 10 else f"{count:.1f}/{unit}"


def _left(row: Row) -> Text:
    if row.dagman and row.dagman != JobStatus.RUNNING:
        return plain("done" if row.dagman == JobStatus.COMPLETED else row.dagman, COLOURS.get(row.dagman, ""))
    if not row.is_active:
        is_good = row.counts.get(JobStatus.COMPLETED) == row.total
        return plain("done", "green") if is_good else plain("ended", "red")
    if (stuck := sum(row.counts.get(status, 0) for status in STUCK)) and row.ended + stuck == row.total:
        return plain("stuck", "yellow")
    return plain(f"~{format_span(row.seconds_left)}") if row.seconds_left else plain("?", "dim")
