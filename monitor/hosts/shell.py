"""Runs the scripts of one kind of work, one after another, on this machine or on another host."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable

from monitor.hosts.local_scripts import run_here, stream_here
from monitor.hosts.scripts import MAX_OUTPUT_BYTES, HostLost, ScriptResult, TooMuchOutput
from monitor.hosts.session import Session

__all__ = ["MAX_OUTPUT_BYTES", "HostLost", "ScriptResult", "Shell", "TooMuchOutput"]


class Shell:
    """Runs one script at a time, in the session that `get_session` gives, or without that on this machine.

    A shell never waits for another's script, even where they share a session.
    """

    def __init__(self, get_session: Callable[[], Awaitable[Session]] | None = None) -> None:
        self._get_session = get_session
        self.is_local = get_session is None
        self._lock = asyncio.Lock()
        self._listening: asyncio.Task[None] | None = None

    async def session(self) -> Session | None:
        """Returns the session that the next script would run in, after a login if need be. This machine has none."""
        return await self._get_session() if self._get_session else None

    async def run(
        self, script: str, *, doing: str, timeout: float = 60, limit: int = MAX_OUTPUT_BYTES, data: bytes | None = None
    ) -> ScriptResult:
        """Runs a script and returns its result, or raises SourceError if it did not run to its end.

        `doing` names the script in error messages, and `limit` is the most output to take, in bytes. A script
        of under 100 KiB can be given `data` as its stdin.
        """
        async with self._lock:
            if session := await self.session():
                return await session.run(script, doing, timeout, limit, data)
            return await run_here(script, doing=doing, timeout=timeout, limit=limit, data=data)

    async def stream(
        self, script: str, *, doing: str, is_live: bool = False, data: bytes | None = None
    ) -> AsyncGenerator[bytes, None]:
        """Yields a script's stdout, however long, and then raises ScriptFailed unless it exits 0.

        It runs beside the scripts of `run`, waits for a slow reader, and is killed when the generator is closed.
        With `is_live` even a few bytes are passed on at once, which makes a large output slower.
        """
        session = await self.session()
        pieces = session.stream(script, doing, is_live, data) if session else stream_here(script, doing, data)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    async def listen(self, script: str, on_lines: Callable[[list[bytes]], None], seconds: float) -> bool:
        """Runs a script on the other host for at most `seconds`, and calls `on_lines` with its lines as they come.

        It runs beside the scripts of `run`. Returns whether `stop_listening` ended it.
        """

        async def listen() -> None:
            session = await self.session()
            assert session, "Nothing listens to a script on this machine."
            await session.listen(script, on_lines, seconds)

        self._listening = listening = asyncio.create_task(listen())
        try:
            await asyncio.wait([listening])
        finally:
            listening.cancel()
        if not listening.cancelled():
            listening.result()
        return listening.cancelled()

    def stop_listening(self) -> None:
        """Stops the script that `listen` is running, if there is one."""
        if self._listening:
            self._listening.cancel()
