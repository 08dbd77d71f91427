"""`jobtrail service` installs the systemd units, and moves the daemon from a host that has gone."""

import getpass
import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from monitor.cli import render
from monitor.cli.options import PATH, config_option, socket_option
from monitor.cli.store_options import daemon_settings
from monitor.model import locations
from monitor.model.errors import UsageError


@click.group(epilog="Example: jobtrail service install --user")
def service() -> None:
    """Run jobtrail under systemd, or move it to this host."""


@service.command(epilog="Example: jobtrail service install --user")
@click.option("--user", "for_user", is_flag=True, help="For you alone, without root.")
@click.option("--force", is_flag=True, help="Replace units that differ. A config is never replaced.")
def install(for_user: bool, force: bool) -> None:
    """Write the units for this installation and a starter config, and say what to run next. Starts nothing."""
    from monitor.cli.install import units

    if sys.platform != "linux":
        raise UsageError("A service needs Linux with systemd. On this machine, start the daemon with `jobtrail run`.")
    if not for_user and os.geteuid() != 0:
        raise UsageError("Only root can install the system's service. For one of your own, add --user.")
    # The service's user must be able to read the config, whatever root's umask is.
    os.umask(0o077 if for_user else 0o022)
    try:
        done = units.install(units.user_files() if for_user else units.system_files(), replace=force)
        if not for_user:
            locations.SYSTEM_CONFIG.with_name("credentials").mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Can't write {error.filename or 'the files'}: {error.strerror}.") from None
    for path, what in done.items():
        render.write(f"{what:5} {path}")
    render.write("")
    steps = _user_steps(_own_name(), units.daemon_host()) if for_user else _system_steps(_own_name())
    for line in steps.splitlines():
        render.write(line)
    if not for_user and (closed := units.closed_to_others()):
        render.warn(
            f"The service won't start: its user can't enter {closed}, which holds this installation. "
            "Install jobtrail in /opt/jobtrail, and run `/opt/jobtrail/bin/jobtrail service install --force`."
        )


@service.command("take-over", epilog="Example: jobtrail service take-over login1")
@click.argument("host", default="")
@config_option
@click.option("--state-dir", type=PATH, metavar="DIR", help="The store's folder. Default: as for `run`.")
@socket_option
def take_over(host: str, config_file: Path | None, state_dir: Path | None, socket: str | None) -> None:
    """Free the store from HOST, which shared this home and has gone, so that the daemon can start here.

    It first watches for 15 s, and refuses if the daemon on HOST shows a sign of life.
    """
    from monitor.daemon.instance_lock import lock_instance
    from monitor.daemon.owner_file import OwnerFile, take_over_files

    settings = daemon_settings(config_file)
    state_dir = state_dir or settings.state_dir
    socket_path = Path(socket or settings.socket)
    with lock_instance(state_dir):
        was_held = take_over_files([OwnerFile.of_store(state_dir), OwnerFile.of_socket(socket_path)], host)
    render.write(f"The store in {state_dir} is free now." if was_held else f"No other host holds {state_dir}.")
    render.write(
        "Start the daemon with `jobtrail run`, or move its unit with `jobtrail service install --user --force`."
    )


def _own_name() -> str:
    """Returns the command by which the user can run this installation."""
    if sys.argv[0].endswith(".py"):
        return shlex.join([sys.executable, "-m", "monitor"])
    return "jobtrail" if shutil.which("jobtrail") == sys.argv[0] else shlex.quote(sys.argv[0])


def _user_steps(jobtrail: str, host: str) -> str:
    return f"""\
Name your access point in {locations.config_file()}, unless it is this machine. Then run:

  {jobtrail} config check --connect
  systemctl --user daemon-reload
  systemctl --user enable --now jobtrail
  loginctl enable-linger {shlex.quote(getpass.getuser())}

The service runs only on {host}, even where other hosts share this home.
Without lingering, the service stops when you log out and does not start at boot.
Its log is `journalctl --user -u jobtrail`."""


def _system_steps(jobtrail: str) -> str:
    config = locations.SYSTEM_CONFIG
    return f"""\
The user jobtrail has no jobs, so set `owners` or `ssh` in {config}.
For SSH, put the private key in {config.parent}/credentials/ssh_key. Then run:

  systemd-sysusers jobtrail.conf
  {jobtrail} config check --connect {config}
  systemctl daemon-reload
  systemctl enable --now jobtrail

Its log is `journalctl -u jobtrail`. To let someone ask it about jobs: `usermod -aG jobtrail NAME`."""
