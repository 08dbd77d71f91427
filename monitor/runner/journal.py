"""Appends JSON Lines to a journal."""

import json
import os
import time
from typing import Any, Callable, Dict, Optional

VERSION = 1
Line = Dict[str, Any]
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Journal:
    """A journal that gets a header, with these further fields, before the first line that this object appends.

    `copy` is called with the bytes of each append, whether or not the file took them.
    """

    def __init__(self, path: str, copy: Optional[Callable[[bytes], object]] = None, **header: object) -> None:
        self._path = path
        self._copy = copy
        self._header = encode_line(header_line(**header))
        self._header_written = False
        self._header_copied = False

    def append(self, *lines: Line, durable: bool = False) -> bool:
        """Appends the lines in one write, and returns whether that worked. With `durable`, waits for the disk."""
        data = b"".join(map(encode_line, lines))
        written = self._write(data if self._header_written else self._header + data, durable)
        self._header_written |= written
        if self._copy:
            self._copy(data if self._header_copied else self._header + data)
            self._header_copied = True
        return written

    def _write(self, data: bytes, durable: bool) -> bool:
        try:
            append_lines(self._path, data, durable)
        except OSError:
            return False
        return True


def append_lines(path: str, data: bytes, durable: bool = False) -> int:
    """Appends whole lines to a file, which may end in a torn one, and returns the file's new size."""
    # Opened each time, because NFS shows other machines what was written only once the file is closed.
    with open(path, "a+b", buffering=0) as file:
        size = file.tell()
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            data = b"\n" + data
        while data:
            data = data[file.write(data) :]
        if durable:
            os.fsync(file.fileno())
        return file.tell()


def header_line(**fields: object) -> Line:
    """Returns the line that begins an attempt, with these further fields."""
    return {"journal": VERSION, "time": now(), "host": os.uname().nodename, **fields}


def now() -> float:
    """Returns the time as a journal gives it, in seconds since the epoch."""
    return round(time.time(), 3)


def encode_line(line: Line) -> bytes:
    return _to_json(line).encode() + b"\n"
