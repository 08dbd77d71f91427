"""Where things live by default: in systemd's directories for the service, else in XDG's."""

import os
from pathlib import Path

from monitor.model.errors import Refusal

_SOCKET = "jobtrail.sock"
_SYSTEM_SOCKET = Path("/run/jobtrail", _SOCKET)
_MAX_SOCKET_PATH = 107


def config_file() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config") / "jobtrail.toml"


def state_dir() -> Path:
    return _from_systemd("STATE_DIRECTORY") or _xdg("XDG_STATE_HOME", ".local/state")


def daemon_socket() -> Path:
    runtime = _from_systemd("RUNTIME_DIRECTORY")
    return runtime / _SOCKET if runtime else _user_socket()


def client_socket() -> Path:
    if given := os.environ.get("JOBTRAIL_SOCKET"):
        return Path(given)
    own = _user_socket()
    return _SYSTEM_SOCKET if not os.path.exists(own) and os.path.exists(_SYSTEM_SOCKET) else own


def check_socket_path(path: Path) -> None:
    if (length := len(os.fsencode(path))) > _MAX_SOCKET_PATH:
        raise Refusal(
            f"The socket path {path} is too long: {length} bytes, and Linux allows {_MAX_SOCKET_PATH}. "
            "Give a shorter one with --socket."
        )


def _user_socket() -> Path:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return Path(runtime, "jobtrail", _SOCKET)
    return _xdg("XDG_STATE_HOME", ".local/state") / _SOCKET


def _xdg(variable: str, under_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / under_home, "jobtrail")


def _from_systemd(variable: str) -> Path | None:
    value = os.environ.get(variable, "").partition(":")[0]
    return Path(value) if value else None
