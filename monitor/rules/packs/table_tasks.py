"""Reads the estimate and the blockers of each row of a pack's table."""

from array import array
from collections.abc import Sequence
from functools import lru_cache

from monitor.model.control import FullDescription, flag_name
from monitor.model.errors import UsageError
from monitor.model.pack_plan import PackTasks
from monitor.model.row_jobs import column_index
from monitor.model.tables import MAX_ROWS, Table
from monitor.model.text import suggest
from monitor.model.times import exact_duration, parse_estimate

MAX_DEPENDENCIES = 5_000_000
_NO_ROW = -1


def read_tasks(description: FullDescription) -> PackTasks:
    """Returns a pack's tasks. Raises UsageError for a value that it can't read, or a task that is too long to fit."""
    table = description.table
    count = table.row_count if table else description.count or 1
    if count > MAX_ROWS:
        raise UsageError(f"A pack can have up to {MAX_ROWS:,} tasks. Split this one, and submit each part.")
    rows, starts = _blockers(table, description.depends_column) if table and description.depends_column else ((), ())
    estimates = _estimates(description, description.estimate, count) if description.estimate else ()
    return PackTasks(count=count, estimates=estimates, blocker_rows=rows, blocker_starts=starts if rows else ())


def _estimates(description: FullDescription, estimate: str, count: int) -> Sequence[float]:
    table = description.table if description.each else None
    column = column_index(estimate, table.columns) if table else None
    if table and column is not None:
        estimates = _column_durations(table, column)
    else:
        estimates = array("d", [_one_duration(estimate, table)]) * count
    longest = max(estimates)
    for name in ("task_time_seconds", "pack_time_seconds", "wall_seconds"):
        if longest > (limit := getattr(description, name) or longest):
            whose = "A task" if column is None else f"Row {estimates.index(longest) + 1:,}"
            raise UsageError(
                f"{whose} is estimated to take {exact_duration(longest)}, "
                f"which does not fit in {flag_name(name)} {exact_duration(limit)}."
            )
    return estimates


def _one_duration(estimate: str, table: Table | None) -> float:
    try:
        return parse_estimate(estimate)
    except UsageError:
        problem = f'--estimate takes a duration such as 90s or 5m, or a column of --each, and not "{estimate[:80]}".'
        raise UsageError(f"{problem} {suggest(estimate, table.columns)[:300]}" if table else problem) from None


def _column_durations(table: Table, column: int) -> "array[float]":
    seconds, parse = array("d"), lru_cache(4096)(parse_estimate)
    for number, row in enumerate(table.rows(), 1):
        try:
            seconds.append(parse(row[column]))
        except UsageError:
            value = f'"{row[column][:40]}"' if row[column].strip() else "nothing"
            raise UsageError(
                f'Row {number:,} has {value} in the column "{table.columns[column][:80]}", where --estimate needs a '
                "duration. Write seconds, or 90s, 5m, 1h30m or HH:MM:SS."
            ) from None
    return seconds


def _blockers(table: Table, column_name: str) -> tuple[Sequence[int], Sequence[int]]:
    """Returns the `blocker_rows` and `blocker_starts` of `PackTasks`."""
    column = column_index(column_name, table.columns)
    if column is None:
        hint = suggest(column_name, table.columns)[:300]
        raise UsageError(f'The table has no column "{column_name[:80]}" for --depends-column. {hint}')
    if column == 0:
        raise UsageError("The table's first column has the rows' names, so --depends-column must be another.")
    names, rows, starts = _RowNames(table), array("i"), array("i", [0])
    for row, values in enumerate(table.rows()):
        for name in dict.fromkeys(values[column].split()):
            blocker = names.row_of(name)
            if blocker == _NO_ROW:
                hint = " Separate names by spaces." if "," in name or ";" in name else ""
                raise UsageError(
                    f'Row {row + 1:,} waits for "{name[:80]}", and no row has that name in the first column, '
                    f'"{table.columns[0][:80]}".{hint}'
                )
            if blocker == row:
                raise UsageError(f'Row {row + 1:,}, "{name[:80]}", waits for itself, so it could never start.')
            rows.append(blocker)
        if len(rows) > MAX_DEPENDENCIES:
            raise UsageError(
                f"A pack can have up to {MAX_DEPENDENCIES:,} dependencies. Where many rows wait for the same many "
                "others, add a row that waits for those, and let them wait for it."
            )
        starts.append(len(rows))
    return rows, starts


class _RowNames:
    """Finds a row by its first value. It is a hash table in arrays, as a dict of a million names takes 130 MB."""

    def __init__(self, table: Table) -> None:
        self._names, self._starts = bytearray(), array("i", [0])
        self._rows = array("i", [_NO_ROW]) * (2 * table.row_count + 1)
        for row, values in enumerate(table.rows()):
            if name := values[0].strip().encode():
                place = self._place(name)
                if (earlier := self._rows[place]) != _NO_ROW:
                    raise UsageError(
                        f'Rows {earlier + 1:,} and {row + 1:,} are both named "{name.decode()[:80]}". With '
                        f'--depends-column, the first column, "{table.columns[0][:80]}", must differ in every row.'
                    )
                self._rows[place] = row
            self._names += name
            self._starts.append(len(self._names))

    def row_of(self, name: str) -> int:
        """Returns the row that has this name, or _NO_ROW."""
        return self._rows[self._place(name.encode())]

    def _place(self, name: bytes) -> int:
        rows, starts = self._rows, self._starts
        place = hash(name) % len(rows)
        while (row := rows[place]) != _NO_ROW and self._names[starts[row] : starts[row + 1]] != name:
            place = (place + 1) % len(rows)
        return place
