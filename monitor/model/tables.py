"""A table of parameters, of which each row makes one job."""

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
_encode_row = json.Encoder().encode


class Table(Struct, frozen=True):
    """The names of a table's columns, and its rows."""

    columns: tuple[str, ...]
    # A line for each row: its values as a JSON array. A million rows as lists would take ten times the memory.
    lines: bytes

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> Self:
        """Makes a table. Raises UsageError if it is past a limit, or has a row that can't be a job's."""
        encoder, lines = RowEncoder(columns), BytesIO()
        lines.writelines(map(encoder.encode, rows))
        encoder.finish()
        return cls(tuple(columns), lines.getvalue())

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


class RowEncoder:
    """Turns the rows of a table into its lines. It raises UsageError as `Table.of` does."""

    def __init__(self, columns: Sequence[str]) -> None:
        _check_columns(columns)
        self.columns, self.row_count, self._size = tuple(columns), 0, 0

    def encode(self, row: Sequence[str]) -> bytes:
        """Returns the line of the next row."""
        line = _encode_row(row)
        number = self.row_count = self.row_count + 1
        self._size += len(line) + 1
        if len(row) != len(self.columns):
            raise UsageError(f"Row {number:,} has {len(row)} values, and the table has {len(self.columns)} columns.")
        if b"\\u0000" in line and "\0" in "".join(row):
            raise UsageError(f"Row {number:,} has a NUL character, which no program can be given.")
        if len(line) > MAX_ROW_BYTES:
            raise UsageError(f"Row {number:,} is over {MAX_ROW_BYTES // 1024} KB. Put long values in files.")
        if number > MAX_ROWS or self._size > MAX_TABLE_BYTES:
            limit = f"{MAX_ROWS:,} rows" if number > MAX_ROWS else f"{MAX_TABLE_BYTES >> 20} MB"
            raise UsageError(f"A table can have up to {limit}. Split this one, and submit each part.")
        return line + b"\n"

    def finish(self) -> None:
        """Says that there are no more rows."""
        if not self.row_count:
            raise UsageError("The table has no rows, so there is nothing to submit.")


class TableReader:
    """Reads and checks what `Table.to_json_lines` gives, a piece at a time, and keeps none of it."""

    def __init__(self) -> None:
        self.encoder: RowEncoder | None = None
        self._unended_line = b""

    def read(self, piece: bytes) -> list[bytes]:
        """Returns the lines of the rows that this piece completes. An empty piece is the end."""
        *texts, self._unended_line = (self._unended_line + (piece or b"\n")).split(b"\n")
        # A client may write each character as six.
        if len(self._unended_line) > 8 * MAX_ROW_BYTES:
            raise UsageError(f"A row is over {MAX_ROW_BYTES // 1024} KB. Put long values in files.")
        rows = map(_decode_row, filter(bytes.strip, texts))
        try:
            if not self.encoder and ((columns := next(rows, None)) is not None or not piece):
                self.encoder = RowEncoder(columns or ())
            lines = list(map(self.encoder.encode, rows)) if self.encoder else []
        except (DecodeError, UnicodeDecodeError) as error:
            raise UsageError(f'Each line of a table must be a JSON array of strings, such as ["9"]: {error}.') from None
        if self.encoder and not piece:
            self.encoder.finish()
        return lines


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
