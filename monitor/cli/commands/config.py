"""`jobtrail config check` says what a config file sets up, and can try its sources."""

import asyncio
import contextlib
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import click

from monitor.cli import render
from monitor.cli.long_running import set_up_logging
from monitor.cli.options import PATH, config_option, socket_option
from monitor.model import locations

if TYPE_CHECKING:
    from monitor.engine.ingest.source_config import SourceConfig

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@click.group(epilog="Example: jobtrail config check --connect")
def config() -> None:
    """Work with the config file."""


@config.command(epilog="Example: jobtrail config check --connect /etc/jobtrail/jobtrail.toml")
@click.argument("file", required=False, type=PATH)
@config_option
@socket_option
@click.option("--connect", is_flag=True, help="Also try each source's login, scheduler, clock, zone and logs.")
def check(file: Path | None, config_file: Path | None, socket: str | None, connect: bool) -> None:
    """Check a config file, and say what it sets up: FILE, else yours, else the system's.

    Only --connect contacts a host. It exits 1 if a step fails.
    """
    from monitor.daemon.config import load
    from monitor.engine.ingest.source_config import SourceConfig, source_name

    default = locations.SYSTEM_CONFIG if os.path.exists(locations.SYSTEM_CONFIG) else locations.config_file()
    path = file or config_file or locations.existing_config() or default
    checked = load(path)
    socket_path = Path(socket or checked.daemon.socket)
    locations.check_socket_path(socket_path)
    render.write(f"{path} is valid.")
    rows = [["store", str(checked.daemon.state_dir)], ["socket", str(socket_path)]]
    if address := checked.daemon.metrics_address:
        rows.append(["metrics", "{}, port {}".format(*address)])
    sources = checked.sources or {source_name(None): SourceConfig()}
    for name, source in sources.items():
        polled = f"polled every {source.poll_seconds:g} s" if source.poll_seconds else "not polled"
        rows.append([f"source {name}", f"{source.scheduler} on {source.ssh or 'this machine'}, {polled}"])
        rows += [["  log", pattern] for pattern in source.logs]
    rows += [
        [f"sink {name}", f"{sink.type}, on {', '.join(sorted(sink.on)) or 'all'}"]
        for name, sink in checked.sinks.items()
    ]
    render.write_table(["", ""], rows)
    if connect:
        set_up_logging(logging.WARNING)
        sys.exit(0 if asyncio.run(_try_sources(sources)) else 1)


async def _try_sources(sources: Mapping[str, "SourceConfig"]) -> bool:
    """Prints each step of trying each source, and returns whether none failed."""
    from monitor.cli.source_check import SourceCheck
    from monitor.daemon.ssh_connections import SshConnections

    all_work = True
    async with contextlib.aclosing(SshConnections()) as connections:
        for name, source in sources.items():
            render.write("")
            render.write(f"Trying source {name}:")
            sys.stdout.flush()
            async for step, verdict, text in SourceCheck(source, connections.host(source)).results():
                render.write(
                    render.safe_text(f"  {verdict:9}", _STYLES[verdict]) + render.safe_text(f"{step:11}{text}")
                )
                sys.stdout.flush()
                all_work &= verdict != "failed"
    return all_work
