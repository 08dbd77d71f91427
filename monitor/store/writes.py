"""The statements that make up a transaction, and how a connection runs them."""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import msgpack

# sqlite3 binds an exact int, float, str or bytearray at once, and searches for an adapter for anything else. That takes
# ten times as long. So rows that come in bulk use those types, and this for None: SQLite stores a NaN as NULL.
NULL = float("nan")
_MOST_ROWS = 512


class BulkInsert(NamedTuple):
    """Many rows for one statement. Row by row, the writing thread would wait for the interpreter's lock after each."""

    # It has `{}` in the place of its rows of values.
    statement: str
    columns: int
    # One row after another.
    values: list[Any]

    @classmethod
    def of_rows(cls, statement: str, rows: Sequence[Sequence[Any]]) -> "BulkInsert":
        """Makes one from rows that all have the same length."""
        return cls(statement, len(rows[0]) if rows else 1, [value for row in rows for value in row])


# A bulk insert, or any statement with the rows of parameters to run it on.
Write = BulkInsert | tuple[str, Sequence[Sequence[Any]]]


def run_writes(connection: sqlite3.Connection, writes: Iterable[Write]) -> None:
    """Runs the writes in their order, inside the transaction that the caller has begun."""
    for write in writes:
        if isinstance(write, BulkInsert):
            _insert(connection, write)
        else:
            connection.executemany(*write)


def digest(value: object) -> int:
    """Returns the id under which a value that many rows share is stored. It needs no lookup, and so no cache."""
    return int.from_bytes(hashlib.blake2b(msgpack.encode(value), digest_size=8).digest(), signed=True)


def _insert(connection: sqlite3.Connection, insert: BulkInsert) -> None:
    statement, columns, values = insert
    # Before version 3.32, SQLite takes only 999 values in a statement.
    most_rows = min(_MOST_ROWS, connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // columns)
    row, done = f"({','.join('?' * columns)})", 0
    while done < len(values):
        # Only powers of two, so that few statements are ever compiled.
        rows = 2 ** (min(most_rows, (len(values) - done) // columns).bit_length() - 1)
        connection.execute(statement.format(",".join([row] * rows)), values[done : done + rows * columns])
        done += rows * columns
