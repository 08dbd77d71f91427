import asyncio
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, ClassVar

from msgspec import DecodeError, Struct, json

from monitor.model.records import Event
from monitor.model.text import printable_json

# More than the longest line that one event can make.
_TAIL_BYTES = 4 * 1024 * 1024
_LINE_START = b'{"seq":'
_WRITING: dict[Path, threading.Lock] = {}


class _Written(Struct):
    id: str


class JsonlSink(Struct):
    """Appends each event to a file, exactly once: the file's own last line says what it already has."""

    wants_backfill: ClassVar[bool] = True

    path: Path

    async def send(self, events: Sequence[Event]) -> str:
        await asyncio.to_thread(self._append, events)
        return f"appended to {self.path}"

    def _append(self, events: Sequence[Event]) -> None:
        # A thread outlives its deadline, and its sink's reload.
        writing = _WRITING.setdefault(self.path, threading.Lock())
        if not writing.acquire(timeout=1):
            raise OSError(f"an earlier write to {self.path} has not ended")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opened each time, so the file can be rotated.
            with open(self.path, "a+b") as file:
                written = _last_seq(file, events[0].id.rpartition(":")[0])
                file.write(b"".join(printable_json(json.encode(each)) + b"\n" for each in events if each.seq > written))
                file.flush()
                os.fsync(file.fileno())
        finally:
            writing.release()


def _last_seq(file: BinaryIO, store: str) -> int:
    """Of this store's events, which a sample may follow. Also mends half a line left by a crash or a full disk."""
    size = file.seek(0, os.SEEK_END)
    for length in (4096, _TAIL_BYTES):
        file.seek(max(0, size - length))
        *lines, unfinished = file.read().split(b"\n")
        if seq := next(filter(None, (_seq(line, store) for line in reversed(lines))), 0):
            break
    if unfinished and _LINE_START.startswith(unfinished.rstrip(b"\0")[: len(_LINE_START)]):
        file.truncate(size - len(unfinished))
    elif unfinished:
        # Somebody else's text is not ours to cut.
        file.write(b"\n")
    return seq


def _seq(line: bytes, store: str) -> int:
    try:
        of, _, seq = json.decode(line, type=_Written).id.rpartition(":")
    except (DecodeError, UnicodeDecodeError):
        return 0
    return int(seq) if of == store and seq.isdecimal() else 0
