"""Asks the user's own `ssh` what its configuration says about a host, which logs in nowhere."""

import os
import pwd
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from monitor.hosts.destination import Destination
from monitor.hosts.local_scripts import run_here
from monitor.hosts.scripts import HostLost

_BATCH_MODE = Path(__file__).with_name("batch_mode")
_MAX_JUMPS = 5
_ASK_SECONDS = 30


class SshSettings:
    """The answer of `ssh -G`: each keyword in lower case, with its values. `arguments` are those that name the host."""

    def __init__(self, arguments: Sequence[str] = (), answer: str = "") -> None:
        self.arguments = arguments
        self.values: dict[str, list[str]] = {}
        for line in answer.splitlines():
            keyword, _, value = line.partition(" ")
            self.values.setdefault(keyword.lower(), []).append(value)

    def get(self, keyword: str) -> str:
        """Returns a keyword's first value, which is empty if it has none."""
        return self.values.get(keyword, [""])[0]

    def get_all(self, keyword: str) -> list[str]:
        return self.values.get(keyword, [])

    def is_on(self, keyword: str) -> bool:
        return self.get(keyword) in ("yes", "true")

    def expand(self, text: str) -> str:
        """Fills in ~ and the usual %-tokens, which `ssh -G` leaves in commands and in the paths of keys."""
        tokens = {"h": "hostname", "n": "host", "p": "port", "r": "user"}
        values = {token: self.get(keyword) for token, keyword in tokens.items()} | {"d": "~"}
        return expand_home(re.sub("%(.)", lambda found: values.get(found[1], found[0]), text))


def expand_home(path: str) -> str:
    """Returns the file that a path with ~ means: that in $HOME if there is one, or else that in the account's home."""
    in_home = os.path.expanduser(path)
    return f"{_account_home()}{path[1:]}" if path.startswith("~/") and not os.path.exists(in_home) else in_home


def has_ssh() -> bool:
    return shutil.which("ssh") is not None


def batch_mode_variables() -> dict[str, str]:
    """Returns the variables under which no `ssh` that another starts, as for a jump host, can try a password."""
    shell = os.environ.get("SHELL", "")
    return {
        "JOBTRAIL_BATCH_MODE": str(_BATCH_MODE),
        "JOBTRAIL_USER_PATH": os.environ.get("PATH", os.defpath),
        # A service account has no shell to run a ProxyCommand with.
        "JOBTRAIL_USER_SHELL": "/bin/sh" if os.path.basename(shell) in ("", "nologin", "false") else shell,
        "SHELL": str(_BATCH_MODE / "shell"),
        "SSH_ASKPASS": str(_BATCH_MODE / "askpass"),
        "SSH_ASKPASS_REQUIRE": "force",
        # Before OpenSSH 8.4, SSH_ASKPASS counts only where there is a display.
        "DISPLAY": os.environ.get("DISPLAY") or "none",
    }


async def read_settings(destination: Destination, ssh_config: str | None) -> SshSettings:
    """Returns the settings for a login. Raises HostLost with what `ssh` says against its configuration."""
    own_known_hosts = []
    # ssh takes its files from the account's home folder. We take them from $HOME, where that has been moved.
    if not ssh_config and (folder := _moved_ssh_folder()):
        ssh_config = str(folder / "config") if (folder / "config").exists() else None
        own_known_hosts = [f'-oUserKnownHostsFile="{folder}/known_hosts"'] if (folder / "known_hosts").exists() else []
    settings = await _ask(destination.ssh_command(ssh_config)[1:])
    if own_known_hosts and settings.get("userknownhostsfile").endswith("/.ssh/known_hosts2"):
        return await _ask([*own_known_hosts, *settings.arguments])
    return settings


async def read_defaults(destination: Destination) -> SshSettings:
    """Returns the settings that this `ssh` has with no configuration at all."""
    return await _ask(destination.ssh_command(os.devnull)[1:])


async def read_jump_hosts(settings: SshSettings) -> list[SshSettings]:
    """Returns the settings of each jump host on the way, as far as `ssh` itself makes the jumps."""
    found: list[SshSettings] = []
    try:
        while len(found) < _MAX_JUMPS and (arguments := _jump_arguments(settings)):
            found.append(settings := await _ask(arguments))
    except (HostLost, ValueError):
        # The login will say what is wrong with them.
        pass
    return found


def _jump_arguments(settings: SshSettings) -> list[str]:
    if jumps := settings.get("proxyjump"):
        outer, _, nearest = settings.expand(jumps).rpartition(",")
        given = list(settings.arguments)
        config = given[given.index("-F") :][:2] if "-F" in given else []
        return [*config, *(["-J", outer] if outer else []), *Destination.parse(nearest).ssh_command(None)[1:]]
    words = shlex.split(settings.expand(settings.get("proxycommand")))
    if not words or os.path.basename(words[0]) != "ssh":
        return []
    return [os.path.expanduser(os.path.expandvars(word)) for word in words[1:]]


def _account_home() -> Path:
    try:
        return Path(pwd.getpwuid(os.getuid()).pw_dir)
    except KeyError:
        return Path.home()


def _moved_ssh_folder() -> Path | None:
    is_moved = _account_home().resolve() != Path.home().resolve()
    return Path.home() / ".ssh" if is_moved and os.access(Path.home() / ".ssh", os.R_OK | os.X_OK) else None


async def _ask(arguments: Sequence[str]) -> SshSettings:
    command = shlex.join(["ssh", "-G", "-T", *arguments])
    result = await run_here(command, doing="`ssh -G`", timeout=_ASK_SECONDS, variables=batch_mode_variables())
    if result.code:
        said = result.errors.partition("\n")[0].strip().rstrip(".")[:300] or f"exit {result.code}"
        raise HostLost(
            f"ssh can't use its settings: {said}. Mend them until `{shlex.join(['ssh', *arguments])}` works."
        )
    return SshSettings(arguments, os.fsdecode(result.output))
