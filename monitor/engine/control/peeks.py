"""Reads a running job's output from the machine that runs it, which is called a peek.

A scheduler's program for that can only start from the first byte. So it is left running between a reader's requests,
and each byte leaves the job's machine once.
"""

import asyncio
import contextlib
from collections.abc import Hashable

from monitor.engine.control.source_control import SourceControl
from monitor.model.errors import SourceError

# A client that follows output asks at least every 30 s.
UNUSED_SECONDS = 45
_ANSWER_SECONDS = 120


class Peek:
    """A running script that prints a job's output from its start, of which we take the part from `offset` on."""

    def __init__(self, control: SourceControl, script: str, offset: int, follow: bool, chunk_bytes: int) -> None:
        self.offset, self._follow, self._chunk_bytes = offset, follow, chunk_bytes
        self._unread = bytearray()
        self._changed = asyncio.Condition()
        self._is_over = False
        self._error: SourceError | None = None
        self._task = asyncio.create_task(self._run(control, script))

    @property
    def has_more(self) -> bool:
        return bool(self._unread or self._error) or not self._is_over

    async def read(self) -> bytes:
        """Returns the next chunk. One who follows gets at once what has come, and no error: it will ask again."""
        async with self._changed:
            if not self._follow:
                try:
                    async with asyncio.timeout(_ANSWER_SECONDS):
                        await self._changed.wait_for(lambda: self._is_over or self._is_full())
                except TimeoutError:
                    self._error = SourceError(f"It did not answer within {_ANSWER_SECONDS} s.")
            error, self._error = self._error, None
            if error and not self._follow:
                raise SourceError(f"Can't read it on the job's machine. {error}")
            data = bytes(self._unread[: self._chunk_bytes])
            del self._unread[: self._chunk_bytes]
            self.offset += len(data)
            self._changed.notify_all()
            return data

    def close(self) -> None:
        self._task.cancel()

    def _is_full(self) -> bool:
        return len(self._unread) >= self._chunk_bytes

    async def _run(self, control: SourceControl, script: str) -> None:
        # sh has no pipefail, so descriptor 4 carries the exit code past the filter. `tail` would hold bytes back.
        filtered = f"{{ {script} 3>&- 4>&-; echo $? >&4; }} | {{ head -c {self.offset} >/dev/null; cat >&3; }}"
        script = f'{{ code=$({{ {filtered}; }} 4>&1); }} 3>&1; exit "${{code:-1}}"'
        try:
            script = await control.controller.tools.programs.script(control.shell, script)
            pieces = control.shell.stream(script, doing="the job's machine", is_live=self._follow)
            async with contextlib.aclosing(pieces):
                async for piece in pieces:
                    async with self._changed:
                        self._unread += piece
                        self._changed.notify_all()
                        await self._changed.wait_for(lambda: not self._is_full())
        except SourceError as error:
            self._error = error
        async with self._changed:
            self._is_over = True
            self._changed.notify_all()


class OpenPeeks:
    """The peeks that wait for their readers' next requests. One that is not asked for in time is closed."""

    def __init__(self) -> None:
        # Two clients can be at the same offset of one output.
        self._waiting: dict[Peek, tuple[Hashable, asyncio.TimerHandle]] = {}

    def keep(self, reader: Hashable, peek: Peek) -> None:
        """Keeps a peek that has more to give. `reader` is whatever must be the same in a request that continues it."""
        if peek.has_more:
            self._waiting[peek] = reader, asyncio.get_running_loop().call_later(UNUSED_SECONDS, self._close, peek)

    def take(self, reader: Hashable, offset: int) -> Peek | None:
        """Returns a peek that continues at this offset, if one waits."""
        for peek, (its_reader, closing) in self._waiting.items():
            if (its_reader, peek.offset) == (reader, offset):
                closing.cancel()
                del self._waiting[peek]
                return peek
        return None

    def _close(self, peek: Peek) -> None:
        del self._waiting[peek]
        peek.close()
