"""`jobtrail config`."""

from pathlib import Path

import click

from monitor import locations
from monitor.cli import render
from monitor.cli.options import PATH, config_option


@click.group()
def config() -> None:
    """Work with the config file."""


@config.command(epilog="Example: jobtrail config check /etc/jobtrail/jobtrail.toml")
@click.argument("file", required=False, type=PATH)
@config_option
def check(file: Path | None, config_file: Path | None) -> None:
    """Check a config file, and say what it sets up. Contacts no host."""
    from monitor.config import load
    from monitor.config.sources import SourceConfig, source_name

    path = file or config_file or locations.config_file()
    checked = load(path)
    locations.check_socket_path(checked.daemon.socket)
    render.write(f"{path} is valid.")
    rows = [["store", str(checked.daemon.state_dir)], ["socket", str(checked.daemon.socket)]]
    for name, source in (checked.sources or {source_name(None): SourceConfig()}).items():
        polled = f"polled every {source.poll_seconds:g} s" if source.poll_seconds else "not polled"
        rows.append([f"source {name}", f"{source.scheduler} on {source.ssh or 'this machine'}, {polled}"])
        rows += [["  log", pattern] for pattern in source.logs]
    rows += [
        [f"sink {name}", f"{route.type}, on {', '.join(sorted(route.on)) or 'all'}"]
        for name, route in checked.sinks.items()
    ]
    render.write_table(["", ""], rows)
