"""The `[sinks.NAME]` tables."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from monitor.config.tables import check_keys, choice, convert, named_tables
from monitor.model.errors import Refusal
from monitor.model.records import EVENT_TYPES
from monitor.model.status import JobStatus
from monitor.sinks.delivery import Route


class _Routing(Struct):
    """The keys that every sink takes."""

    type: str
    on: list[str] = field(default_factory=list)
    backfill: bool | None = None


def routes(document: dict[str, Any], folder: Path) -> dict[str, Route]:
    found: dict[str, Route] = {}
    for name, table in named_tables(document, "sinks"):
        route = found[name] = _route(f"[sinks.{name}]", table, folder)
        # Each would take the other's lines for its own, and leave events out.
        if route.type == "jsonl" and [other.sink for other in found.values()].count(route.sink) > 1:
            raise Refusal(f"[sinks.{name}] has the path of another sink. Give each a file of its own.")
    return found


def _route(where: str, table: dict[str, Any], folder: Path) -> Route:
    kinds = {entry.name: entry for entry in entry_points(group="jobtrail.sinks")}
    if "type" not in table:
        raise Refusal(f'{where} needs a key "type". Choose from: {", ".join(sorted(kinds))}.')
    common = {key: table[key] for key in _Routing.__struct_fields__ if key in table}
    routing = convert(where, common, _Routing, folder)
    kind = choice(f"{where} type", routing.type, kinds)
    sink_class = kinds[kind].load()
    check_keys(where, table, [*_Routing.__struct_fields__, *sink_class.__struct_fields__])
    return Route(
        type=kind,
        sink=convert(where, {key: table[key] for key in table.keys() - common}, sink_class, folder),
        on=frozenset(choice(f"{where} on", word, [*JobStatus, *EVENT_TYPES]) for word in routing.on),
        backfill=getattr(sink_class, "wants_backfill", False) if routing.backfill is None else routing.backfill,
    )
