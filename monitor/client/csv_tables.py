"""Reads a CSV file as a spreadsheet or a person saves it. Every value stays text."""

import contextlib
import csv
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple, TextIO

from monitor.model.errors import UsageError
from monitor.model.row_jobs import column_index
from monitor.model.tables import Table

# Where two fit as well, the earlier wins. The first stands for none: in a table of one column, `1,5` is one value.
_SEPARATORS = ("\0", ",", ";", "\t")
# Excel's way to name the separator, in a file's first line.
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\s*', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_PLAIN_WORD = re.compile(r"[\w./+-]*")
# The header is looked for in the first rows, and the separator is judged by some more.
_HEADER_ROWS, _SAMPLE_ROWS = 20, 200


class _Row(NamedTuple):
    # Where it begins in the file, from 1.
    line: int
    values: list[str]

    @property
    def filled(self) -> int:
        return len(self.values) - self.values.count("")


class _Header(NamedTuple):
    """A row that may name the columns. Of several, the one with the highest `rank` does."""

    rank: tuple[float, ...]
    separator: str
    row: _Row
    # Whether there is text above it.
    has_title: bool


def read_csv(text: TextIO, placeholders: Collection[str]) -> tuple[Table, str]:
    """Returns the table, and any warning about how it was read. `placeholders` help to find its header."""
    declared = _SEPARATOR_LINE.fullmatch(text.readline())
    separators, first_line = ([declared[1]], 2) if declared else (_SEPARATORS, 1)

    def rows(separator: str) -> Iterator[_Row]:
        text.seek(0)
        return _rows(itertools.islice(text, first_line - 1, None), separator, first_line)

    headers = [header for each in separators for header in _possible_headers(_sample(rows(each)), each, placeholders)]
    if not headers:
        # The first row may be one that can't be read.
        next(rows(separators[0]), None)
        raise UsageError("The table is empty, so there is nothing to submit.")
    _, separator, header, has_title = max(headers, key=lambda each: each.rank)
    if not _matches(header, placeholders) and _has_number(header):
        raise UsageError(
            f"Line {header.line} has values, where the names of the columns should be. Put a line of names above it."
        )
    body = itertools.dropwhile(lambda row: row.line <= header.line, rows(separator))
    table = Table.of([name for name in header.values if name], _named_values(header, body))
    warnings = [f"Line {header.line} names the table's columns, and the text above it makes no job."] * has_title
    return table, " ".join([*warnings, *_doubts_about_ends(table), *_doubts_about_comments(table)])


def _rows(lines: Iterable[str], separator: str, line: int) -> Iterator[_Row]:
    """Yields the rows that have any value. Spaces around a value are dropped, unless they are inside its quotes."""
    as_typed: list[str] = []

    def noting() -> Iterator[str]:
        for each in lines:
            as_typed.append(each)
            yield each

    try:
        for values in csv.reader(noting(), delimiter=separator, skipinitialspace=True, strict=True):
            stripped = list(map(str.strip, values))
            if stripped != values:
                typed = "".join(as_typed)
                stripped = [value if _quoted(value) in typed else value.strip() for value in values]
            if any(stripped):
                yield _Row(line, stripped)
            line += len(as_typed)
            as_typed.clear()
    except csv.Error as error:
        if "field limit" in str(error) and len(as_typed) == 1:
            raise UsageError(f"Line {line:,} has a value of over 128 KB. Put long values in files.") from None
        raise UsageError(
            f"Line {line:,} has a quote that is not closed, or text after the closing one. "
            'Put a whole value in quotes, and write "" for a quote inside it.'
        ) from None


def _quoted(value: str) -> str:
    return '"' + value.replace('"', '""') + '"'


def _sample(rows: Iterator[_Row]) -> list[_Row]:
    """Returns the first rows, up to any that can't be read. That may only show that the separator is another."""
    sample: list[_Row] = []
    with contextlib.suppress(UsageError):
        sample.extend(itertools.islice(rows, _SAMPLE_ROWS))
    return sample


def _possible_headers(sample: Sequence[_Row], separator: str, placeholders: Collection[str]) -> Iterator[_Header]:
    """Yields the first row, and each later one that has only titles above it."""
    for index, row in enumerate(sample[:_HEADER_ROWS]):
        matches, above, rest = _matches(row, placeholders), sample[:index], sample[index:]
        if matches:
            is_possible = all(_may_be_title(each, row) for each in above)
        else:
            is_possible = row.filled > 1 and not _has_number(row) and all(each.filled == 1 for each in above)
        if is_possible or not above:
            width = max(number for number, name in enumerate(row.values, 1) if name)
            fitting = sum(len(each.values) >= width and not any(each.values[width:]) for each in rest) / len(rest)
            rank = matches, row.filled > 1, len(row.values) > 1, fitting, -index, row.filled
            yield _Header(rank, separator, row, bool(above))


def _may_be_title(row: _Row, header: _Row) -> bool:
    """Returns whether a row above the header is text about the table, and could not be a header or a job itself."""
    return row.filled < header.filled or not all(map(_PLAIN_WORD.fullmatch, row.values))


def _matches(row: _Row, placeholders: Collection[str]) -> int:
    return sum(column_index(name, row.values) is not None for name in placeholders)


def _has_number(row: _Row) -> bool:
    return any(map(_NUMBER.fullmatch, row.values))


def _doubts_about_ends(table: Table) -> Iterator[str]:
    """Yields a warning if the first row looks like units, or the last like totals. They make jobs all the same."""
    if (count := table.row_count) < 3:
        return
    last_line = table.lines[table.lines.rindex(b"\n", 0, -1) + 1 :]
    for which, row in [("first", next(table.rows())), ("last", next(Table(table.columns, last_line).rows()))]:
        for index, value in enumerate(row):
            others = itertools.islice(table.rows(), which == "first", count - (which == "last"))
            is_total = which == "last" and index == 0 and _TOTAL.fullmatch(value)
            if is_total or (not _NUMBER.fullmatch(value) and all(_NUMBER.fullmatch(each[index]) for each in others)):
                column = table.columns[index][:40]
                yield f'The {which} row has "{value[:40]}" for {column}, unlike the others. It makes a job too.'
                break


def _doubts_about_comments(table: Table) -> Iterator[str]:
    """Yields a warning if some rows begin with #, as if to leave them out. If all do, it is a part of their values."""
    marked = (b"\n" + table.lines).count(b'\n["#')
    if 0 < marked < table.row_count:
        yield f"A table has no comments, so each row that begins with # makes a job too. It has {marked:,}."


def _named_values(header: _Row, rows: Iterable[_Row]) -> Iterator[list[str]]:
    """Yields each row's values in the columns that have a name. Raises UsageError for a row that does not fit."""
    names = header.values
    named = [index for index, name in enumerate(names) if name]
    for row in rows:
        line, values = row
        if values == names:
            raise UsageError(f"Line {line:,} repeats the names of the columns. Delete it.")
        if len(values) == len(named) == len(names):
            yield values
            continue
        if len(values) <= named[-1]:
            raise UsageError(
                f"Line {line:,} has {len(values)} of the {named[-1] + 1} values that line {header.line} names. "
                "Give each row all of them, even if some are empty."
            )
        kept = [values[index] for index in named]
        if _Row(line, kept).filled < row.filled:
            column = next(index for index, value in enumerate(values) if value and index not in named)
            raise UsageError(
                f'Line {line:,} has "{values[column][:40]}" in column {column + 1}, which has no name in line '
                f"{header.line}. Name the column, or put quotes around a value that has the separator in it."
            )
        yield kept
