"""Writes an allocation's journal and index, in an order that lets the allocation end at any moment.

A batch of lines is stored in three steps: the output that it speaks of is synced, then its pieces and ends are synced
to the index, and only then does the journal show it. An end that anyone has read so outlasts a crash of the node, and
the next attempt puts it back if the journal has lost it.
"""

import contextlib
import ctypes
import fcntl
import os
import sys
from typing import Dict, Iterable, List, Set

from .journal import Line, append_lines, encode_line, header_line, now
from .pack_folder import STREAMS, AllocationFiles, is_end, is_success, read_lines
from .pack_slot import piece_line
from .queue_folder import sync_folder

SUCCEEDED, FAILED, REMOVED = "succeeded", "failed", "was removed"


class TakenOver(Exception):
    """Another runner has begun to work on this allocation."""


def outcome_of(end: Line) -> str:
    """Returns SUCCEEDED, FAILED or REMOVED."""
    return SUCCEEDED if is_success(end) else REMOVED if end["event"] == "removed" else FAILED


class PackJournal:
    """The journal of one allocation, of which this process is the only writer. Its methods raise OSError."""

    def __init__(self, files: AllocationFiles) -> None:
        """Waits until no other runner has the allocation, and begins a new attempt."""
        self._files = files
        self._lock = _lock(files.index_file)
        # Open from the start, so that a sync through it tells of any write that has failed since.
        self._output = os.open(files.output, os.O_WRONLY | os.O_CREAT, 0o666)
        self._index_bytes = _size(files.index_file)
        self._for_index: List[bytes] = []
        self._for_journal: List[bytes] = []
        self._has_new_output = False
        self._unsynced_folders: Set[str] = set()
        # The outcome of each task that ended in an earlier attempt, and those that printed and were cut short.
        self.outcomes = read_outcomes(files.journal)
        self._printed_before: Set[int] = set()
        self._resume()

    def add(self, line: Line) -> None:
        """Takes a line for the next commit."""
        data, event = encode_line(line), line["event"]
        if event == "printed":
            self._has_new_output = True
        else:
            self._for_journal.append(data)
        if event in ("printed", "ended", "removed", "began"):
            self._for_index.append(data)
        elif event == "started" and line["row"] in self._printed_before:
            self._for_index += [encode_line(piece_line(line["row"], stream, 0, 0, 0)) for stream in STREAMS]

    def add_unsynced(self, folders: Iterable[str]) -> None:
        """Takes the folders of files that must be on disk before the next commit."""
        self._unsynced_folders.update(folders)

    def commit(self, durable: bool = False) -> None:
        """Stores the lines that were added. With `durable`, the journal is synced too. Raises TakenOver."""
        # Some shared file systems have no locks, or only within a node.
        if _size(self._files.index_file) != self._index_bytes:
            raise TakenOver
        for_index, for_journal, self._for_index, self._for_journal = self._for_index, self._for_journal, [], []
        if self._has_new_output:
            os.fsync(self._output)
        _sync_file_systems(self._unsynced_folders)
        self._has_new_output, self._unsynced_folders = False, set()
        if for_index:
            self._index_bytes = append_lines(self._files.index_file, b"".join(for_index), durable=True)
        if for_journal:
            append_lines(self._files.journal, b"".join(for_journal), durable)

    def give_up(self, error: str) -> None:
        """Says why the attempt ends, if the journal still takes that, and drops all that was not committed."""
        with contextlib.suppress(OSError):
            line = {"event": "done", "time": now(), "why": "error", "error": error}
            append_lines(self._files.journal, encode_line(line))

    def _resume(self) -> None:
        attempt = 1
        for line in read_lines(self._files.index_file):
            if line.get("event") == "began":
                attempt = line["attempt"] + 1
            elif line.get("event") == "printed":
                self._printed_before.add(line["row"])
            elif is_end(line) and line["row"] not in self.outcomes:
                self.outcomes[line["row"]] = outcome_of(line)
                self._for_journal.append(encode_line(line))
        self._printed_before.difference_update(self.outcomes)
        header = {"event": "began", **header_line(attempt=attempt, workdir=os.getcwd())}
        if self._for_journal and not _size(self._files.journal):
            # The first line always has the format.
            self._for_journal.insert(0, encode_line({**header, "attempt": attempt - 1}))
        self.add(header)
        # Some file systems can't sync a folder.
        with contextlib.suppress(OSError):
            sync_folder(os.path.dirname(self._files.journal))
        self.commit()


def read_outcomes(journal: str) -> Dict[int, str]:
    """Returns the outcome of each task that an allocation's journal has the end of."""
    return {line["row"]: outcome_of(line) for line in read_lines(journal) if is_end(line)}


def _lock(path: str) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("jobtrail: waiting for an earlier run of this allocation to end.", file=sys.stderr, flush=True)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError:
        pass
    return descriptor


def _size(path: str) -> int:
    # NFS gives the true size only of a file that has just been opened.
    with open(path, "ab", buffering=0) as file:
        return file.tell()


def _sync_file_systems(folders: Iterable[str]) -> None:
    """Syncs the file system of each folder once, which costs less than a sync for each file."""
    devices = set()
    for folder in folders:
        # A task may have deleted it since.
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                device = os.fstat(descriptor).st_dev
                if device not in devices and ctypes.CDLL(None, use_errno=True).syncfs(descriptor):
                    raise OSError(ctypes.get_errno(), "", folder)
                devices.add(device)
            finally:
                os.close(descriptor)
