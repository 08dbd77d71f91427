"""`jobtrail run` runs the daemon. The daemon is imported late, so that the other commands start quickly."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from monitor.cli.long_running import run_until_stopped, set_up_logging
from monitor.cli.run_flags import RunFlags, with_run_flags
from monitor.daemon.open_files import raise_open_file_limit
from monitor.daemon.systemd.protocol import ServiceManager
from monitor.model import locations
from monitor.model.errors import UsageError
from monitor.model.text import printable

if TYPE_CHECKING:
    from monitor.daemon.config import Config


@click.command(epilog="Example: jobtrail run --ssh me@ap.example.org")
@click.argument("logs", nargs=-1, metavar="[LOG|DIR|GLOB]...")
@with_run_flags
def run(flags: RunFlags) -> None:
    """Run the daemon, in the foreground. It finds your jobs' logs by itself, and also follows those given.

    SIGHUP makes it read its config again.
    """
    config_file = flags.config_file

    def read_config() -> "Config":
        import structlog

        from monitor.daemon.config.mistakes import find_mistakes

        nonlocal config_file
        # Once there has been a file, its loss is an error, and does not drop every source and sink.
        config_file = config_file or locations.existing_config()
        config = flags.read_config(config_file)
        for mistake in find_mistakes(config):
            structlog.get_logger().warning("a setting is taken literally", reason=printable(mistake))
        return config

    manager, reload_asked = ServiceManager(), asyncio.Event()
    set_up_logging(logging.INFO)
    raise_open_file_limit()
    try:
        run_until_stopped(_run(read_config, manager, reload_asked), reload_asked)
    except* UsageError:
        manager.turn_clients_away()
        raise


async def _run(read_config: Callable[[], "Config"], manager: ServiceManager, reload_asked: asyncio.Event) -> None:
    from monitor.daemon.systemd.supervision import SystemdService
    from monitor.daemon.wiring import running

    async with running(read_config(), manager.socket, manager.report_slow_start) as supervisor:
        await SystemdService(supervisor, manager, read_config).run(reload_asked)
