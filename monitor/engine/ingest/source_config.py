"""The settings of one source, from a `[sources.NAME]` table of the config or from the flags of `jobtrail run`."""

import os
import re
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Struct, field

from monitor.hosts.destination import Destination
from monitor.hosts.host import Host
from monitor.model.errors import UsageError
from monitor.model.servers import EVERY_SERVER, Server
from monitor.model.text import check_choice, valid_utf8
from monitor.model.times import parse_duration, parse_zone
from monitor.schedulers import registry
from monitor.schedulers.backend import Backend
from monitor.schedulers.scheduler import Scheduler
from monitor.schedulers.submit_defaults import SubmitDefaults, read_submit_defaults

MAX_PATH_BYTES = 4095
MAX_PATH_DEPTH = 100
TRANSPORTS = ("asyncssh", "openssh")
# A scheduler's program would take a leading dash for an option, and a comma for a list.
_OPTION_VALUE = re.compile(r"[^\s,-][^\s,]{0,254}")


class SourceConfig(Struct, kw_only=True):
    """Which scheduler a source has, how to reach it and what to follow there. A bad value raises UsageError."""

    scheduler: str = registry.DEFAULT_SCHEDULER
    ssh: str | None = None
    ssh_config: Path | None = None
    # None leaves the choice to what the host's SSH config needs.
    transport: str | None = None
    setup: str | None = None
    owners: list[str] = field(default_factory=list)
    logs: list[str] = field(default_factory=list)
    poll_interval: str | float = "30s"
    timezone: str | None = None
    read_only: bool = False
    # The `[sources.NAME.submit]` table.
    submit: dict[str, Any] = field(default_factory=dict)
    # The values of the back end's own `source_keys`. In the config they stand beside the other keys.
    options: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.scheduler = check_choice("scheduler", self.scheduler, registry.installed())
        backend = self.backend
        for key, value in self.options.items():
            self._check_option(key, value)
        if self.transport is not None:
            self.transport = check_choice("transport", self.transport, TRANSPORTS)
        if self.ssh is not None:
            Destination.parse(self.ssh)
        if self.timezone is not None:
            parse_zone(self.timezone)
        if self.ssh_config and not os.access(self.ssh_config, os.R_OK):
            raise UsageError(f"Can't read the ssh_config {self.ssh_config}. Check the path.")
        if self.poll_seconds == 0:
            raise UsageError('The poll interval must be above zero. To follow logs alone, write "off".')
        if self.poll_seconds is None and not backend.log_formats:
            raise UsageError(f"{self.scheduler} is followed by polls alone, so they can't be off.")
        if self.poll_seconds is None and self.server == EVERY_SERVER:
            raise UsageError(
                f'{backend.server_key} = "*" finds each {backend.server_key} by polls, so they can\'t be off.'
            )
        if self.logs:
            self._require_logs()

    @property
    def backend(self) -> Backend:
        """The scheduler's back end. Raises UsageError if its package is broken."""
        return registry.load_backend(self.scheduler)

    @property
    def server(self) -> str | None:
        """The server that the config names, which may be EVERY_SERVER. None means the login's default."""
        return self.options.get(self.backend.server_key or "")

    @property
    def submit_defaults(self) -> SubmitDefaults:
        """What a submit to this source gets where no flag says otherwise."""
        return read_submit_defaults(self.submit, self.backend)

    @property
    def poll_seconds(self) -> float | None:
        """The time between two polls, or None if polls are off."""
        return None if str(self.poll_interval).strip().lower() == "off" else parse_duration(self.poll_interval)

    @property
    def zone(self) -> ZoneInfo | None:
        """The time zone that the logs are written in, if the config gives one."""
        return parse_zone(self.timezone) if self.timezone else None

    def scheduler_on(self, host: Host, server: Server | None = None) -> Scheduler:
        """Sets up the source's back end on this host, for the server that the source has had so far."""
        time_attribute = self.submit_defaults.time_attribute
        options = self.options | ({"time_attribute": time_attribute} if time_attribute else {})
        options |= {"read_only": "true"} if self.read_only else {}
        return Scheduler(self.backend, host, self.owners, self.setup, options, server)

    def log_pattern(self, text: str, folder: Path) -> str:
        """Checks a path or glob that a user gave for logs, and returns it as it is stored.

        A local one is relative to `folder`. A remote one is left for the host's home folder to complete.
        """
        self._require_logs()
        if not text.strip() or "\0" in f"{folder}{text}":
            raise UsageError(f"{text[:80]!r} is not a path. Give a log file, a folder or a glob.")
        pattern = valid_utf8(text if self.ssh else os.path.normpath(folder / os.path.expanduser(text)))
        if len(pattern.encode()) > MAX_PATH_BYTES or pattern.count("/") > MAX_PATH_DEPTH:
            raise UsageError(f"{text[:40]}... is over {MAX_PATH_BYTES} bytes or {MAX_PATH_DEPTH} folders. Shorten it.")
        if "\N{REPLACEMENT CHARACTER}" in pattern:
            raise UsageError(f"The path {pattern} is not UTF-8. Give its folder, or a glob that matches it.")
        return pattern

    def _check_option(self, key: str, value: str) -> None:
        if key not in self.backend.source_keys:
            raise UsageError(f"{self.scheduler} has no {key}. Leave it out, or choose another scheduler.")
        if "*" in value and (key, value) != (self.backend.server_key, EVERY_SERVER):
            raise UsageError(f"{key} can't be a pattern such as {value[:80]!r}. Give one name.")
        if not (_OPTION_VALUE.fullmatch(value) and value.isprintable()):
            raise UsageError(f"{key} can't be {value[:80]!r}. Give one name, with no spaces or commas.")

    def _require_logs(self) -> None:
        if not self.backend.log_formats:
            raise UsageError(f"{self.scheduler} writes no job logs, so there are none to follow. Leave them out.")
