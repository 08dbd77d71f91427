"""The flags that describe a daemon, which `run` and `config check` share, and the config that they make."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click
from msgspec.structs import asdict

from monitor.cli.options import PATH, Command, config_option, socket_option
from monitor.model.errors import UsageError

if TYPE_CHECKING:
    from monitor.daemon.config import Config

_OPTIONS = (
    click.option("--ssh", metavar="HOST", help="The access point. With this, the paths are on it."),
    click.option("--ssh-config", type=PATH, metavar="FILE", help="Instead of ~/.ssh/config."),
    click.option("--scheduler", metavar="NAME", help="htcondor, slurm, pbs, or local for none. Default: htcondor."),
    click.option("--schedd", metavar="NAME", help='The schedd to follow, or "*" for each that has your jobs.'),
    click.option("--pool", metavar="HOST", help="The collector that knows that schedd. Default: the login's own."),
    click.option("--poll-interval", metavar="DURATION", help='How often to ask the scheduler, or "off". Default: 30s.'),
    config_option,
    click.option("--state-dir", type=PATH, metavar="DIR", help="Where to keep the store."),
    socket_option,
)


class RunFlags(NamedTuple):
    """The flags as they were given."""

    logs: tuple[str, ...]
    ssh: str | None
    ssh_config: Path | None
    scheduler: str | None
    schedd: str | None
    pool: str | None
    poll_interval: str | None
    config_file: Path | None
    state_dir: Path | None
    socket: str | None

    @property
    def describe_a_source(self) -> bool:
        return bool(self.logs) or any(flag is not None for flag in (self.ssh, self.scheduler, self.schedd, self.pool))

    def read_config(self, file: Path | None) -> "Config":
        """Returns the config in this file, if there is one, with the flags applied."""
        # The daemon is imported late, so that the other commands start quickly.
        from monitor.daemon.config import Config, load
        from monitor.engine.ingest.source_config import SourceConfig

        config = load(file) if file else Config()
        if self.describe_a_source or not config.sources:
            self._add_source(config, file)
        ssh_config = self.ssh_config and self.ssh_config.expanduser().absolute()
        for_every_source = _given(ssh_config=ssh_config, poll_interval=self.poll_interval)
        config.sources = {
            name: SourceConfig(**asdict(source) | for_every_source) for name, source in config.sources.items()
        }
        config.daemon.state_dir = self.state_dir or config.daemon.state_dir
        config.daemon.socket = Path(self.socket or config.daemon.socket)
        return config

    def _add_source(self, config: "Config", file: Path | None) -> None:
        """Adds the logs and options to the source that the flags describe: the file's with that login, or a new one."""
        from monitor.engine.ingest.source_config import SourceConfig

        ssh, options = self.ssh, _given(schedd=self.schedd, pool=self.pool)
        wanted = SourceConfig(ssh=ssh, options=options, **_given(scheduler=self.scheduler))

        def fits(source: SourceConfig) -> bool:
            takes_any_scheduler = self.scheduler is None and not options
            return source.ssh == ssh and (source.scheduler == wanted.scheduler or takes_any_scheduler)

        fitting = [name for name, source in config.sources.items() if fits(source)]
        # Of several sources with one login, the flags mean the one that already has their options.
        exact = [name for name in fitting if options.items() <= config.sources[name].options.items()]
        name = next(iter(exact + fitting), _source_name(ssh, wanted.scheduler))
        source = config.sources.setdefault(name, wanted)
        if not fits(source):
            other = "login" if source.ssh != ssh else "scheduler"
            raise UsageError(f'{file} already has a source "{name}", with another {other}. Rename it there.')
        source.options |= options
        source.logs += [source.log_pattern(text, Path.cwd()) for text in self.logs]


def with_run_flags(command: Command) -> Command:
    """Gives a command these flags, which it receives as one `flags`. It declares the argument `logs` itself."""

    @functools.wraps(command)
    def gather(**options: Any) -> Any:
        flags = RunFlags(*(options.pop(name) for name in RunFlags._fields))
        return command(flags=flags, **options)

    for option in reversed(_OPTIONS):
        option(gather)
    return gather


def _source_name(ssh: str | None, scheduler: str) -> str:
    """Returns the name of a new source that the flags describe."""
    from monitor.hosts.destination import Destination

    if ssh:
        return Destination.parse(ssh).host.replace(":", "_")
    # A store has one scheduler for each name, and may already have this machine's HTCondor or Slurm as `local`.
    return "localhost" if scheduler == "local" else "local"


def _given(**flags: Any) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}
