"""Tables that stay readable in a narrow terminal. rich's own squeeze the last column, which says why, to nothing."""

import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from monitor.cli.render.streams import as_string, coloured, plain, terminal, write

if TYPE_CHECKING:
    from rich.text import Text

Cell: TypeAlias = "Text | str | None"

GAP = "  "
# Free text with less room than this goes under its row.
_NARROWEST_TEXT = 30


def write_table(
    headings: Sequence[str], rows: Iterable[Sequence[Cell]], may_cut: Collection[str] = (), right: Collection[str] = ()
) -> None:
    """Leaves out empty columns, and colours one headed STATUS. The last is free text, which is wrapped."""
    columns = list(zip(*rows, strict=True)) or [()] * len(headings)
    kept = {index: column for index, column in enumerate(columns[:-1]) if any(column)}
    title = [*(headings[index] for index in kept), headings[-1] if any(columns[-1]) else ""]
    body = [*kept.values(), columns[-1]]
    if terminal():
        _write_fitted(title, body, may_cut, right)
        return
    texts = []
    for index, (name, cells) in enumerate(zip(title, body, strict=True)):
        column = [name] * any(title) + list(map(as_string, cells))
        texts.append(_padded(column, name in right) if index < len(kept) or name in right else column)
    sys.stdout.writelines(GAP.join(row).rstrip() + "\n" for row in zip(*texts, strict=True))


def _padded(column: list[str], to_right: bool) -> list[str]:
    if all(map(str.isascii, column)):
        lengths = list(map(len, column))
    else:
        from rich.cells import cell_len

        lengths = list(map(cell_len, column))
    width = max(lengths, default=0)
    pairs = zip(column, lengths, strict=True)
    return [" " * (width - length) + text if to_right else text + " " * (width - length) for text, length in pairs]


def _write_fitted(
    title: list[str], columns: Sequence[Sequence[Cell]], may_cut: Collection[str], right: Collection[str]
) -> None:
    console = terminal()
    assert console
    *cells, notes = (
        [plain(name, "bold")] * any(title) + [_as_text(cell, name) for cell in column]
        for name, column in zip(title, columns, strict=True)
    )
    widths = [max(cell.cell_len for cell in column) for column in cells]
    if cuttable := [index for index in range(len(cells)) if title[index] in may_cut]:
        for _ in range(sum(widths) + len(GAP) * (len(cells) - 1) - console.width):
            widest = max(cuttable, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, len(title[widest]))
    if title[-1] in right:
        widest_note = max(note.cell_len for note in notes)
        for note in notes:
            note.pad_left(widest_note - note.cell_len)
    for *row, note in zip(*cells, notes, strict=True):
        line = plain("")
        for cell, width, name in zip(row, widths, title, strict=False):
            cell.truncate(width, overflow="ellipsis")
            cell.align("right" if name in right else "left", width)
            line.append(cell).append(GAP)
        write_with_note(line, note)


def _as_text(cell: Cell, heading: str) -> "Text":
    if cell is None or isinstance(cell, str):
        return (coloured if heading == "STATUS" else plain)(cell or "")
    return cell.copy()


def write_with_note(line: "Text", note: "Text") -> None:
    console, indent = terminal(), line.cell_len
    if not console or not note or indent + note.cell_len <= console.width:
        write(line + note)
        return
    if console.width - indent < _NARROWEST_TEXT:
        write(line)
        indent = 2 * len(GAP)
        line = plain(" " * indent)
    for part in note.wrap(console, max(console.width - indent, 1), overflow="fold"):
        write(line + part)
        line = plain(" " * indent)
