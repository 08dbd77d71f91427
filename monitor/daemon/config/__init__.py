"""Reads the TOML config file, checks it, and makes its paths absolute."""

import grp
import re
import tomllib
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from monitor.daemon.config.policy_tables import read_policies
from monitor.daemon.config.sink_tables import sink_configs
from monitor.daemon.config.toml_tables import check_keys, convert, named_tables
from monitor.engine.announce.alerts_config import AlertsConfig
from monitor.engine.ingest.source_config import SourceConfig
from monitor.model import locations
from monitor.model.errors import UsageError
from monitor.model.times import parse_duration
from monitor.rules.policies.policy import Policy
from monitor.schedulers import registry
from monitor.schedulers.submit_defaults import read_submit_defaults
from monitor.sinks.delivery.sink_config import SinkConfig

MAX_CONFIG_BYTES = 4 * 1024 * 1024
# The keys of [daemon] that a reload can't change.
NEED_RESTART = ("state_dir", "socket", "socket_group", "metrics_listen", "metrics_owners")
MAX_METRICS_OWNERS = 1000
_ADDRESS = re.compile(r"(?:(?:([\w.-]+)|\[([0-9a-fA-F:.]+)\]):)?(\d{1,5})", re.ASCII)


class DaemonConfig(Struct, kw_only=True):
    """The `[daemon]` table."""

    state_dir: Path = field(default_factory=locations.state_dir)
    socket: Path = field(default_factory=locations.daemon_socket)
    socket_group: str | None = None
    retention: str | float = "30d"
    metrics_listen: str | int | None = None
    metrics_owners: int = 0

    def __post_init__(self) -> None:
        # Reading it checks it.
        _ = self.metrics_address
        if not 0 <= self.metrics_owners <= MAX_METRICS_OWNERS:
            raise UsageError(f"metrics_owners is how many owners get series: from 0 to {MAX_METRICS_OWNERS:,}.")
        if self.retention_seconds < 1:
            raise UsageError("retention must be at least 1s.")
        if self.socket_group is not None:
            try:
                grp.getgrnam(self.socket_group)
            except KeyError:
                raise UsageError(f'socket_group: this machine has no group "{self.socket_group}".') from None

    @property
    def retention_seconds(self) -> float:
        return parse_duration(self.retention)

    @property
    def metrics_address(self) -> tuple[str, int] | None:
        if self.metrics_listen is None:
            return None
        match = _ADDRESS.fullmatch(str(self.metrics_listen).strip())
        if not match or int(match[3]) not in range(1, 65536):
            raise UsageError(
                f'metrics_listen can\'t be "{self.metrics_listen}". Write "127.0.0.1:9747" for this machine alone, '
                'or "0.0.0.0:9747" for every other too.'
            )
        return match[1] or match[2] or "127.0.0.1", int(match[3])


class Config(Struct, kw_only=True):
    """A whole config file, with its sources, sinks and policies by name."""

    daemon: DaemonConfig = field(default_factory=DaemonConfig)
    sources: dict[str, SourceConfig] = field(default_factory=dict)
    sinks: dict[str, SinkConfig] = field(default_factory=dict)
    alerts: AlertsConfig = field(default_factory=AlertsConfig)
    policies: dict[str, Policy] = field(default_factory=dict)


def load(path: Path) -> Config:
    """Returns the config in this file, or raises UsageError with the file and the key that is wrong."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise UsageError(f"over {MAX_CONFIG_BYTES >> 20} MiB is too large for a config file.")
        return _build(tomllib.loads(data.decode("utf-8-sig")), path.absolute().parent)
    except OSError as error:
        raise UsageError(f"Can't read the config {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: it is not valid TOML: {error}.") from None


def _build(document: dict[str, Any], folder: Path) -> Config:
    check_keys("the top level", document, Config.__struct_fields__)
    config = Config(daemon=convert("[daemon]", document.get("daemon", {}), DaemonConfig, folder))
    for name, table in named_tables(document, "sources"):
        config.sources[name] = _source(name, table, folder)
    config.sinks = sink_configs(document, folder)
    config.alerts = convert("[alerts]", document.get("alerts", {}), AlertsConfig, folder)
    config.policies = read_policies(document, folder)
    return config


def _source(name: str, table: dict[str, Any], folder: Path) -> SourceConfig:
    """Converts a source's table, in which its back end's own keys stand beside those that every source has."""
    where, common = f"[sources.{name}]", set(SourceConfig.__struct_fields__) - {"options"}
    options = {key: value for key, value in table.items() if key not in common}
    backends = [backend for _, backend in registry.working_backends()] if options else []
    check_keys(where, table, common.union(*(backend.source_keys for backend in backends)))
    for key, value in options.items():
        if any(key in backend.number_keys for backend in backends):
            if type(value) is not int or not 0 < value < 2**31:
                raise UsageError(f"{where} {key}: Expected a whole number above zero, without quotes.")
            options[key] = str(value)
        elif not isinstance(value, str):
            raise UsageError(f"{where} {key}: Expected text in quotes.")
    fields = {key: table[key] for key in table.keys() & common}
    source = convert(where, fields | {"options": options}, SourceConfig, folder)
    source.logs = [source.log_pattern(text, folder) for text in source.logs]
    read_submit_defaults(source.submit, source.backend, f"[sources.{name}.submit]")
    return source
