"""The page of one batch, cluster, pack or DAG: its progress and problems, and the figures of its report."""

from collections import Counter
from typing import Any

from aiohttp import web

from monitor.model.board import Board
from monitor.model.control import APPLIES_TO
from monitor.model.errors import UsageError
from monitor.model.ids import is_pack_id
from monitor.model.report import Report
from monitor.model.reruns import ENDED_BADLY
from monitor.model.text import check_choice
from monitor.render import charts
from monitor.render.report_sections import headline_figures, sections, suggested_flags
from monitor.web.action_command import ACTIONS
from monitor.web.site import Site, zone_of

_KEYS = ("batch", "id", "dag", "source", "owner")


def routes(site: Site) -> list[web.RouteDef]:
    return [site.route("/batch", batch_page)]


async def batch_page(site: Site, request: web.Request) -> web.Response:
    selector = {check_choice("A filter", key, _KEYS): request.query.getall(key) for key in request.query}
    if not selector.keys() & _KEYS[:3]:
        raise UsageError("This page is of one batch, cluster, pack or DAG. Choose one in the Overview.")
    batch = await site.batches.look(selector)
    board, report = batch.board, batch.report
    if board and board.by == "dag" and "dag" not in selector:
        # To a list of jobs and to an action, a DAG's id does not mean its nodes.
        selector = {"dag" if key == "id" else key: values for key, values in selector.items()}
    kind, name = _title(selector, board)
    return await site.page(
        request,
        "batch.html",
        kind=kind,
        name=name,
        selector=selector,
        batch=batch,
        board=board,
        report=report,
        actions=_actions(board) if board else [],
        **({"warnings": board.warnings} if board else {}),
        **(_figures(report, request) if report else {}),
    )


def _title(selector: dict[str, list[str]], board: Board | None) -> tuple[str, str]:
    """Returns what kind of group this is, and its name."""
    if ids := selector.get("dag"):
        return "DAG", ", ".join(ids)
    if ids := selector.get("id"):
        return "Pack" if is_pack_id(ids[0].rpartition("/")[2]) else "Cluster", ", ".join(ids)
    # The selector has a glob, in which a name's brackets and stars are escaped.
    return "Batch", str(board.rows[0].name) if board and len(board.rows) == 1 else ", ".join(selector["batch"])


def _actions(board: Board) -> list[str]:
    """Returns the actions that can do something to some of the jobs."""
    statuses = sum((Counter(pack.allocations) for pack in board.packs), Counter(board.counts)).keys()
    actions = [str(action) for action, some in APPLIES_TO.items() if action in ACTIONS and some & statuses]
    # A DAG is rerun by its own job and not by its nodes, so its button is beside its rescue file.
    return [*actions, "rerun"] if board.by != "dag" and board.counts.keys() & ENDED_BADLY else actions


def _figures(report: Report, request: web.Request) -> dict[str, Any]:
    assert report.plots
    return {
        "figures": headline_figures(report),
        "sections": {section.title: section for section in sections(report)},
        "requests": [(each, flags) for each in report.batches if (flags := suggested_flags(each))],
        "statuses_chart": charts.statuses_chart(report.timeline, zone_of(request)),
        "run_times_chart": charts.run_times_chart(report.plots.run_seconds),
        "memory_chart": charts.memory_chart(report.plots.memory),
        "use_charts": charts.use_charts(report.plots.series),
    }
