"""A table of parameters, of which each row makes one job."""

from collections.abc import Iterator
from io import BytesIO

from msgspec import Struct, json

MAX_ROWS = 1_000_000
_decode_row = json.Decoder(list[str]).decode


class Table(Struct, frozen=True):
    """The names of a table's columns, and its rows."""

    columns: tuple[str, ...]
    # A line for each row: its values as a JSON array. A million rows as lists would take ten times the memory.
    lines: bytes

    @property
    def row_count(self) -> int:
        """How many rows it has."""
        return self.lines.count(b"\n")

    def rows(self) -> Iterator[list[str]]:
        """Yields each row's values, in the order of the columns."""
        return map(_decode_row, BytesIO(self.lines))
