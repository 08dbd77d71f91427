"""Writes tables that stay readable in a narrow terminal, and have one whole line for each row in a pipe.

rich's own tables squeeze the last column to nothing, and that is the one that says why a job is held or failed.
"""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from monitor.cli.render.streams import as_string, coloured, safe_text, terminal, write

if TYPE_CHECKING:
    from rich.text import Text

Cell: TypeAlias = "Text | str | None"

# What stands between two columns.
GAP = "  "
# Free text with less room than this goes under its row.
_NARROWEST_TEXT = 30
# Columns are cut to keep free text as short as "exit 127" in its row.
_SHORT_TEXT = 8


def write_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], may_cut: Collection[str] = (), right: Collection[str] = ()
) -> None:
    """Writes a table, without the columns that are empty. One headed STATUS is coloured.

    The last column is free text, which is wrapped in a terminal. `may_cut` names the columns that can be cut to make
    the table fit, and `right` those that are aligned to the right. If every heading is empty, they get no line.
    """
    columns = list(zip(*rows, strict=True)) or [()] * len(headings)
    kept = [index for index, column in enumerate(columns[:-1]) if any(column)]
    last_heading = headings[-1] if any(columns[-1]) else ""
    headings = [*(headings[index] for index in kept), last_heading]
    columns = [*(columns[index] for index in kept), columns[-1]]
    if console := terminal():
        _write_to_terminal(headings, columns, may_cut, right, console.width)
    else:
        _write_to_pipe(headings, columns, right)


def _write_to_pipe(headings: Sequence[str], columns: Sequence[Sequence[Cell]], right: Collection[str]) -> None:
    texts = []
    for index, (heading, cells) in enumerate(zip(headings, columns, strict=True)):
        column = [heading] if any(headings) else []
        column += map(as_string, cells)
        is_last = index == len(columns) - 1
        texts.append(column if is_last and heading not in right else _padded(column, heading in right))
    sys.stdout.writelines(GAP.join(row).rstrip() + "\n" for row in zip(*texts, strict=True))


def _padded(column: list[str], to_right: bool) -> list[str]:
    """Pads each text to the width of the widest. A character that is not ASCII can take two columns, or none."""
    if all(map(str.isascii, column)):
        lengths = list(map(len, column))
    else:
        from rich.cells import cell_len

        lengths = list(map(cell_len, column))
    width = max(lengths, default=0)
    pairs = zip(column, lengths, strict=True)
    return [" " * (width - length) + text if to_right else text + " " * (width - length) for text, length in pairs]


def _write_to_terminal(
    headings: Sequence[str],
    columns: Sequence[Sequence[Cell]],
    may_cut: Collection[str],
    right: Collection[str],
    terminal_width: int,
) -> None:
    texts = []
    for heading, cells in zip(headings, columns, strict=True):
        column = [safe_text(heading, "bold")] if any(headings) else []
        texts.append(column + [_as_text(cell, heading) for cell in cells])
    *fixed_columns, notes = texts
    widths = [max(cell.cell_len for cell in column) for column in fixed_columns]
    if cuttable := [index for index in range(len(widths)) if headings[index] in may_cut]:
        excess = sum(widths) + len(GAP) * (len(widths) - 1) - terminal_width
        short_note = max((len(GAP) + note.cell_len for note in notes if 0 < note.cell_len <= _SHORT_TEXT), default=0)
        if excess + short_note <= sum(widths[index] - len(headings[index]) for index in cuttable):
            excess += short_note
        for _ in range(excess):
            widest = max(cuttable, key=lambda index: widths[index])
            widths[widest] = max(widths[widest] - 1, len(headings[widest]))
    if headings[-1] in right:
        widest_note = max(note.cell_len for note in notes)
        for note in notes:
            note.pad_left(widest_note - note.cell_len)
    for *row, note in zip(*texts, strict=True):
        line = safe_text("")
        for cell, width, heading in zip(row, widths, headings[:-1], strict=True):
            cell.truncate(width, overflow="ellipsis")
            cell.align("right" if heading in right else "left", width)
            line.append(cell).append(GAP)
        write_with_note(line, note)


def _as_text(cell: Cell, heading: str) -> "Text":
    if cell is None or isinstance(cell, str):
        return coloured(cell or "") if heading == "STATUS" else safe_text(cell or "")
    return cell.copy()


def write_with_note(line: "Text", note: "Text") -> None:
    """Writes a line with free text after it, which a terminal wraps beside the line, or under it for lack of room."""
    console = terminal()
    indent = line.cell_len
    if not console or not note or indent + note.cell_len <= console.width:
        write(line + note)
        return
    if console.width - indent < _NARROWEST_TEXT:
        write(line)
        indent = 2 * len(GAP)
        line = safe_text(" " * indent)
    for part in note.wrap(console, max(console.width - indent, 1), overflow="fold"):
        write(line + part)
        line = safe_text(" " * indent)
