"""Keeps tables of parameters in pages, so that some rows can be read without the rest."""

import asyncio
import hashlib
import itertools
import time
import zlib
from collections.abc import Collection
from io import BytesIO

from msgspec import json

from monitor.model.errors import UsageError
from monitor.model.tables import Table, TableReader
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose

_ROWS_PER_PAGE = 256
_PAGES_AT_ONCE = 64


class PagedTable:
    """A table that is gathered from the pieces of its JSON Lines, as the compressed pages that are stored."""

    def __init__(self) -> None:
        self._reader, self._digest = TableReader(), hashlib.sha256()
        self._lines: list[bytes] = []
        self._pages: list[bytes] = []
        self.row_count = 0

    def add(self, piece: bytes) -> None:
        """Takes the next piece, and an empty one at the end. Raises UsageError for a table that can't be used."""
        lines = self._reader.read(piece)
        self.row_count += len(lines)
        self._lines += lines
        while len(self._lines) >= (_ROWS_PER_PAGE if piece else 1):
            page = b"".join(self._lines[:_ROWS_PER_PAGE])
            del self._lines[:_ROWS_PER_PAGE]
            self._digest.update(page)
            self._pages.append(zlib.compress(page, 1))

    async def save(self, db: Database) -> str:
        """Stores the table and returns its id, which is the same whenever the same table is sent."""
        assert self._reader.encoder
        columns = json.encode(self._reader.encoder.columns)
        id = hashlib.sha256(columns + self._digest.digest()).hexdigest()[:32]
        pages = [(id, number * _ROWS_PER_PAGE, page) for number, page in enumerate(self._pages)]
        upsert = "INSERT INTO param_tables VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET stored_at = ?2"
        # Row by row, as SQLite copies all the values of a statement.
        await db.commit(
            [(upsert, [(id, time.time(), columns)]), ("INSERT OR IGNORE INTO param_pages VALUES (?, ?, ?)", pages)]
        )
        return id


async def save(db: Database, table: Table) -> str:
    """Stores a table that is in memory as a whole, and returns its id."""
    paged = PagedTable()
    for piece in (table.to_json_lines(), b""):
        paged.add(piece)
    return await paged.save(db)


async def load(db: Database, id: str) -> Table:
    """Returns a whole table. Raises UsageError if there is none with this id."""
    columns, lines = await columns_of(db, id), BytesIO()
    if not columns:
        raise UsageError(f'The daemon has no table "{id[:80]}". Send it to /v1/tables, and give the id in the answer.')
    query = "SELECT lines FROM param_pages WHERE table_id = ? AND first_row >= ? ORDER BY first_row LIMIT ?"
    first_rows = itertools.count(0, _PAGES_AT_ONCE * _ROWS_PER_PAGE)
    while pages := await db.rows(query, [id, next(first_rows), _PAGES_AT_ONCE]):
        await asyncio.to_thread(lines.writelines, (zlib.decompress(page) for (page,) in pages))
    return Table(columns, lines.getvalue())


async def columns_of(db: Database, id: str) -> tuple[str, ...]:
    """Returns the names of a table's columns. There are none if the table is not stored."""
    rows = await db.rows("SELECT columns FROM param_tables WHERE id = ?", [id], Purpose.INGEST)
    return db.decode(rows[0][0], tuple[str, ...]) if rows else ()


async def rows_at(db: Database, id: str, numbers: Collection[int]) -> tuple[tuple[str, ...], dict[int, list[str]]]:
    """Returns a table's columns, and the values of those of these rows, counted from 0, that the table has."""
    query = f"SELECT first_row, lines FROM param_pages WHERE table_id = ? AND first_row IN {EACH}"
    first_rows = {number - number % _ROWS_PER_PAGE for number in numbers}
    found: dict[int, list[str]] = {}
    for first_row, page in await db.rows(query, [id, json_list(first_rows)], Purpose.INGEST):
        lines = enumerate(BytesIO(zlib.decompress(page)), first_row)
        found |= {number: db.decode(line, list[str]) for number, line in lines if number in numbers}
    return await columns_of(db, id), found
