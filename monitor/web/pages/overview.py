"""The first page: what needs attention, the progress of each group, and the health of each source."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import TypeVar

from aiohttp import web

from monitor.client import Client
from monitor.model.board import BoardRow
from monitor.model.errors import NoMatch
from monitor.render.charts import statuses_chart
from monitor.web.site import Site, zone_of

T = TypeVar("T")

_BOARD_SECONDS = 0.3
_DAGS_SHOWN = 20
_PACKS_SHOWN = 20
# How many rows are shown unless all are asked for: of groups that are active, and of those that have ended.
_ACTIVE_SHOWN = 50
_ENDED_SHOWN = 10
_MOST_ROWS = 1000


def routes(site: Site) -> list[web.RouteDef]:
    return [site.route("/", overview)]


async def overview(site: Site, request: web.Request) -> web.Response:
    board, batches, dags, packs, timeline = await asyncio.gather(
        site.live.board(_BOARD_SECONDS),
        _optional(site, "batches", lambda: _batches_named_like_clusters(site.client)),
        _optional(site, "dags", lambda: _dag_rows(site.client)),
        _optional(site, "packs", lambda: _pack_rows(site)),
        _optional(site, "timeline", site.client._timeline),
    )
    if board is None:
        return await site.page(request, "overview.html", board=None)
    active = sum(row.is_active for row in board.rows)
    rows = board.rows[: min(active, _ACTIVE_SHOWN)] + board.rows[active : active + _ENDED_SHOWN]
    return await site.page(
        request,
        "overview.html",
        board=board,
        warnings=board.warnings,
        rows=board.rows[:_MOST_ROWS] if "all" in request.query else rows,
        shows_all="all" in request.query,
        batches=batches or (),
        dags=dags,
        most_dags=_DAGS_SHOWN,
        packs=packs,
        timeline=timeline,
        chart=timeline and statuses_chart(timeline, zone_of(request)),
    )


async def _optional(site: Site, key: str, ask: Callable[[], Awaitable[T]]) -> T | None:
    """Returns a shared view, or None if it can't be had, as the rest of the page must not depend on it."""
    with contextlib.suppress(ConnectionError, NoMatch):
        return await site.views.latest(key, ask)
    return None


async def _batches_named_like_clusters(client: Client) -> set[str | None]:
    """Returns the batch names, such as "ap/12", whose rows would otherwise lead to some other jobs."""
    return {group.name for group in (await client.summary(by="batch", batch="*/*[0-9]")).groups or []}


async def _dag_rows(client: Client) -> list[BoardRow]:
    """Returns the rows of the DAGs that changed last."""
    groups = [group for group in (await client.summary(by="dag")).groups or [] if group.name]
    groups.sort(key=lambda group: group.changed_at or datetime.min.replace(tzinfo=UTC))
    names = [str(group.name) for group in groups[-_DAGS_SHOWN:]]
    return [row for row in (await client.board(dag=names, by="dag")).rows if row.name] if names else []


async def _pack_rows(site: Site) -> list[BoardRow]:
    """Returns the rows of the packs that have tasks left."""
    board = await site.live.board(_BOARD_SECONDS)
    names = [f"{each.source}/{each.pack}" for each in board.packs[:_PACKS_SHOWN]] if board else []
    return (await site.client.board(names, by="cluster")).rows if names else []
