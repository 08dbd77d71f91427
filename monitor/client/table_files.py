"""Reads a table of parameters or a list of commands, from a file or from Python's own values."""

import contextlib
import itertools
import os
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from io import BytesIO, TextIOWrapper
from typing import TextIO

from monitor.client.csv_tables import read_csv
from monitor.model.errors import UsageError
from monitor.model.tables import COMMAND_COLUMN, MAX_TABLE_BYTES, Table

Path = str | os.PathLike[str]
Rows = Path | Iterable[Mapping[str, object]]
Commands = Path | Iterable[str]

# How .xlsx and .ods files begin, and how .xls files do.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(rows: Rows, placeholders: Collection[str]) -> tuple[Table, str]:
    """Returns the table in a CSV file or in some mappings, and any warning about how the file was read."""
    if isinstance(rows, str | os.PathLike):
        with _opened(rows, 'UTF-8 text, which Excel calls "CSV UTF-8"') as text:
            return read_csv(text, placeholders)
    mappings = iter(rows)
    first = next(mappings, None)
    if not isinstance(first, Mapping):
        raise UsageError("`each` takes a path, or one or more mappings such as [{'mass': 900}].")
    return Table.of(list(map(str, first)), _values(itertools.chain([first], mappings), list(first))), ""


def read_commands(commands: Commands) -> Table:
    """Returns a table with a row for each command. A file's blank lines and comments make none."""
    if isinstance(commands, str | os.PathLike):
        with _opened(commands, "UTF-8 text") as text:
            return Table.of([COMMAND_COLUMN], ([line] for line in _command_lines(text)))
    return Table.of([COMMAND_COLUMN], ([command] for command in commands))


@contextlib.contextmanager
def _opened(path: Path, format: str) -> Iterator[TextIO]:
    """Gives the text of a file, or with "-" of stdin. Any UsageError from the block gets the file's name in front."""
    try:
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else open(os.path.expanduser(path), "rb") as file:
            data = file.read(MAX_TABLE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"Can't read {os.fspath(path)} on this machine: {error.strerror}.") from None
    try:
        _check_is_text(data, format)
        yield TextIOWrapper(BytesIO(data), encoding="utf-8-sig")
    except UsageError as error:
        raise UsageError(f"{'stdin' if path == '-' else os.fspath(path)}: {error}") from None


def _check_is_text(data: bytes, format: str) -> None:
    if len(data) > MAX_TABLE_BYTES:
        raise UsageError(f"A table can have up to {MAX_TABLE_BYTES >> 20} MB. Split this one, and submit each part.")
    if data.startswith(_WORKBOOKS):
        raise UsageError(f"This is a workbook or an archive. Save it as {format}.")
    try:
        data.decode()
    except UnicodeDecodeError as error:
        problem = f"Line {_line_at(data, error.start):,} is in another encoding, such as UTF-16 or Latin-1"
        raise UsageError(f"{problem}. Save the file as {format}.") from None
    if (at := data.find(b"\0")) >= 0:
        raise UsageError(f"Line {_line_at(data, at):,} has a NUL character, as UTF-16 has. Save the file as {format}.")


def _line_at(data: bytes, offset: int) -> int:
    return 1 + max(data.count(b"\n", 0, offset), data.count(b"\r", 0, offset))


def _values(mappings: Iterable[Mapping[str, object]], keys: list[str]) -> Iterator[list[str]]:
    expected = set(keys)
    for number, mapping in enumerate(mappings, 1):
        if not isinstance(mapping, Mapping) or mapping.keys() != expected:
            raise UsageError(f"Row {number:,} is not a mapping with the keys of the first, {keys!r:.200}.")
        yield ["" if mapping[key] is None else str(mapping[key]) for key in keys]


def _command_lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(map(str.strip, text), 1):
        if line and not line.startswith("#"):
            if (len(line) - len(line.rstrip("\\"))) % 2:
                raise UsageError(f"Line {number:,} ends with a backslash. Each line is a job, so join it to the next.")
            yield line
