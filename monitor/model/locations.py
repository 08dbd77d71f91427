"""Where things live by default: in systemd's directories for the service, else in XDG's."""

import errno
import os
import socket
from pathlib import Path

from monitor.model.errors import UsageError

SYSTEM_CONFIG = Path("/etc/jobtrail/jobtrail.toml")
SYSTEM_CREDENTIALS = Path("/run/credentials/jobtrail.service")
STORE_NAME, LOCK_NAME = "jobtrail.db", "jobtrail.lock"
_SOCKET = "jobtrail.sock"
_SYSTEM_SOCKET = Path("/run/jobtrail", _SOCKET)
_MAX_SOCKET_PATH = 107


def config_file() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config") / "jobtrail.toml"


def existing_config() -> Path | None:
    return config_file() if os.path.exists(config_file()) else None


def state_dir() -> Path:
    return _from_systemd("STATE_DIRECTORY") or _xdg("XDG_STATE_HOME", ".local/state")


def daemon_socket() -> Path:
    runtime = _from_systemd("RUNTIME_DIRECTORY")
    return runtime / _SOCKET if runtime else _user_socket()


def client_socket() -> Path:
    if given := os.environ.get("JOBTRAIL_SOCKET"):
        return Path(given)
    own = _user_socket()
    # cron, su and batch jobs have no XDG_RUNTIME_DIR, and either side may have been started by one.
    others = [Path(f"/run/user/{os.getuid()}/jobtrail", _SOCKET), _socket_in_state(), _SYSTEM_SOCKET]
    present = [path for path in dict.fromkeys([own, *others]) if os.path.exists(path)]
    if len(present) > 1:
        present = [path for path in present if not is_abandoned(path)]
    return present[0] if present else own


def is_abandoned(path: Path) -> bool:
    """Whether nothing listens on this socket, as when its daemon was killed."""
    if len(os.fsencode(path)) > _MAX_SOCKET_PATH:
        return True
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(os.fspath(path)) == errno.ECONNREFUSED


def check_socket_path(path: Path) -> None:
    if (length := len(os.fsencode(path))) > _MAX_SOCKET_PATH:
        raise UsageError(
            f"The socket path {path} is too long: {length} bytes, and Linux allows {_MAX_SOCKET_PATH}. "
            "Give a shorter one with --socket."
        )


def _user_socket() -> Path:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime, "jobtrail", _SOCKET)
    return _socket_in_state()


def _socket_in_state() -> Path:
    return _xdg("XDG_STATE_HOME", ".local/state") / _SOCKET


def _xdg(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home, "jobtrail")


def _from_systemd(variable: str) -> Path | None:
    value = os.environ.get(variable, "").partition(":")[0]
    return Path(value) if value else None
