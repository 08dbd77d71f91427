"""The requests that take more than one question: a submission that outlasts the daemon, and a job's output."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypedDict, TypeVar

from monitor.client.connection import DaemonConnection
from monitor.model.backoff import Backoff
from monitor.model.control_messages import OutputChunk, SubmitRequest, Submitted
from monitor.model.errors import NoDaemon, SourceDown
from monitor.model.text import valid_utf8

T = TypeVar("T")

RESTART_SECONDS = 60
_FOLLOW_SECONDS = 1
# A slow read is followed by a pause this many times as long, to spare the scheduler.
_PAUSE_FACTOR = 5


class SubmitOptions(TypedDict, total=False):
    source: str
    workdir: str
    memory_bytes: int
    disk_bytes: int
    cpus: int
    gpus: int
    nodes: int
    requirements: str
    env: dict[str, str]
    wall_seconds: int
    account: str
    image: str
    batch: str
    count: int
    extra: list[str]
    partition: str
    reservation: str
    nodelist: str
    exclude: str
    exclusive: bool
    tasks_per_node: int
    key: str
    dry_run: bool


async def retry_while_restarting(ask: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Asks again while the daemon is away, for up to this long."""
    backoff, deadline = Backoff(0.1, 2), None
    while True:
        try:
            return await ask()
        except NoDaemon:
            deadline = deadline or time.monotonic() + seconds
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(backoff.delay())


async def submit(connection: DaemonConnection, request: SubmitRequest) -> Submitted:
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


async def output(connection: DaemonConnection, route: str, follow: bool) -> AsyncGenerator[bytes, None]:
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
            await asyncio.sleep(_FOLLOW_SECONDS * _PAUSE_FACTOR)
            continue
        took = time.monotonic() - began
        if piece.submission != (submission := submission or piece.submission):
            # The id has passed to another job.
            return
        if piece.offset is not None:
            offset = piece.offset + len(piece.data)
        if piece.data:
            yield piece.data
        if not piece.more:
            if not (follow and piece.live):
                return
            await asyncio.sleep(min(max(_FOLLOW_SECONDS, took * _PAUSE_FACTOR), 30))
