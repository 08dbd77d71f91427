"""Makes the HTML reports that sinks attach to their messages."""

import asyncio
from collections.abc import Mapping

from msgspec import json

from monitor.engine.ingest.source import Source
from monitor.engine.views.report import make_report
from monitor.engine.views.scope import Scope
from monitor.model.privacy import json_without_private
from monitor.model.report import Report
from monitor.model.selector import Selector
from monitor.store.database import Database


class AttachedReports:
    """Makes one report at a time, which bounds their memory when many people's batches end together."""

    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db, self._sources = db, sources
        self._making = asyncio.Lock()

    async def page(self, title: str, selector: Selector) -> str:
        """Returns the page of a report as a user other than the daemon's own would get it from the socket."""
        async with self._making:
            report = await make_report(Scope(self._db, self._sources, selector), with_plots=True)
            return await asyncio.to_thread(_render, title, report)


def _render(title: str, report: Report) -> str:
    # Most daemons attach no report, and so need not load what draws one.
    from monitor.render.report_page import page

    return page(title, json.decode(json_without_private(json.encode(report)), type=Report))
