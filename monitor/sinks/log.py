"""The `log` sink, which writes a line for each event to the daemon's own log."""

from collections.abc import Sequence
from typing import ClassVar

import structlog
from msgspec import Struct, to_builtins

from monitor.model.records import Event


class LogSink(Struct):
    """Logs each event under its type, with those of its fields that are not null."""

    wants_backfill: ClassVar[bool] = True

    async def send(self, events: Sequence[Event]) -> None:
        log = structlog.get_logger()
        for event in events:
            fields = {name: value for name, value in to_builtins(event).items() if value is not None}
            log.info(fields.pop("type"), **fields)
