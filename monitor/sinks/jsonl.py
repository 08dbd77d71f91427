"""The `jsonl` sink, which appends each event to a file as a line of JSON."""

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
# One for each file, as a thread that writes can outlive its timeout and a reload of its sink.
_WRITE_LOCKS: dict[Path, threading.Lock] = {}


class _WrittenEvent(Struct):
    """The one field that is read back from a line of the file."""

    id: str


class JsonlSink(Struct):
    """Appends each event to a file, exactly once: the file's own last line says what it already has."""

    wants_backfill: ClassVar[bool] = True

    path: Path

    def destinations(self) -> list[str]:
        """Says which file the events go to."""
        return [str(self.path)]

    async def send(self, events: Sequence[Event]) -> str:
        """Appends those of the events that the file does not have yet, and syncs it to disk."""
        await asyncio.to_thread(self._append, events)
        return f"appended to {self.path}"

    def _append(self, events: Sequence[Event]) -> None:
        lock = _WRITE_LOCKS.setdefault(self.path, threading.Lock())
        if not lock.acquire(timeout=1):
            raise OSError(f"an earlier write to {self.path} has not ended")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            # Opened each time, so the file can be rotated.
            with open(self.path, "a+b") as file:
                last_seq = _prepare_to_append(file, store_id=events[0].id.rpartition(":")[0])
                new_events = (event for event in events if event.seq > last_seq)
                file.write(b"".join(printable_json(json.encode(event)) + b"\n" for event in new_events))
                file.flush()
                os.fsync(file.fileno())
        finally:
            lock.release()


def _prepare_to_append(file: BinaryIO, store_id: str) -> int:
    """Ends the file with a whole line, and returns the seq of this store's last event in it, or 0 if it has none.

    A crash or a full disk can leave half a line. The last line can also be another store's, such as a test's sample.
    """
    size = file.seek(0, os.SEEK_END)
    for length in (4096, _TAIL_BYTES):
        file.seek(max(0, size - length))
        *lines, unfinished = file.read().split(b"\n")
        seqs = (_seq_of(line, store_id) for line in reversed(lines))
        last_seq = next(filter(None, seqs), 0)
        if last_seq:
            break
    # After a crash, a file system can show zeros in place of what was written.
    line_start = unfinished.rstrip(b"\0")[: len(_LINE_START)]
    if unfinished and _LINE_START.startswith(line_start):
        file.truncate(size - len(unfinished))
    elif unfinished:
        # Somebody else's text is not ours to cut.
        file.write(b"\n")
    return last_seq


def _seq_of(line: bytes, store_id: str) -> int:
    """Returns the seq of the event on a line, or 0 if the line is not an event of this store."""
    try:
        its_store, _, seq = json.decode(line, type=_WrittenEvent).id.rpartition(":")
    except (DecodeError, UnicodeDecodeError):
        return 0
    return int(seq) if its_store == store_id and seq.isdecimal() else 0
