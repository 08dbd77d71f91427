"""`jobtrail run` runs the daemon. The daemon is imported late, so that the other commands start quickly."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from monitor.cli.long_running import run_until_stopped, set_up_logging
from monitor.cli.options import PATH, config_option, socket_option
from monitor.daemon.open_files import raise_open_file_limit
from monitor.daemon.systemd.protocol import ServiceManager
from monitor.model import locations
from monitor.model.errors import UsageError

if TYPE_CHECKING:
    from monitor.daemon.config import Config


@click.command(epilog="Example: jobtrail run --ssh me@ap.example.org")
@click.argument("logs", nargs=-1, metavar="[LOG|DIR|GLOB]...")
@click.option("--ssh", metavar="HOST", help="The access point. With this, the paths are on it.")
@click.option("--ssh-config", type=PATH, metavar="FILE", help="Instead of ~/.ssh/config.")
@click.option("--scheduler", metavar="NAME", help="htcondor or slurm. Default: htcondor.")
@click.option("--schedd", metavar="NAME", help='The schedd to follow, or "*" for each that has your jobs.')
@click.option("--pool", metavar="HOST", help="The collector that knows that schedd. Default: the login's own.")
@click.option("--poll-interval", metavar="DURATION", help='How often to ask the scheduler, or "off". Default: 30s.')
@config_option
@click.option("--state-dir", type=PATH, metavar="DIR", help="Where to keep the store.")
@socket_option
def run(
    logs: tuple[str, ...],
    ssh: str | None,
    ssh_config: Path | None,
    scheduler: str | None,
    schedd: str | None,
    pool: str | None,
    poll_interval: str | None,
    config_file: Path | None,
    state_dir: Path | None,
    socket: str | None,
) -> None:
    """Run the daemon, in the foreground. It finds your jobs' logs by itself, and also follows those given.

    SIGHUP makes it read its config again.
    """

    def read_config() -> "Config":
        from monitor.daemon.config import Config, load

        nonlocal config_file
        # Once there has been a file, its loss is an error, and does not drop every source and sink.
        config_file = config_file or locations.existing_config()
        config = load(config_file) if config_file else Config()
        options = {key: value for key, value in {"schedd": schedd, "pool": pool}.items() if value is not None}
        if logs or options or ssh is not None or scheduler is not None or not config.sources:
            _add_source(config, config_file, logs, ssh, scheduler, options)
        _override(config, ssh_config=ssh_config and ssh_config.expanduser().absolute(), poll_interval=poll_interval)
        config.daemon.state_dir = state_dir or config.daemon.state_dir
        config.daemon.socket = Path(socket or config.daemon.socket)
        return config

    manager, reload_asked = ServiceManager(), asyncio.Event()
    set_up_logging(logging.INFO)
    raise_open_file_limit()
    try:
        run_until_stopped(_run(read_config, manager, reload_asked), reload_asked)
    except* UsageError:
        manager.turn_clients_away()
        raise


def _add_source(
    config: "Config",
    file: Path | None,
    logs: tuple[str, ...],
    ssh: str | None,
    scheduler: str | None,
    options: dict[str, str],
) -> None:
    """Adds the logs and options to the source that the flags describe: the file's own with that login, or a new one."""
    from monitor.engine.ingest.source_config import SourceConfig, source_name
    from monitor.schedulers.registry import DEFAULT_SCHEDULER

    wanted = SourceConfig(ssh=ssh, scheduler=DEFAULT_SCHEDULER if scheduler is None else scheduler, options=options)

    def fits(source: SourceConfig) -> bool:
        return source.ssh == ssh and (source.scheduler == wanted.scheduler or (scheduler is None and not options))

    fitting = [name for name, source in config.sources.items() if fits(source)]
    # Of several sources with one login, the flags mean the one that already has their options.
    exact = [name for name in fitting if options.items() <= config.sources[name].options.items()]
    name = next(iter(exact + fitting), source_name(ssh))
    source = config.sources.setdefault(name, wanted)
    if not fits(source):
        other = "login" if source.ssh != ssh else "scheduler"
        raise UsageError(f'{file} already has a source "{name}", with another {other}. Rename it there.')
    source.options |= options
    source.logs += [source.log_pattern(text, Path.cwd()) for text in logs]


def _override(config: "Config", **flags: Any) -> None:
    """Sets these keys in every source, where the flag was given."""
    from monitor.engine.ingest.source_config import SourceConfig

    given = {key: value for key, value in flags.items() if value is not None}
    config.sources = {name: SourceConfig(**asdict(source) | given) for name, source in config.sources.items()}


async def _run(read_config: Callable[[], "Config"], manager: ServiceManager, reload_asked: asyncio.Event) -> None:
    from monitor.daemon.systemd.supervision import SystemdService
    from monitor.daemon.wiring import running

    async with running(read_config(), manager.socket, manager.report_slow_start) as supervisor:
        await SystemdService(supervisor, manager, read_config).run(reload_asked)
