"""The routes that send a sink's rejected events again, or discard them. Both are for the daemon's own user alone."""

from collections.abc import Mapping

from aiohttp import web
from msgspec import Struct, field

from monitor.daemon.api.json_responses import json_response
from monitor.daemon.api.peers import require_own_user
from monitor.daemon.api.request_parsing import read_json_body
from monitor.model.errors import NoMatch
from monitor.model.text import suggest
from monitor.sinks.delivery.loop import Delivery
from monitor.store.database import Database


class _RejectedEvents(Struct, forbid_unknown_fields=True):
    # None at all means every one that is kept.
    seqs: list[int] = field(default_factory=list)


class SinkRoutes:
    """Serves what can be done with the events that a sink has rejected."""

    def __init__(self, db: Database, deliveries: Mapping[str, Delivery]) -> None:
        self._db, self._deliveries = db, deliveries

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/v1/sinks/{name}/resend", self.resend), web.post("/v1/sinks/{name}/discard", self.discard)]

    async def resend(self, request: web.Request) -> web.Response:
        delivery, seqs = await self._rejected_events(request)
        return json_response(await delivery.resend(seqs))

    async def discard(self, request: web.Request) -> web.Response:
        delivery, seqs = await self._rejected_events(request)
        return json_response({"discarded": await delivery.discard(seqs)})

    async def _rejected_events(self, request: web.Request) -> tuple[Delivery, list[int]]:
        require_own_user(request)
        name, body = request.match_info["name"], await read_json_body(request, _RejectedEvents, '{"seqs": [17]}')
        if name not in self._deliveries:
            choices = suggest(name, self._deliveries) if self._deliveries else "The daemon has none."
            raise NoMatch(f'There is no sink "{name[:80]}". {choices}')
        if self._db.error:
            raise web.HTTPServiceUnavailable(text=self._db.error)
        return self._deliveries[name], body.seqs
