"""The page of alerts, of what policies did, and of how the sinks keep up."""

import asyncio

from aiohttp import web

from monitor.client import Client
from monitor.model.errors import CursorGone
from monitor.model.records import ACTION, ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP, Event
from monitor.web.site import Site

_EVENTS_SHOWN = 20
_LISTS = {"alerts": (ALERT, SOURCE_DOWN, SOURCE_UP), "actions": (ACTION,), "finished": (GROUP_FINISHED,)}


class _LatestEvents:
    """Keeps the latest events of some types. After the first time, it asks only for those that are new."""

    def __init__(self, client: Client, types: tuple[str, ...]) -> None:
        self._client, self._types = client, types
        self._events: list[Event] = []
        self._store_id, self._seq = "", 0

    async def read(self) -> list[Event]:
        """Returns them, newest first."""
        if (store_id := (await self._client.health()).store_id) != self._store_id:
            self._events, self._store_id, self._seq = [], store_id, 0
        try:
            new, self._seq = await self._client._latest_events(self._types, self._seq, _EVENTS_SHOWN)
        except CursorGone:
            self._store_id = ""
            return await self.read()
        self._events = list({event.seq: event for event in (*new, *self._events)}.values())[:_EVENTS_SHOWN]
        return self._events


def routes(site: Site) -> list[web.RouteDef]:
    lists = {name: _LatestEvents(site.client, types) for name, types in _LISTS.items()}

    async def activity(request: web.Request) -> web.Response:
        policies, found = await asyncio.gather(
            site.views.latest("policies", site.client.policies),
            asyncio.gather(*(site.views.latest(name, events.read) for name, events in lists.items())),
        )
        events = dict(zip(lists, found, strict=True))
        return await site.page(request, "activity.html", events=events, most=_EVENTS_SHOWN, policies=policies)

    return [web.get("/activity", activity)]
