"""How a command that works on the store's files, and not through the daemon, finds them."""

import functools
from pathlib import Path
from typing import Any

import click

from monitor.cli.options import PATH, Command, config_option
from monitor.model import locations


def with_state_dir(command: Command) -> Command:
    @config_option
    @click.option("--state-dir", type=PATH, metavar="DIR", help="The store's folder. Default: as for `run`.")
    @functools.wraps(command)
    def find(config_file: Path | None, state_dir: Path | None, **options: Any) -> Any:
        from monitor.daemon.config import Config, load

        if not state_dir:
            file = config_file or locations.existing_config()
            state_dir = (load(file) if file else Config()).daemon.state_dir
        return command(state_dir=state_dir, **options)

    return find
