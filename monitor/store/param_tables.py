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
from monitor.model.tables import Table
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.writes import BulkInsert

_ROWS_PER_PAGE = 256


async def save(db: Database, table: Table) -> str:
    """Stores a table and returns its id, which is the same whenever the same table is sent."""
    id, pages = await asyncio.to_thread(_id_and_pages, table)
    await db.commit(
        [
            (
                "INSERT INTO param_tables VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE SET stored_at = ?2",
                [(id, time.time(), json.encode(table.columns))],
            ),
            BulkInsert.of_rows("INSERT OR IGNORE INTO param_pages VALUES {}", pages),
        ]
    )
    return id


async def load(db: Database, id: str) -> Table:
    """Returns a whole table. Raises UsageError if there is none with this id."""
    pages = await db.rows("SELECT lines FROM param_pages WHERE table_id = ? ORDER BY first_row", [id])
    columns = await _columns_of(db, id)
    if not columns:
        raise UsageError(f'The daemon has no table "{id[:80]}". Send it to /v1/tables, and give the id in the answer.')
    return Table(columns, await asyncio.to_thread(b"".join, (zlib.decompress(page) for (page,) in pages)))


async def _columns_of(db: Database, id: str) -> tuple[str, ...]:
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
    return await _columns_of(db, id), found


def _id_and_pages(table: Table) -> tuple[str, list[tuple[str, int, bytes]]]:
    digest = hashlib.sha256(json.encode(table.columns))
    digest.update(table.lines)
    id, lines = digest.hexdigest()[:32], BytesIO(table.lines)
    pages = iter(lambda: b"".join(itertools.islice(lines, _ROWS_PER_PAGE)), b"")
    return id, [(id, number * _ROWS_PER_PAGE, zlib.compress(page, 1)) for number, page in enumerate(pages)]
