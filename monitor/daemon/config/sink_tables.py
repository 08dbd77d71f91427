"""Turns the `[sinks.NAME]` tables of the config file into sinks and their settings."""

import hashlib
import os
from collections.abc import Collection
from datetime import date
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from monitor.daemon.config.sink_plugins import SinkPlugin
from monitor.daemon.config.toml_tables import check_keys, convert, named_tables
from monitor.model.errors import UsageError
from monitor.model.records import EVENT_TYPES
from monitor.model.selector import KEYS, Selector
from monitor.model.status import JobStatus
from monitor.model.text import check_choice, suggest
from monitor.model.times import parse_duration
from monitor.schedulers.registry import is_job_id
from monitor.sinks.delivery.private import PRIVATE_PARTS
from monitor.sinks.delivery.sink_config import KEEP_UNDELIVERED, TIMEOUT, SinkConfig

# A sink that has an option with the name of any other common key gets that key for itself.
_RESERVED = {"type", "on", "backfill"}


class _CommonKeys(Struct):
    """The keys that every sink takes, beside the selector's."""

    type: str
    on: list[str] = field(default_factory=list)
    backfill: bool | None = None
    include: list[str] = field(default_factory=list)
    digest: str | float = "off"
    timeout: str | float = TIMEOUT
    keep_undelivered: str | float = KEEP_UNDELIVERED


def sink_configs(document: dict[str, Any], folder: Path) -> dict[str, SinkConfig]:
    """Returns the file's sinks by name. Relative paths start at `folder`."""
    found: dict[str, SinkConfig] = {}
    for name, table in named_tables(document, "sinks"):
        config = found[name] = _sink_config(f"[sinks.{name}]", table, folder)
        check_sources(f"[sinks.{name}]", config.selector, document.get("sources", {}))
        # Each would take the other's lines for its own, and leave events out.
        if config.type == "jsonl" and [other.sink for other in found.values()].count(config.sink) > 1:
            raise UsageError(f"[sinks.{name}] has the path of another sink. Give each a file of its own.")
    return found


def _sink_config(where: str, table: dict[str, Any], folder: Path) -> SinkConfig:
    kinds = {entry.name.lower(): entry for entry in entry_points(group="jobtrail.sinks")}
    if "type" not in table:
        raise UsageError(f'{where} needs a key "type". Choose from: {", ".join(sorted(kinds))}.')
    kind = check_choice(f"{where} type", convert(where, {"type": table["type"]}, _CommonKeys, folder).type, kinds)
    plugin = SinkPlugin(where, kinds[kind])
    check_keys(where, table, [*_CommonKeys.__struct_fields__, *KEYS, *plugin.keys])
    common = {**getattr(plugin.sink_class, "default_keys", {}), **table}
    options = {key: common.pop(key) for key in plugin.keys - _RESERVED if key in common}
    filters = {key: common.pop(key) for key in KEYS if key in common}
    selector = table_selector(where, filters, folder)
    common |= {key: [common[key]] for key in ("on", "include") if isinstance(common.get(key), str)}
    settings, sink = convert(where, common, _CommonKeys, folder), plugin.make(options, folder)
    is_off = str(settings.digest).strip().lower() == "off"
    return SinkConfig(
        type=kind,
        sink=sink,
        on=frozenset(check_choice(f"{where} on", word, [*JobStatus, *EVENT_TYPES]) for word in settings.on),
        backfill=getattr(sink, "wants_backfill", False) if settings.backfill is None else settings.backfill,
        selector=selector,
        include=frozenset(check_choice(f"{where} include", word, PRIVATE_PARTS) for word in settings.include),
        digest=0 if is_off else _seconds(f"{where} digest", settings.digest, least=0),
        timeout=_seconds(f"{where} timeout", settings.timeout, least=0.1),
        keep_undelivered=_seconds(f"{where} keep_undelivered", settings.keep_undelivered, least=1),
        filters=tuple((key, _in_quotes(given)) for key, given in filters.items()),
        per_owner=kind == "notify" and "per" in options,
        attach_report=kind == "notify" and options.get("attach_report", False),
        fingerprint=hashlib.sha256(ascii((sorted(table.items()), getattr(sink, "secrets", ()))).encode()).digest(),
    )


def _in_quotes(given: object) -> str:
    return ", ".join(f'"{value}"' for value in (given if isinstance(given, list) else [given]))


def check_sources(where: str, selector: Selector, known: Collection[str]) -> None:
    """Refuses a source that the file lacks. Where it has none, the flags of `jobtrail run` name the source.

    A child source, such as cern.bigbird11, is not in the file, so any name after a source's and a dot passes.
    """
    for name in (*selector.sources, *(pattern.source for pattern in selector.ids + selector.dags)):
        if known and name is not None and name not in known and not any(name.startswith(f"{each}.") for each in known):
            raise UsageError(f'{where}: this file has no source "{name}". {suggest(name, known)}')


def _seconds(where: str, value: str | float, least: float) -> float:
    try:
        seconds = parse_duration(value)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    if seconds < least:
        raise UsageError(f"{where} must be at least {least:g}s.")
    return seconds


def table_selector(where: str, table: dict[str, Any], folder: Path) -> Selector:
    """Reads the keys of a table that choose jobs."""
    pairs = []
    for key, given in table.items():
        values = given if isinstance(given, list) else [given]
        # As a number, 48.10 would be job 48.1.
        if not values or not all(isinstance(value, str | int | date) and type(value) is not bool for value in values):
            raise UsageError(f"{where} {key}: Expected text in quotes, or a list of one or more in [brackets].")
        texts = map(str, values)
        pairs += [
            (key, os.path.normpath(folder / os.path.expanduser(text)) if key == "log" else text) for text in texts
        ]
    try:
        return Selector.parse(pairs, is_job_id)
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
