import asyncio
import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, ClassVar

from msgspec import DecodeError, Struct, json

from monitor.model.records import Event
from monitor.model.text import printable_json

# More than the longest line that one event can make.
_TAIL_BYTES = 4 * 1024 * 1024
_LINE_START = b'{"seq":'


class _Written(Struct):
    id: str


class JsonlSink(Struct):
    """Appends each event to a file, exactly once: the file's own last line says what it already has."""

    wants_backfill: ClassVar[bool] = True

    path: Path

    async def send(self, events: Sequence[Event]) -> None:
        await asyncio.to_thread(self._append, events)

    def _append(self, events: Sequence[Event]) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Opened each time, so the file can be rotated.
        with open(self.path, "a+b") as file:
            store, _, seq = _last_id(file).rpartition(":")
            written = int(seq) if store == events[0].id.rpartition(":")[0] and seq.isdecimal() else 0
            file.write(b"".join(printable_json(json.encode(each)) + b"\n" for each in events if each.seq > written))
            file.flush()
            os.fsync(file.fileno())


def _last_id(file: BinaryIO) -> str:
    """Also mends the file's end, where a crash or a full disk left half a line."""
    size = file.seek(0, os.SEEK_END)
    for length in (4096, _TAIL_BYTES):
        file.seek(max(0, size - length))
        *lines, unfinished = file.read().split(b"\n")
        if len(lines) > 1:
            break
    if unfinished and _LINE_START.startswith(unfinished.rstrip(b"\0")[: len(_LINE_START)]):
        file.truncate(size - len(unfinished))
    elif unfinished:
        # Somebody else's text is not ours to cut.
        file.write(b"\n")
    try:
        return json.decode(lines[-1], type=_Written).id if lines else ""
    except (DecodeError, UnicodeDecodeError):
        return ""
