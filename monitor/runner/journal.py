"""Appends JSON Lines to a journal."""

import json
import os
import time
from typing import Any, Callable, Dict, Optional

VERSION = 1
Line = Dict[str, Any]


class Journal:
    """A journal that gets a header, with these further fields, before the first line that this object appends.

    `copy` is called with the bytes of each append, whether or not the file took them.
    """

    def __init__(self, path: str, copy: Optional[Callable[[bytes], object]] = None, **header: object) -> None:
        self._path = path
        self._copy = copy
        self._header = _encode({"journal": VERSION, "time": now(), "host": os.uname().nodename, **header})
        self._header_written = False
        self._header_copied = False

    def append(self, *lines: Line, durable: bool = False) -> bool:
        """Appends the lines in one write, and returns whether that worked. With `durable`, waits for the disk."""
        data = b"".join(map(_encode, lines))
        written = self._write(data if self._header_written else self._header + data, durable)
        self._header_written |= written
        if self._copy:
            self._copy(data if self._header_copied else self._header + data)
            self._header_copied = True
        return written

    def _write(self, data: bytes, durable: bool) -> bool:
        try:
            # Opened each time, because NFS shows other machines what was written only once the file is closed.
            with open(self._path, "a+b", buffering=0) as file:
                size = file.tell()
                if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
                    data = b"\n" + data
                written = file.write(data)
                if durable:
                    os.fsync(file.fileno())
        except OSError:
            return False
        return written == len(data)


def now() -> float:
    """Returns the time as a journal gives it, in seconds since the epoch."""
    return round(time.time(), 3)


def _encode(line: Line) -> bytes:
    return json.dumps(line, separators=(",", ":")).encode() + b"\n"
