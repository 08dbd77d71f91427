"""The TOML file: read, checked, and with its paths made absolute."""

import grp
import os
import re
import tomllib
from collections.abc import Iterable
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct, field

from monitor import locations
from monitor.model.destination import Destination
from monitor.model.errors import Refusal
from monitor.model.records import EVENT_TYPES
from monitor.model.status import JobStatus
from monitor.model.text import storable, suggest
from monitor.model.times import parse_duration, parse_zone
from monitor.sinks.delivery import Route

MAX_CONFIG_BYTES = 4 * 1024 * 1024
MAX_PATH_BYTES, MAX_PATH_DEPTH = 4095, 100
SCHEDULERS = ("htcondor",)
TRANSPORTS = ("asyncssh", "openssh")
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
# msgspec names types as Python does.
_WORD = re.compile(r"`([a-z |]+)`")
_TOML_WORDS = {
    "str": "text in quotes",
    "array": "a list in [brackets]",
    "object": "a table",
    "bool": "true or false",
    "int": "a number",
    "float": "a number",
    "float | str": 'a duration such as "90s"',
}

T = TypeVar("T")


class DaemonConfig(Struct, kw_only=True):
    state_dir: Path = field(default_factory=locations.state_dir)
    socket: Path = field(default_factory=locations.daemon_socket)
    socket_group: str | None = None
    retention: str | float = "30d"

    def __post_init__(self) -> None:
        if self.retention_seconds < 1:
            raise Refusal("retention must be at least 1s.")
        if self.socket_group is not None:
            try:
                grp.getgrnam(self.socket_group)
            except KeyError:
                raise Refusal(f'socket_group: this machine has no group "{self.socket_group}".') from None

    @property
    def retention_seconds(self) -> float:
        return parse_duration(self.retention)


class SourceConfig(Struct, kw_only=True):
    scheduler: str = "htcondor"
    ssh: str | None = None
    ssh_config: Path | None = None
    transport: str = "asyncssh"
    setup: str | None = None
    owners: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    poll_interval: str | float = "30s"
    timezone: str | None = None

    def __post_init__(self) -> None:
        self.scheduler = _choice("scheduler", self.scheduler, SCHEDULERS)
        self.transport = _choice("transport", self.transport, TRANSPORTS)
        if self.ssh is not None:
            Destination.parse(self.ssh)
        if self.timezone is not None:
            parse_zone(self.timezone)
        if self.ssh_config and not os.access(self.ssh_config, os.R_OK):
            raise Refusal(f"Can't read the ssh_config {self.ssh_config}. Check the path.")
        if self.poll_seconds == 0:
            raise Refusal('The poll interval must be above zero. To follow logs alone, write "off".')

    @property
    def poll_seconds(self) -> float | None:
        return None if str(self.poll_interval).strip().lower() == "off" else parse_duration(self.poll_interval)

    @property
    def zone(self) -> ZoneInfo | None:
        return parse_zone(self.timezone) if self.timezone else None

    def log_pattern(self, text: str, folder: Path) -> str:
        """A local path is relative to `folder`. A remote one is left for the host's home to complete."""
        if not text.strip() or "\0" in f"{folder}{text}":
            raise Refusal(f"{text[:80]!r} is not a path. Give a log file, a folder or a glob.")
        pattern = storable(text if self.ssh else os.path.normpath(folder / os.path.expanduser(text)))
        if len(pattern.encode()) > MAX_PATH_BYTES or pattern.count("/") > MAX_PATH_DEPTH:
            raise Refusal(f"{text[:40]}... is over {MAX_PATH_BYTES} bytes or {MAX_PATH_DEPTH} folders. Shorten it.")
        if "\N{REPLACEMENT CHARACTER}" in pattern:
            raise Refusal(f"The path {pattern} is not UTF-8. Give its folder, or a glob that matches it.")
        return pattern


class Config(Struct, kw_only=True):
    daemon: DaemonConfig = field(default_factory=DaemonConfig)
    sources: dict[str, SourceConfig] = field(default_factory=dict)
    sinks: dict[str, Route] = field(default_factory=dict)


