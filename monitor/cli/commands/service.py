"""`jobtrail service`."""

import getpass
import os
import shlex
import shutil
import sys

import click

from monitor.cli import render
from monitor.model import locations
from monitor.model.errors import UsageError


@click.group(epilog="Example: jobtrail service install --user")
def service() -> None:
    """Run jobtrail under systemd."""


@service.command(epilog="Example: jobtrail service install --user")
@click.option("--user", "for_user", is_flag=True, help="For you alone, without root.")
@click.option("--force", is_flag=True, help="Replace units that differ. A config is never replaced.")
def install(for_user: bool, force: bool) -> None:
    """Write the units for this installation and a starter config, and say what to run next. Starts nothing."""
    from monitor.cli.install import units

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
    for line in (_user_steps if for_user else _system_steps)(_own_name()).splitlines():
        render.write(line)
    if not for_user and (closed := units.closed_to_others()):
        render.warn(
            f"The service won't start: its user can't enter {closed}, which holds this installation. "
            "Install jobtrail in /opt/jobtrail, and run `/opt/jobtrail/bin/jobtrail service install --force`."
        )


def _own_name() -> str:
    if sys.argv[0].endswith(".py"):
        return shlex.join([sys.executable, "-m", "monitor"])
    return "jobtrail" if shutil.which("jobtrail") == sys.argv[0] else shlex.quote(sys.argv[0])


def _user_steps(jobtrail: str) -> str:
    return f"""\
Name your access point in {locations.config_file()}, unless it is this machine. Then run:

  {jobtrail} config check --connect
  systemctl --user daemon-reload
  systemctl --user enable --now jobtrail
  loginctl enable-linger {shlex.quote(getpass.getuser())}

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
