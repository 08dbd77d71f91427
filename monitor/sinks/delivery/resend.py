"""Sends a sink's rejected events again, or discards them, when a user asks."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from monitor.model.errors import NoMatch
from monitor.model.records import Event
from monitor.model.responses import Resent
from monitor.model.sink import Rejected
from monitor.sinks.delivery.private import withhold
from monitor.sinks.delivery.sink_config import SinkConfig
from monitor.sinks.delivery.state import DeliveryState
from monitor.store import sink_rejections
from monitor.store.database import Database


class Resender:
    """Works on the events that are kept for one sink. Each method takes the `seq` of some, or none to mean all."""

    def __init__(
        self, config: SinkConfig, db: Database, state: DeliveryState, send: Callable[[list[Event]], Awaitable[object]]
    ) -> None:
        self._config = config
        self._db = db
        self._state = state
        self._send = send
        # Two requests at once would each send the same events.
        self._working = asyncio.Lock()

    async def resend(self, seqs: Collection[int]) -> Resent:
        """Sends the events one at a time and in order, until the sink fails. Those that it takes are no longer kept."""
        result = Resent()
        async with self._working:
            chosen = await self._choose(seqs)
            for index, seq in enumerate(chosen):
                event = await sink_rejections.kept_event(self._db, self._state.name, seq)
                # The sink may have asked for more when it rejected the event than it does now.
                withhold(event, self._config.include)
                try:
                    await self._send([event])
                except Rejected as error:
                    result.rejected += 1
                    result.reason = self._config.redact(error)
                    await self._state.renew_rejection(event, result.reason)
                except Exception as error:
                    result.unsent = len(chosen) - index
                    result.reason = self._config.redact(error)
                    break
                else:
                    result.delivered += 1
                    await self._state.forget_rejections([seq])
        return result

    async def discard(self, seqs: Collection[int]) -> int:
        """Deletes the events, and returns how many they were."""
        async with self._working:
            chosen = await self._choose(seqs)
            await self._state.forget_rejections(chosen)
        return len(chosen)

    async def _choose(self, seqs: Collection[int]) -> list[int]:
        name = self._state.name
        kept = await sink_rejections.seqs(self._db, name)
        if unknown := set(seqs).difference(kept):
            raise NoMatch(
                f"No rejected event {min(unknown)} is kept for {name}. Nothing was done. "
                "`jobtrail status` shows those that are."
            )
        return sorted(set(seqs)) or kept
