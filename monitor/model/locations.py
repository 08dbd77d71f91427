"""Finds the config, the state folder and the socket, and tells which host is using them.

The system's service has them in systemd's directories, and a user's daemon in XDG's.
"""

import errno
import os
import socket
import sys
from pathlib import Path

from monitor.model.errors import UsageError

SYSTEM_CONFIG = Path("/etc/jobtrail/jobtrail.toml")
SYSTEM_CREDENTIALS = Path("/run/credentials/jobtrail.service")
STORE_NAME = "jobtrail.db"
LOCK_NAME = "jobtrail.lock"
OWNER_NAME = "jobtrail.owner"
# Stands for the host of an owner file that is empty or cut short. No real host name has a question mark.
UNKNOWN_HOST = "?"
_SOCKET_NAME = "jobtrail.sock"
_SYSTEM_SOCKET = Path("/run/jobtrail", _SOCKET_NAME)
_MAX_SOCKET_PATH = 107 if sys.platform == "linux" else 103


def config_file() -> Path:
    """Returns the path of this user's config file, whether or not it exists."""
    return _xdg("XDG_CONFIG_HOME", ".config") / "jobtrail.toml"


def existing_config() -> Path | None:
    """Returns the path of this user's config file, or None if there is no such file."""
    return config_file() if os.path.exists(config_file()) else None


def state_dir() -> Path:
    """Returns the folder that holds the store, unless the config or a flag names another."""
    return _from_systemd("STATE_DIRECTORY") or _xdg("XDG_STATE_HOME", ".local/state")


def daemon_socket() -> Path:
    """Returns the socket that a daemon listens on, unless the config, a flag or JOBTRAIL_SOCKET names another."""
    runtime = _from_systemd("RUNTIME_DIRECTORY")
    return runtime / _SOCKET_NAME if runtime else _user_socket()


def client_socket() -> Path:
    """Returns the socket that a client connects to: JOBTRAIL_SOCKET, else this user's daemon's, else the system's."""
    if given := os.environ.get("JOBTRAIL_SOCKET"):
        return Path(given)
    own = _user_socket()
    # cron, su and batch jobs have no XDG_RUNTIME_DIR, and either side may have been started by one.
    others = [
        daemon_socket(),
        Path(f"/run/user/{os.getuid()}/jobtrail", _SOCKET_NAME),
        _socket_in_state(),
        _SYSTEM_SOCKET,
    ]
    present = [path for path in dict.fromkeys([own, *others]) if os.path.exists(path)]
    if len(present) > 1:
        present = [path for path in present if not is_stale_socket(path)]
    return present[0] if present else own


def is_stale_socket(path: Path) -> bool:
    """Returns whether nothing on this host listens on the socket, as when its daemon was killed.

    A socket in a shared home looks stale from every host but its own. Only its owner file tells the two apart.
    """
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        return True
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED


def check_socket_path(path: Path) -> None:
    """Raises UsageError if the path is too long for a Unix socket."""
    if (length := len(os.fsencode(path))) > _MAX_SOCKET_PATH:
        raise UsageError(
            f"The socket path {path} is too long: {length} bytes, and this system allows {_MAX_SOCKET_PATH}. "
            "Give a shorter one with --socket."
        )


def socket_owner_file(path: Path) -> Path:
    """Returns the file that names the host whose daemon made this socket."""
    return Path(f"{path}.owner")


def owner_host(owner_file: Path) -> str | None:
    """Returns the host that an owner file names, or None if there is no such file. Raises OSError if it is unreadable.

    The file holds the name and a newline. On a full disk it is a symbolic link to the name, which takes no room.
    """
    try:
        text = f"{os.readlink(owner_file)}\n" if owner_file.is_symlink() else owner_file.read_text(errors="replace")
    except (FileNotFoundError, NotADirectoryError):
        return None
    name, newline, _ = text.partition("\n")
    return name if name and newline and name.isprintable() else UNKNOWN_HOST


def is_same_host(first: str, second: str) -> bool:
    """Returns whether two names mean one host: login1 is login1.a.org, but that is not login1.b.org."""
    shorter, longer = sorted([first.lower(), second.lower()], key=len)
    return shorter in (longer, longer.partition(".")[0])


def other_owner_host(owner_file: Path) -> str | None:
    """Returns the host that an owner file names, unless that is this host or there is no such file."""
    host = owner_host(owner_file)
    return None if host is None or is_same_host(host, socket.gethostname()) else host


def daemon_elsewhere(socket_path: Path | None = None) -> str | None:
    """Returns what to tell a client that finds no daemon, if this user's daemon runs on another host.

    That happens where login nodes share a home. `socket_path` is the socket that the client tried.
    """
    for owner_file in (socket_owner_file(socket_path or client_socket()), state_dir() / OWNER_NAME):
        try:
            host = other_owner_host(owner_file)
        except OSError:
            continue
        if host and host != UNKNOWN_HOST:
            return (
                f"Your daemon runs on {host}, and this is {socket.gethostname()}. Run this command there, "
                f"after `ssh {host}`. If that host has gone, move the daemon with `jobtrail service take-over {host}`."
            )
    return None


def _user_socket() -> Path:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime, "jobtrail", _SOCKET_NAME)
    return _socket_in_state()


def _socket_in_state() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state") / _SOCKET_NAME


def _xdg(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home, "jobtrail")


def _from_systemd(variable: str) -> Path | None:
    """Returns the folder that systemd made for us, unless the variable was inherited from some other service."""
    value = os.environ.get(variable, "").partition(":")[0]
    if not value:
        return None
    folder = Path(value)
    is_main_process = os.environ.get("SYSTEMD_EXEC_PID") == str(os.getpid())
    # A unit of the user's own may have any name, and start us through a script. Its store must not be left behind.
    is_in_use = any(os.path.exists(folder / name) for name in (STORE_NAME, f"{_SOCKET_NAME}.lock"))
    return folder if "jobtrail" in folder.name or is_main_process or is_in_use else None
