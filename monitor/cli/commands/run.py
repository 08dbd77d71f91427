"""`jobtrail run`. The daemon is imported late, so that the other commands start quickly."""

import asyncio
import logging
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from monitor import locations
from monitor.cli.options import PATH, config_option, socket_option
from monitor.cli.service import run_until_stopped, set_up_logging
from monitor.model.errors import Refusal

if TYPE_CHECKING:
    from monitor.config import Config


@click.command(epilog="Example: jobtrail run --ssh me@ap.example.org")
@click.argument("logs", nargs=-1, metavar="[LOG|DIR|GLOB]...")
@click.option("--ssh", metavar="HOST", help="The access point. With this, the paths are on it.")
@click.option("--ssh-config", type=PATH, metavar="FILE", help="Instead of ~/.ssh/config.")
@click.option("--poll-interval", metavar="DURATION", help='How often to ask the scheduler, or "off". Default: 30s.')
@config_option
@click.option("--state-dir", type=PATH, metavar="DIR", help="Where to keep the store.")
@socket_option
def run(
    logs: tuple[str, ...], ssh: str | None, ssh_config: Path | None, poll_interval: str | None,
    config_file: Path | None, state_dir: Path | None, socket: str | None,
) -> None:  # fmt: skip
    """Run the daemon, in the foreground. It finds your jobs' logs by itself, and also follows those given."""
    from monitor.config import Config, load
    from monitor.config.sources import SourceConfig, source_name

    if config_file is None and os.path.exists(locations.config_file()):
        config_file = locations.config_file()
    config = load(config_file) if config_file else Config()
    if logs or ssh is not None or not config.sources:
        name = next((name for name, source in config.sources.items() if source.ssh == ssh), source_name(ssh))
        source = config.sources.setdefault(name, SourceConfig(ssh=ssh))
        if source.ssh != ssh:
            raise Refusal(f'{config_file} already has a source "{name}", with another login. Rename it there.')
        source.logs += [source.log_pattern(text, Path.cwd()) for text in logs]
    flags = {"ssh_config": ssh_config and ssh_config.expanduser().absolute(), "poll_interval": poll_interval}
    overrides: dict[str, Any] = {key: value for key, value in flags.items() if value is not None}
    config.sources = {name: SourceConfig(**asdict(source) | overrides) for name, source in config.sources.items()}
    config.daemon.state_dir = state_dir or config.daemon.state_dir
    config.daemon.socket = Path(socket or config.daemon.socket)
    set_up_logging(logging.INFO)
    run_until_stopped(_run(config))


async def _run(config: "Config") -> None:
    from monitor.daemon import running

    async with running(config):
        await asyncio.Future()
