"""A table of parameters, of which each row makes one job."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from typing import Self

from msgspec import DecodeError, Struct, json

from monitor.model.errors import UsageError

MAX_ROWS = 1_000_000
MAX_COLUMNS = 1000
# Both count the table's JSON. Linux gives a program no argument that is longer than a row may be.
MAX_ROW_BYTES = 128 * 1024
MAX_TABLE_BYTES = 256 * 1024 * 1024
# The one column of a table whose rows are lines of shell.
COMMAND_COLUMN = "command"
_decode_row = json.Decoder(list[str]).decode


class Table(Struct, frozen=True):
    """The names of a table's columns, and its rows."""

    columns: tuple[str, ...]
    # A line for each row: its values as a JSON array. A million rows as lists would take ten times the memory.
    lines: bytes

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Self:
        """Makes a table. Raises UsageError if it is past a limit, or has a row that can't be a job's."""
        _check_columns(columns)
        lines, encode = BytesIO(), json.Encoder().encode
        for number, row in enumerate(rows, 1):
            line = encode(row)
            if len(row) != len(columns):
                raise UsageError(f"Row {number:,} has {len(row)} values, and the table has {len(columns)} columns.")
            if b"\\u0000" in line and "\0" in "".join(row):
                raise UsageError(f"Row {number:,} has a NUL character, which no program can be given.")
            if len(line) > MAX_ROW_BYTES:
                raise UsageError(f"Row {number:,} is over {MAX_ROW_BYTES // 1024} KB. Put long values in files.")
            lines.write(line + b"\n")
            if number > MAX_ROWS or lines.tell() > MAX_TABLE_BYTES:
                limit = f"{MAX_ROWS:,} rows" if number > MAX_ROWS else f"{MAX_TABLE_BYTES >> 20} MB"
                raise UsageError(f"A table can have up to {limit}. Split this one, and submit each part.")
        if not lines.tell():
            raise UsageError("The table has no rows, so there is nothing to submit.")
        return cls(tuple(columns), lines.getvalue())

    @classmethod
    def from_json_lines(cls, document: bytes) -> Self:
        """Reads and checks what `to_json_lines` gives."""
        rows = map(_decode_row, itertools.filterfalse(bytes.isspace, BytesIO(document)))
        try:
            return cls.of(next(rows, []), rows)
        except (DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f'Each line of a table must be a JSON array of strings, such as ["9"]: {error}.') from None

    def to_json_lines(self) -> bytes:
        """Returns the table as the socket takes it: a line with the columns' names, and then the rows."""
        return b"%b\n%b" % (json.encode(self.columns), self.lines)

    @property
    def row_count(self) -> int:
        """How many rows it has."""
        return self.lines.count(b"\n")

    def rows(self) -> Iterator[list[str]]:
        """Yields each row's values, in the order of the columns."""
        return map(_decode_row, BytesIO(self.lines))


def _check_columns(columns: Sequence[str]) -> None:
    if not 0 < len(columns) <= MAX_COLUMNS:
        raise UsageError(f"A table needs from 1 to {MAX_COLUMNS:,} columns, and this one has {len(columns):,}.")
    if not all(columns):
        raise UsageError(f"Column {columns.index('') + 1} of the table has no name.")
    if "\0" in "".join(columns):
        raise UsageError("The name of a column has a NUL character.")
    [(name, count)] = Counter(columns).most_common(1)
    if count > 1:
        raise UsageError(f'The table has {count} columns named "{name[:80]}". Give each a name of its own.')
