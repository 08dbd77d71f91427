"""Writes the systemd units and the starter config, with this installation's own paths in them.

The templates are in the folder `files`, which links to systemd/ and config/.
"""

import contextlib
import os
import re
import socket
import stat
import sys
from pathlib import Path
from typing import NamedTuple

from monitor.model import locations
from monitor.model.errors import UsageError

_FILES = Path(__file__).with_name("files")
_UNITS = Path("/etc/systemd/system")
_ANY_HOST = "ConditionHost=%H"


class File(NamedTuple):
    """A file to install."""

    path: Path
    text: str
    # Once it exists it is the operator's, and is never replaced.
    is_starter: bool = False

    def differs(self) -> bool:
        """Returns whether something else is already at its path."""
        return os.path.lexists(self.path) and not (self.path.is_file() and self.path.read_bytes() == self.text.encode())


def system_files() -> list[File]:
    """Returns the files of the system's service."""
    folder = locations.SYSTEM_CONFIG.parent
    # Said outright, so that root's commands on this config mean the service's store and keys, and not root's own.
    config = re.sub(r"(?m)^#(state_dir|socket) =", r"\1 =", _read("jobtrail.toml"))
    config = re.sub(r"(?m)^#ssh_config = .*", f'ssh_config = "{folder}/ssh_config"', config)
    return [
        File(_UNITS / "jobtrail.service", _read("jobtrail.service").replace("/opt/jobtrail/bin/jobtrail", _command())),
        File(_UNITS / "jobtrail.socket", _read("jobtrail.socket")),
        File(Path("/etc/sysusers.d/jobtrail.conf"), _read("jobtrail.sysusers")),
        File(locations.SYSTEM_CONFIG, config, is_starter=True),
        File(folder / "ssh_config", _read("ssh_config"), is_starter=True),
    ]


def user_files() -> list[File]:
    """Returns the files of this user's own service, which runs on one host only."""
    config = locations.config_file().absolute()
    units = config.parent.parent / "systemd" / "user"
    service = _read("user.service").replace("%h/.local/bin/jobtrail", _command())
    service = service.replace("%E/jobtrail/jobtrail.toml", _word(config).replace("$", "$$"))
    conditions = _host_conditions(daemon_host())
    return [
        File(units / "jobtrail.service", service.replace(_ANY_HOST, conditions)),
        File(units / "jobtrail.socket", _read("user.socket").replace(_ANY_HOST, conditions)),
        File(config, _read("jobtrail.toml"), is_starter=True),
    ]


def daemon_host() -> str:
    """Returns the host for a user's service: the one that its daemon runs on now, or else this one."""
    with contextlib.suppress(OSError):
        host = locations.other_owner_host(locations.state_dir() / locations.OWNER_NAME)
        if host and host != locations.UNKNOWN_HOST:
            return host
    return socket.gethostname()


def install(files: list[File], *, replace: bool) -> dict[Path, str]:
    """Writes the files, and returns "wrote" or "kept" for each. Unless all may be written, none is."""
    if not replace and (changed := [str(file.path) for file in files if not file.is_starter and file.differs()]):
        raise UsageError(f"Nothing was written, as this would replace {' and '.join(changed)}. To do so, add --force.")
    done = {}
    for file in files:
        if os.path.lexists(file.path) and (file.is_starter or not file.differs()):
            done[file.path] = "kept"
            continue
        file.path.parent.mkdir(parents=True, exist_ok=True)
        # Not through a link, as `systemctl link` and `mask` make.
        draft = file.path.with_name(f".{file.path.name}.new")
        draft.write_text(file.text, encoding="utf-8")
        draft.replace(file.path)
        done[file.path] = "wrote"
    return done


def closed_to_others() -> Path | None:
    """Returns a folder of this installation that the service's user can't enter, as when root has used pipx or uv."""
    for start in (Path(sys.executable), Path(sys.executable).resolve(), Path(__file__).resolve()):
        for folder in reversed(start.parents):
            if not folder.stat().st_mode & stat.S_IXOTH:
                return folder
    return None


def _host_conditions(host: str) -> str:
    """Returns a unit's lines that hold on the hosts that `is_same_host` takes for this one.

    systemd matches each as a glob against the host's name. With "|", one that holds is enough.
    """
    name = re.sub(r"[^\w.-]", "?", host, flags=re.ASCII)
    short_name, is_full, _ = name.partition(".")
    full_name = name if is_full else f"{name}.*"
    return f"ConditionHost=|{short_name}\nConditionHost=|{full_name}"


def _read(name: str) -> str:
    return (_FILES / name).read_text(encoding="utf-8")


def _command() -> str:
    script = Path(sys.argv[0]).resolve()
    return _word(script) if script.name == "jobtrail" else f"{_word(Path(sys.executable))} -P -m monitor"


def _word(path: Path) -> str:
    """Returns the path quoted as one word of a unit's command."""
    text = str(path)
    if not text.isprintable() or re.search(r"""["'\\]""", text):
        raise UsageError(f"A unit can't name {text}, as it has a quote, a backslash or a control character. Move it.")
    return (text if re.fullmatch(r"[\w/.+@%-]+", text) else f'"{text}"').replace("%", "%%")
