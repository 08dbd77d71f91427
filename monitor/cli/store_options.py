"""Finds the state folder for a command that works on the store's files, and not through the daemon."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from monitor.cli.options import PATH, Command, config_option
from monitor.model import locations

if TYPE_CHECKING:
    from monitor.daemon.config import DaemonConfig


def with_state_dir(command: Command) -> Command:
    """Gives a command `--config` and `--state-dir`, and passes it the `state_dir` that `run` would use."""

    @config_option
    @click.option("--state-dir", type=PATH, metavar="DIR", help="The store's folder. Default: as for `run`.")
    @functools.wraps(command)
    def find(config_file: Path | None, state_dir: Path | None, **options: Any) -> Any:
        return command(state_dir=state_dir or daemon_settings(config_file).state_dir, **options)

    return find


def daemon_settings(config_file: Path | None) -> "DaemonConfig":
    """Returns the `[daemon]` table of this config file, else of the user's own, else the defaults."""
    from monitor.daemon.config import Config, load

    file = config_file or locations.existing_config()
    return (load(file) if file else Config()).daemon
