from collections.abc import Sequence
from typing import ClassVar

import structlog
from msgspec import Struct, to_builtins

from monitor.model.records import Event


class LogSink(Struct):
    """A line in the daemon's own log for each event."""

    wants_backfill: ClassVar[bool] = True

    async def send(self, events: Sequence[Event]) -> None:
        log = structlog.get_logger()
        for event in events:
            fields = {name: value for name, value in to_builtins(event).items() if value is not None}
            log.info(fields.pop("type"), **fields)
