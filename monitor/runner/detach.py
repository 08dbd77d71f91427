"""Starts a process that outlives the daemon, the SSH session and the systemd unit that it was started from."""

import os
import subprocess
from typing import Dict, List, Optional, Tuple

_KEPT_VARIABLES = ("PATH", "HOME", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "DBUS_SESSION_BUS_ADDRESS")
_SCOPE = ["systemd-run", "--user", "--scope", "--quiet", "--description=Local jobs of jobtrail"]
# From version 253, systemd would otherwise stop the whole scope when the kernel kills one job for its memory.
_SURVIVE_OOM = "--property=OOMPolicy=continue"
_LOGIND = ["busctl", "get-property", "org.freedesktop.login1", "/org/freedesktop/login1"]
_ENABLE_LINGER = "Run `loginctl enable-linger` on that machine"


class CannotDetach(Exception):
    """Nothing that is started here would outlive its starter. The text says why, and what to do."""


def start_detached(words: List[str], log_path: str) -> "subprocess.Popen[bytes]":
    """Starts a command in a session of its own, with few variables, and with its output going to a file."""
    prefix, _ = way_out()
    with open(log_path, "ab") as log:
        return subprocess.Popen(
            prefix + words,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=_environment(),
            start_new_session=True,
        )


def way_out() -> Tuple[List[str], Optional[str]]:
    """Returns the words that take a command out of our cgroup if that is needed, and a warning if there is one."""
    unit = _own_unit()
    if unit.startswith("session-"):
        if _run([*_LOGIND, "org.freedesktop.login1.Manager", "KillUserProcesses"])[1] != "b true":
            return [], None
        danger = "This machine kills a login's processes when it ends (KillUserProcesses)"
        if "SSH_CONNECTION" in os.environ and not _lingers():
            raise CannotDetach(f"{danger}, so the jobs would end with the SSH connection. {_ENABLE_LINGER}.")
        advice = _ENABLE_LINGER
    elif unit.endswith(".service") and not _spares_processes(unit):
        danger = "systemd kills all of a service's processes when it stops, so the jobs must run outside it"
        advice = (
            "Run jobtrail as a user's service (`jobtrail service install --user`), or give this source an `ssh` login"
        )
    else:
        return [], None
    for prefix in ([*_SCOPE, _SURVIVE_OOM, "--"], [*_SCOPE, "--"]):
        has_worked, said = _run([*prefix, "true"])
        if has_worked:
            return prefix, None if _lingers() else f"The jobs will be killed when you log out. {_ENABLE_LINGER}."
    raise CannotDetach(f"{danger}, but `systemd-run --user --scope` failed: {said.rstrip('.')}. {advice}.")


def _own_unit() -> str:
    """Returns the name of the systemd service or scope that this process is in, or "" if there is none."""
    units: List[str] = []
    if os.path.isdir("/run/systemd/system"):
        with open("/proc/self/cgroup", errors="replace") as file:
            paths = [line.strip() for line in file if line.startswith("0::") or ":name=systemd:" in line]
        units = [name for path in paths for name in path.split("/") if name.endswith((".service", ".scope"))]
    # A sandbox can hide the cgroup, but every service gets this variable.
    return units[-1] if units else "unknown.service" if "INVOCATION_ID" in os.environ else ""


def _spares_processes(unit: str) -> bool:
    """Returns whether a system service leaves its other processes running when it stops, as sshd and cron do."""
    return _run(["systemctl", "show", "--property=KillMode", "--", unit])[1] in ("KillMode=process", "KillMode=none")


def _lingers() -> bool:
    """Returns whether the user's own systemd, with all that it runs, stays when the user's last login ends."""
    return _run(["loginctl", "show-user", "--property=Linger", str(os.getuid())])[1] == "Linger=yes"


def _environment() -> Dict[str, str]:
    kept = {name: os.environ[name] for name in _KEPT_VARIABLES if name in os.environ}
    return dict(kept, XDG_RUNTIME_DIR=os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")


def _run(words: List[str]) -> Tuple[bool, str]:
    """Returns whether a command succeeded, and the first line of what it printed."""
    try:
        done = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=_environment(), timeout=30)
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return not done.returncode, done.stdout.decode(errors="replace").strip().partition("\n")[0]
