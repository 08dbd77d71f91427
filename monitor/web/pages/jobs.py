"""The page that searches, filters and sorts jobs, and acts on those that the user selects."""

import asyncio
import time
from collections import Counter
from functools import partial
from typing import NamedTuple

from aiohttp import web

from monitor.client import Client
from monitor.model import run_times
from monitor.model.errors import UsageError
from monitor.model.packs import is_allocation
from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.render.formatting import format_command, problem_and_detail
from monitor.render.params import brief_params
from monitor.web.action_command import ACTIONS
from monitor.web.job_filters import JobFilters
from monitor.web.links import url
from monitor.web.site import Site

_PAGE_SIZE = 50
_PERIODS = {"15m": "Last 15 minutes", "1h": "Last hour", "1d": "Last day", "7d": "Last week"}
# The form has a field for one value of each of these. Any other value is shown beside it.
_FIELDS = ("search", "status", "problem", "source", "since", "batch", "host", "owner", "sort")
_LONGEST_TEXT = 300


class _Row(NamedTuple):
    job: Job
    # Whether its id now means a later job, so that it can't be linked to or acted on.
    is_superseded: bool
    is_allocation: bool
    host: str | None
    seconds: float | None
    # What is wrong with it, and what tells it from its neighbours.
    trouble: str
    label: str


class _Page(NamedTuple):
    rows: list[_Row]
    next: str | None
    previous: str | None


def routes(site: Site) -> list[web.RouteDef]:
    return [site.route("/jobs", jobs_page)]


async def jobs_page(site: Site, request: web.Request) -> web.Response:
    filters = JobFilters.of(request.query.items())
    if len(filters.pairs) < len(request.query):
        # A form sends its empty fields too.
        raise web.HTTPSeeOther(filters.address(cursor=filters.first("cursor")))
    page, counts, mistake = None, None, None
    try:
        page, counts = await _page_and_counts(site, filters)
    except UsageError as error:
        mistake = str(error)
    in_form = [(key, filters.first(key)) for key in _FIELDS]
    response = await site.page(
        request,
        "jobs.html",
        filters=filters,
        other_filters=[pair for pair in filters.pairs if pair not in in_form and pair[0] != "cursor"],
        page=page,
        counts=counts,
        mistake=mistake,
        actions=ACTIONS,
        statuses=[each for each in JobStatus if each is not JobStatus.UNMATERIALIZED],
        problems=ProblemKind,
        periods=_PERIODS,
        no_filters=url("/jobs", sort=filters.first("sort")),
    )
    response.set_status(400 if mistake else 200)
    return response


async def _page_and_counts(site: Site, filters: JobFilters) -> tuple[_Page | None, dict[str, int] | None]:
    """Returns the latest of each, or None for one that has yet to come."""
    read = partial(site.views.latest, ("jobs", filters), lambda: _read_page(site.client, filters))
    count = partial(site.views.latest, ("counts", filters.address(sort=None)), lambda: _count(site.client, filters))
    if not filters.first("search"):
        return await asyncio.gather(read(), count())
    # A search that finds little has gone through all the jobs, and a count would do that again.
    if (page := await read()) and (page.next or filters.first("cursor")):
        return page, await count()
    return page, dict(Counter(str(row.job.status) for row in page.rows)) if page else None


async def _read_page(client: Client, filters: JobFilters) -> _Page:
    options = {"sort": filters.sort, "tries": filters.tries, "cursor": filters.first("cursor"), "limit": _PAGE_SIZE}
    jobs, next, previous = await client._sorted_page(filters.selector | options)
    names = [f"{job.source}/{job.job}" for job in jobs]
    latest = {(job.source, job.job, job.submission) async for job in client.jobs(names)} if names else set()
    rows = [
        _Row(
            job,
            is_superseded=(job.source, job.job, job.submission) not in latest,
            is_allocation=is_allocation(job),
            host=run_times.last_host(job),
            seconds=_seconds(job),
            trouble="" if job.status is JobStatus.COMPLETED and not job.problem else _cut(problem_and_detail(job)),
            label=_cut(job.node or params or format_command(job.command) or ""),
        )
        for job, params in zip(jobs, brief_params(jobs), strict=True)
    ]
    return _Page(rows, next, previous)


def _seconds(job: Job) -> float | None:
    """Returns the figure that `sort=time` goes by."""
    return max(0, time.time() - job.since.timestamp()) if job.status is JobStatus.RUNNING else job.usage.wall_seconds


def _cut(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


async def _count(client: Client, filters: JobFilters) -> dict[str, int]:
    """Returns how many jobs the pages have in each status, and how many a factory has yet to make."""
    selector = filters.selector
    summary = await client.summary(tries=filters.tries, **selector)
    # A summary counts allocations apart, unless it is by id or by log. A pack's id does not list them.
    allocations = {} if "id" in selector or "log" in selector else summary.allocations or {}
    return dict(Counter(summary.counts) + Counter(allocations))
