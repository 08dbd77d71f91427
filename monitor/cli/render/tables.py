"""Tables that stay readable in a narrow terminal. rich's own squeeze the last column, which says why, to nothing."""

from collections.abc import Collection, Iterable, Sequence

from rich.cells import set_cell_size
from rich.text import Text

from monitor.cli.render.streams import plain, terminal, write

Cell = Text | str | None

_GAP = "  "
# Free text with less room than this goes under its row.
_NARROWEST_TEXT = 30


def write_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], may_cut: Collection[str] = ()) -> None:
    """Leaves out empty columns. The last is free text, which is wrapped."""
    cells = [[cell if isinstance(cell, Text) else plain(cell or "") for cell in row] for row in rows]
    kept = [index for index in range(len(headings) - 1) if any(row[index] for row in cells)]
    if any(headings):
        last = headings[-1] if any(row[-1] for row in cells) else ""
        cells.insert(0, [plain(heading, "bold") for heading in (*headings[:-1], last)])
    widths = {index: max(row[index].cell_len for row in cells) for index in kept}
    if not (console := terminal()):
        # Without rich's layout, as there can be a million rows.
        for row in cells:
            padded = (set_cell_size(row[index].plain, width) for index, width in widths.items())
            print(_GAP.join([*padded, row[-1].plain]).rstrip())
        return
    if cuttable := [index for index in kept if headings[index] in may_cut]:
        for _ in range(sum(widths.values()) + len(_GAP) * (len(kept) - 1) - console.width):
            widest = max(cuttable, key=widths.__getitem__)
            widths[widest] = max(widths[widest] - 1, len(headings[widest]))
    for row in cells:
        line = Text()
        for index, width in widths.items():
            row[index].truncate(width, overflow="ellipsis", pad=True)
            line.append(row[index]).append(_GAP)
        write_with_note(line, row[-1])


def write_with_note(line: Text, note: Text) -> None:
    console, indent = terminal(), line.cell_len
    if not console or not note or indent + note.cell_len <= console.width:
        write(line + note)
        return
    if console.width - indent < _NARROWEST_TEXT:
        write(line)
        indent = 2 * len(_GAP)
        line = Text(" " * indent)
    for part in note.wrap(console, max(console.width - indent, 1), overflow="fold"):
        write(line + part)
        line = Text(" " * indent)
