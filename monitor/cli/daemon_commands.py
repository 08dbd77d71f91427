"""The commands that run or configure a daemon. They import it late, so that the others start quickly."""

import asyncio
import logging
import os
import signal
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import asdict

from monitor import locations
from monitor.cli import render
from monitor.cli.options import socket_option
from monitor.client import Client
from monitor.model.errors import Refusal

if TYPE_CHECKING:
    from monitor.config import Config

_PATH = click.Path(path_type=Path, readable=False)
_config_option = click.option("--config", "config_file", type=_PATH, metavar="FILE", help="The TOML file.")
# By then a stop that still waits on something, such as a dead NFS server, is cut short. No commit can be half made.
_STOP_SECONDS = 4


@click.command(epilog="Example: jobtrail run --ssh me@ap.example.org")
@click.argument("logs", nargs=-1, metavar="[LOG|DIR|GLOB]...")
@click.option("--ssh", metavar="HOST", help="The access point. With this, the paths are on it.")
@click.option("--ssh-config", type=_PATH, metavar="FILE", help="Instead of ~/.ssh/config.")
@click.option("--poll-interval", metavar="DURATION", help='How often to ask the scheduler, or "off". Default: 30s.')
@_config_option
@click.option("--state-dir", type=_PATH, metavar="DIR", help="Where to keep the store.")
@socket_option
def run(
    logs: tuple[str, ...], ssh: str | None, ssh_config: Path | None, poll_interval: str | None,
    config_file: Path | None, state_dir: Path | None, socket: str | None,
) -> None:  # fmt: skip
    """Run the daemon, in the foreground. It finds your jobs' logs by itself, and also follows those given."""
    from monitor.config import Config, SourceConfig, load, source_name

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
    _set_up_logging(logging.INFO)
    asyncio.run(_run(config))


async def _run(config: "Config") -> None:
    from monitor.daemon import running

    stop = _stop_signal()
    async with running(config):
        await stop.wait()


@click.command()
@socket_option
def demo(socket: str | None) -> None:
    """Watch the real daemon follow a recorded campaign. Needs no pool."""
    _set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="jobtrail-demo-") as scratch:
        asyncio.run(_demo(Path(scratch), Path(socket or f"{scratch}/demo.sock")))


async def _demo(scratch: Path, socket: Path) -> None:
    from monitor.config import Config, DaemonConfig, SourceConfig
    from monitor.daemon import running
    from monitor.demo import play

    log = scratch / "campaign.log"
    source = SourceConfig(logs=[str(log)], poll_interval="off")
    config = Config(daemon=DaemonConfig(state_dir=scratch / "state", socket=socket), sources={"demo": source})

    async with running(config), Client(socket) as client:
        render.write("Playing a campaign recorded on a real HTCondor pool into a log that the daemon follows.")
        render.write("")
        player = asyncio.create_task(play(log))
        shown = 0
        is_over = False
        while not is_over:
            is_over = bool((await asyncio.wait([player], timeout=0.05))[0])
            if is_over:
                player.result()
                await client.refresh()
            async for event in client.events(after=shown):
                render.write_event(event)
                shown = event.seq
            sys.stdout.flush()
        jobs = [job async for job in client.jobs()]
        render.write("")
        render.write_jobs(jobs, Counter(job.status for job in jobs))
        if sys.stdin.isatty() and sys.stdout.isatty():
            render.write("")
            render.write("The daemon is still running. Ask it from another terminal, and press Ctrl-C here to end:")
            render.write(f"  {sys.argv[0]} show {max(jobs, key=lambda job: job.starts).job} --socket {socket}")
            await _stop_signal().wait()


@click.group()
def config() -> None:
    """Work with the config file."""


@config.command(epilog="Example: jobtrail config check /etc/jobtrail/jobtrail.toml")
@click.argument("file", required=False, type=_PATH)
@_config_option
def check(file: Path | None, config_file: Path | None) -> None:
    """Check a config file, and say what it sets up. Contacts no host."""
    from monitor.config import load

    path = file or config_file or locations.config_file()
    checked = load(path)
    locations.check_socket_path(checked.daemon.socket)
    render.write(f"{path} is valid.")
    rows = [["store", str(checked.daemon.state_dir)], ["socket", str(checked.daemon.socket)]]
    for name, source in checked.sources.items():
        polled = f"polled every {source.poll_seconds:g} s" if source.poll_seconds else "not polled"
        rows.append([f"source {name}", f"{source.scheduler} on {source.ssh or 'this machine'}, {polled}"])
        rows += [["  log", pattern] for pattern in source.logs]
    rows += [
        [f"sink {name}", f"{route.type}, on {', '.join(sorted(route.on)) or 'all'}"]
        for name, route in checked.sinks.items()
    ]
    render.write(render.table(["", ""], rows))


def _stop_signal() -> asyncio.Event:
    stop = asyncio.Event()

    def begin_stopping() -> None:
        stop.set()
        signal.signal(signal.SIGALRM, lambda *_: os._exit(0))
        signal.alarm(_STOP_SECONDS)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, begin_stopping)
    return stop


def _set_up_logging(level: int) -> None:
    import structlog

    from monitor.model.text import printable

    def as_text(_logger: object, _method: str, fields: Any) -> Any:
        return {name: printable(value) if isinstance(value, str) else value for name, value in fields.items()}

    # asyncssh names ciphers that `cryptography` has deprecated, which is nothing that a user can act on.
    warnings.filterwarnings("ignore", module="asyncssh")
    # Through the standard library, which drops a line that a full disk won't take instead of raising.
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("monitor").setLevel(level)
    structlog.configure(
        processors=[
            as_text,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%Y-%m-%d %H:%M:%S", utc=False),
            structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), sort_keys=False, pad_event_to=0),
        ],
        logger_factory=lambda *_: logging.getLogger("monitor"),
        cache_logger_on_first_use=True,
    )