class _Routing(Struct):
    """The keys that every sink takes."""

    type: str
    on: list[str] = field(default_factory=list)
    backfill: bool | None = None


def load(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise Refusal(f"over {MAX_CONFIG_BYTES >> 20} MiB is too large for a config file.")
        return _build(tomllib.loads(data.decode("utf-8-sig")), path.absolute().parent)
    except OSError as error:
        raise Refusal(f"Can't read the config {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Refusal(f"{path}: it is not UTF-8 text. Save it as UTF-8.") from None
    except Refusal as error:
        raise Refusal(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise Refusal(f"{path}: it is not valid TOML: {error}.") from None


def source_name(ssh: str | None) -> str:
    return Destination.parse(ssh).host.replace(":", "_") if ssh else "local"


def _build(document: dict[str, Any], folder: Path) -> Config:
    _check_keys("the top level", document, Config.__struct_fields__)
    config = Config(daemon=_convert("[daemon]", document.get("daemon", {}), DaemonConfig, folder))
    for name, table in _named_tables(document, "sources"):
        source = config.sources[name] = _convert(f"[sources.{name}]", table, SourceConfig, folder)
        source.logs = [source.log_pattern(text, folder) for text in source.logs]
    for name, table in _named_tables(document, "sinks"):
        route = config.sinks[name] = _route(f"[sinks.{name}]", table, folder)
        # Each would take the other's lines for its own, and leave events out.
        if route.type == "jsonl" and [other.sink for other in config.sinks.values()].count(route.sink) > 1:
            raise Refusal(f"[sinks.{name}] has the path of another sink. Give each a file of its own.")
    return config


def _named_tables(document: dict[str, Any], section: str) -> Iterable[tuple[str, dict[str, Any]]]:
    tables = document.get(section, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise Refusal(f"each of the {section} needs a table with a name, such as [{section}.main].")
    for name in tables:
        if not _NAME.fullmatch(name):
            raise Refusal(f'[{section}] can\'t have the name "{name}". Use letters, digits, dots, dashes and _.')
    return tables.items()


def _route(where: str, table: dict[str, Any], folder: Path) -> Route:
    kinds = {entry.name: entry for entry in entry_points(group="jobtrail.sinks")}
    if "type" not in table:
        raise Refusal(f'{where} needs a key "type". Choose from: {", ".join(sorted(kinds))}.')
    common = {key: table[key] for key in _Routing.__struct_fields__ if key in table}
    routing = _convert(where, common, _Routing, folder)
    kind = _choice(f"{where} type", routing.type, kinds)
    sink_class = kinds[kind].load()
    _check_keys(where, table, [*_Routing.__struct_fields__, *sink_class.__struct_fields__])
    return Route(
        type=kind,
        sink=_convert(where, {key: table[key] for key in table.keys() - common}, sink_class, folder),
        on=frozenset(_choice(f"{where} on", word, [*JobStatus, *EVENT_TYPES]) for word in routing.on),
        backfill=getattr(sink_class, "wants_backfill", False) if routing.backfill is None else routing.backfill,
    )


def _convert(where: str, table: Any, kind: type[T], folder: Path) -> T:
    def to_path(_: type, value: Any) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("Expected a path")
        return folder / os.path.expanduser(value)

    if isinstance(table, dict):
        _check_keys(where, table, [entry.encode_name for entry in msgspec.structs.fields(kind)])  # type: ignore[arg-type]
    try:
        return msgspec.convert(table, kind, dec_hook=to_path)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = _WORD.sub(lambda match: _TOML_WORDS.get(match[1], match[0]), problem.replace(" | null`", "`"))
        problem = problem.replace("Object missing required field", "needs the key").rstrip(".")
        raise Refusal(f"{where} {key.rstrip('`')}".rstrip() + f": {problem}.") from None


def _check_keys(where: str, table: dict[str, Any], known: Iterable[str]) -> None:
    for key in sorted(table.keys() - set(known)):
        raise Refusal(f'{where} has no key "{key}". {suggest(key, known)}')


def _choice(key: str, value: str, known: Iterable[str]) -> str:
    if (word := value.strip().lower()) not in known:
        raise Refusal(f'{key} can\'t be "{value}". {suggest(word, known)}')
    return word
