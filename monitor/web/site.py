"""What every page is made with: the client, the live figures, and the templates."""

from collections.abc import Awaitable, Callable
from datetime import tzinfo
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from aiohttp import web

from monitor.client import Client
from monitor.model.staleness import staleness_warnings
from monitor.web.live import Live
from monitor.web.shared_views import SharedViews
from monitor.web.templating import make_environment
from monitor.web.watched_batches import WatchedBatches

# The script sets it, as the browser may be far from the machine that serves the page.
_ZONE_COOKIE = "jobtrail-zone"


class Site:
    """The parts that the pages share."""

    def __init__(self, client: Client, read_only: bool) -> None:
        self.client = client
        self.live = Live(client)
        self.views = SharedViews(self.live)
        self.batches = WatchedBatches(client, self.live)
        self._templates = make_environment()
        self._templates.globals["read_only"] = read_only
        # Otherwise the first visit to each page would wait for its template to be compiled.
        for name in self._templates.list_templates():
            self._templates.get_template(name)

    def route(self, path: str, page: Callable[["Site", web.Request], Awaitable[web.StreamResponse]]) -> web.RouteDef:
        """Returns the route that answers a GET with `page(site, request)`."""

        async def handler(request: web.Request) -> web.StreamResponse:
            return await page(self, request)

        return web.get(path, handler)

    async def page(self, request: web.Request, template: str, **values: Any) -> web.Response:
        """Renders a page, with the daemon's `health` and the `warnings` that it calls for. Raises if it is away."""
        health = await self.live.health()
        values = {"health": health, "warnings": staleness_warnings(health.sources, health.store_error), **values}
        return self.render(request, template, **values)

    def render(self, request: web.Request, template: str, status: int = 200, **values: Any) -> web.Response:
        """Renders a template without asking the daemon."""
        text = self._templates.get_template(template).render(request=request, zone=zone_of(request), **values)
        return web.Response(text=text, status=status, content_type="text/html")


def zone_of(request: web.Request) -> tzinfo | None:
    """Returns the browser's time zone, or None for this machine's."""
    try:
        return ZoneInfo(unquote(request.cookies[_ZONE_COOKIE]))
    except (KeyError, ValueError, OSError):
        return None
