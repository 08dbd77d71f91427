"""The requests that take more than one exchange: a submission that outlasts the daemon, and a job's output."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from msgspec import Raw

from monitor.client.connection import DaemonConnection
from monitor.client.table_files import Commands, Rows, read_commands, read_table
from monitor.model.backoff import Backoff
from monitor.model.control_messages import OutputChunk, StoredTable, SubmitRequest, Submitted
from monitor.model.errors import DaemonRefused, NoDaemon, SourceDown
from monitor.model.pacing import Pace
from monitor.model.row_jobs import placeholders, templates_of
from monitor.model.tables import Table
from monitor.model.text import valid_utf8

T = TypeVar("T")

RESTART_SECONDS = 60
# A slow read of output is followed by a longer pause, to spare the scheduler.
_FOLLOW_PACE = Pace(5, shortest=1, longest=30)
_SOURCE_DOWN_SECONDS = 5


async def retry_while_restarting(ask: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Asks again while the daemon is away, for up to this long."""
    backoff, deadline = Backoff(0.1, 2), None
    while True:
        try:
            return await ask()
        except DaemonRefused:
            raise
        except NoDaemon:
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(backoff.delay())


async def send_tables(
    connection: DaemonConnection, request: SubmitRequest, each: Rows | None, commands: Commands | None
) -> str:
    """Reads a submission's table, has the daemon store it, and puts its id in the request. Returns any warning."""
    warning = ""
    if each is not None:
        table, warning = read_table(each, {name for text in templates_of(request) for name in placeholders(text)})
        request.each = await _send_table(connection, table)
    if commands is not None:
        request.commands = await _send_table(connection, read_commands(commands))
    return warning


async def _send_table(connection: DaemonConnection, table: Table) -> str:
    body = Raw(table.to_json_lines())
    stored = await retry_while_restarting(
        lambda: connection.ask(StoredTable, "POST", "/v1/tables", body=body, patient=True), RESTART_SECONDS
    )
    return stored.id


async def submit(connection: DaemonConnection, request: SubmitRequest) -> Submitted:
    """Sends a submission, and sends it again with the same key if the daemon restarts before it answers."""
    request.key, request.cwd = request.key or secrets.token_hex(8), valid_utf8(os.getcwd())
    try:
        return await retry_while_restarting(
            lambda: connection.ask(Submitted, "POST", "/v1/submit", body=request, patient=True), RESTART_SECONDS
        )
    except NoDaemon as error:
        raise NoDaemon(
            f"{error} Whether any job was submitted is not known. "
            f"Give the same command with --key {request.key} to find out. That never submits twice."
        ) from None


async def output(connection: DaemonConnection, route: str, follow: bool) -> AsyncGenerator[OutputChunk, None]:
    """Yields the chunks at a route such as /v1/jobs/ap/1.0/stdout. With `follow`, it goes on until the job ends."""
    offset, submission = 0, None

    def ask() -> Awaitable[OutputChunk]:
        pairs = [("offset", str(offset)), ("follow", str(follow).lower())]
        return connection.ask(OutputChunk, "GET", route, pairs, patient=True)

    while True:
        began = time.monotonic()
        try:
            piece = await retry_while_restarting(ask, RESTART_SECONDS if submission else 0)
        except SourceDown:
            if not (follow and submission):
                raise
            await asyncio.sleep(_SOURCE_DOWN_SECONDS)
            continue
        took = time.monotonic() - began
        submission = submission or piece.submission
        if piece.submission != submission:
            # The id has passed to another job.
            return
        if piece.offset is not None:
            offset = piece.offset + len(piece.data)
        yield piece
        if not piece.more:
            if not (follow and piece.live):
                return
            await asyncio.sleep(_FOLLOW_PACE.pause_after(took))
