"""The folder in which the local queue keeps all that it knows, for one user on one machine."""

import contextlib
import fcntl
import json
import os
from typing import Any, List, Optional

from .processes import read_text

# Of the files in the folder and of the requests. A runner refuses a request of a later format.
# Only the submit of a rerun needs the second, so all else goes on working with a runner from before an upgrade.
FIRST_FORMAT, FORMAT = 1, 2


class Refusal(Exception):
    """A request that can't be carried out, and has changed nothing. Its text is for the user."""


class QueueFolder:
    """The paths of the queue's files, and the few questions that need no runner."""

    def __init__(self, path: str) -> None:
        self.path = path
        # The runner locks this file, and marks it with its pid and the boot's id until it leaves in good order.
        self.runner_lock = os.path.join(path, "runner.lock")
        self.runner_log = os.path.join(path, "runner.log")
        self.runner_file = os.path.join(path, "runner.pyz")
        # Whoever holds a lock on this file may write `request` and `incoming`.
        self.client_lock = os.path.join(path, "client.lock")
        self.request, self.answer = os.path.join(path, "request"), os.path.join(path, "answer")
        self.incoming = os.path.join(path, "incoming")
        # A named pipe, which the runner reads.
        self.wakeup = os.path.join(path, "wakeup")
        self.last_number = os.path.join(path, "last-cluster")
        # The first has a folder for each cluster, and the second an empty file for each one that has not ended.
        self.clusters, self.active = os.path.join(path, "clusters"), os.path.join(path, "active")

    def create(self) -> None:
        """Makes the folder if need be. It is closed to others, as it holds commands and variables."""
        for path in (self.path, self.clusters, self.active):
            os.makedirs(path, 0o700, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkfifo(self.wakeup, 0o600)

    def cluster_path(self, number: int) -> str:
        return os.path.join(self.clusters, str(number))

    def active_numbers(self) -> List[int]:
        """Returns the clusters that have not ended, oldest first."""
        return numbers_in(self.active)

    def latest_number(self) -> int:
        """Returns the highest number that a cluster has been given."""
        return int(read_json(self.last_number) or max(numbers_in(self.clusters), default=0))

    def has_runner(self) -> bool:
        """Returns whether a runner is alive. No pid is involved, so neither a reboot nor a reused pid can mislead."""
        try:
            # This fails unless some process has the pipe open for reading.
            os.close(os.open(self.wakeup, os.O_WRONLY | os.O_NONBLOCK))
        except OSError:
            return False
        return True

    def lost_runner(self) -> str:
        """Returns the mark of a runner that was killed or went down with the machine, or "" if it has a successor."""
        mark = read_text(self.runner_lock)
        return mark if mark and not self.has_runner() and read_text(self.runner_lock) == mark else ""


def numbers_in(path: str) -> List[int]:
    """Returns the names in a folder that are numbers, in order. A folder that is not there has none."""
    try:
        return sorted(int(name) for name in os.listdir(path) if name.isdecimal())
    except FileNotFoundError:
        return []


def open_locked(path: str, wait: bool) -> Optional[int]:
    """Returns a descriptor that holds the file's lock, or None if another has it and `wait` is false."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def read_json(path: str) -> Any:
    """Returns what a file holds, or None if it is not there or is not JSON."""
    try:
        with open(path, "rb") as file:
            return json.load(file)
    except (FileNotFoundError, ValueError):
        return None


def replace_file(path: str, data: bytes, durable: bool = True) -> None:
    """Writes a file so that a reader sees all of the old or all of the new, if `durable` also after a power cut."""
    with open(path + ".new", "wb") as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.rename(path + ".new", path)
    if durable:
        sync_folder(os.path.dirname(path))


def write_json(path: str, value: Any, durable: bool = True) -> None:
    replace_file(path, json.dumps(value).encode(), durable)


def sync_folder(path: str) -> None:
    """Makes the names in a folder outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
