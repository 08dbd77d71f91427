"""Speaks systemd's protocols for a service: notifications, a passed socket, and the journal."""

import contextlib
import os
import socket
import struct
from collections.abc import Mapping
from pathlib import Path

from monitor.model.errors import UsageError

_FIRST_PASSED_DESCRIPTOR = 3
_JOURNAL = "/run/systemd/journal/socket"
_SEND_SECONDS = 1
_EXTENSION_SECONDS = 300


class ServiceManager:
    """The systemd that started us. Without one there is no socket or watchdog, and notifications go nowhere.

    Its variables are taken out of the environment, so that no command that we run takes them for its own.
    """

    def __init__(self) -> None:
        self.address = os.environ.pop("NOTIFY_SOCKET", "")
        microseconds, watched = os.environ.pop("WATCHDOG_USEC", ""), os.environ.pop("WATCHDOG_PID", "")
        self.watchdog_seconds = int(microseconds or 0) / 1e6 if watched in ("", str(os.getpid())) else 0
        count, listener = os.environ.pop("LISTEN_FDS", "0"), os.environ.pop("LISTEN_PID", "")
        self.socket = _passed_socket(count) if listener == str(os.getpid()) and count != "0" else None
        self._reload_answer = os.environ.pop("JOBTRAIL_RELOAD_ANSWER", "")

    def notify(self, *lines: str) -> None:
        """Sends lines such as "READY=1" to systemd. Any thread may call this."""
        if self.address:
            # A leading @ stands for the abstract namespace.
            address = "\0" + self.address[1:] if self.address.startswith("@") else self.address
            _send("\n".join(lines).encode(errors="replace"), address)

    def report_slow_start(self, status: str) -> None:
        """Shows what holds up the start, and asks systemd to wait longer for it. Any thread may call this."""
        self.notify(f"STATUS={status}", f"EXTEND_TIMEOUT_USEC={_EXTENSION_SECONDS * 1_000_000}")

    def answer_reload(self, problem: str | None) -> None:
        """Writes why a reload failed to the file that the unit's ExecReload= waits for.

        The file must appear whole, as an empty one means success.
        """
        if self._reload_answer:
            draft = Path(f"{self._reload_answer}.new")
            draft.parent.mkdir(0o700, exist_ok=True)
            draft.write_text("" if problem is None else f"{problem}\n", encoding="utf-8", errors="replace")
            draft.replace(self._reload_answer)

    def turn_clients_away(self) -> None:
        """Closes the connections that wait on the passed socket. Each would have systemd start us again and again."""
        if self.socket:
            self.socket.setblocking(False)
            with contextlib.suppress(OSError):
                while True:
                    self.socket.accept()[0].close()


def _passed_socket(count: str) -> socket.socket:
    with contextlib.suppress(OSError):
        passed = socket.socket(fileno=_FIRST_PASSED_DESCRIPTOR)
        passed.set_inheritable(False)
        # Only a file's mode keeps strangers out, so no TCP and no abstract name.
        is_file = passed.family == socket.AF_UNIX and isinstance(passed.getsockname(), str)
        is_listening = passed.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        if count == "1" and is_file and is_listening and passed.type == socket.SOCK_STREAM:
            return passed
    raise UsageError("The socket unit must have one ListenStream=, a path. For a TCP port, set metrics_listen.")


def is_journal(descriptor: int) -> bool:
    """Returns whether the descriptor leads to the journal.

    That JOURNAL_STREAM is set is not enough, as a command with its output sent elsewhere inherits it.
    """
    status = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"


def write_to_journal(fields: Mapping[str, str]) -> bool:
    """Sends one entry to the journal, and returns whether that took it."""
    values = {name.encode(): value.encode(errors="replace") for name, value in fields.items()}
    # With its length in front, no value can pass for another field.
    entry = b"".join(b"%s\n%s%s\n" % (name, struct.pack("<Q", len(value)), value) for name, value in values.items())
    return _send(entry, _JOURNAL)


def _send(message: bytes, address: str) -> bool:
    with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.settimeout(_SEND_SECONDS)
        sender.connect(address)
        return bool(sender.send(message))
    return False
