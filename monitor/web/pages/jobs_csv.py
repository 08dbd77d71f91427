"""Sends the jobs of the Jobs page as CSV, while they are being read."""

import contextlib
import csv
import io
import time
from collections.abc import AsyncIterator, Iterable

from aiohttp import web

from monitor.model.job_columns import COLUMN_NAMES, PARAM_PREFIX, job_row
from monitor.model.pacing import let_other_tasks_run
from monitor.model.records import Job
from monitor.render.csv_cells import CsvDialect, csv_cell, param_cell
from monitor.render.params import format_params
from monitor.web.job_filters import JobFilters
from monitor.web.site import Site

# The parameters of the first so many jobs get a column each. In a longer file, any others share a last column.
_JOBS_BEFORE_HEADINGS = 1000
_OTHER_PARAMS = "other_params"
# A few milliseconds' work.
_JOBS_AT_ONCE = 50
_HEADERS = {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": 'attachment; filename="jobs.csv"'}


def routes(site: Site) -> list[web.RouteDef]:
    return [site.route("/jobs.csv", download)]


async def download(site: Site, request: web.Request) -> web.StreamResponse:
    filters, response, now = JobFilters.of(request.query.items()), web.StreamResponse(headers=_HEADERS), time.time()
    async with contextlib.aclosing(
        site.client.jobs(sort=filters.sort, tries=filters.tries, **filters.selector)
    ) as jobs:
        some = await _take(jobs, _JOBS_BEFORE_HEADINGS + 1)
        params = dict.fromkeys(name for job in some for name in job.params or ())
        is_long = len(some) > _JOBS_BEFORE_HEADINGS

        def cells(job: Job) -> list[object]:
            own = job.params or {}
            row = [*map(csv_cell, job_row(job, now).values()), *(param_cell(own.get(name)) for name in params)]
            others = format_params({name: value for name, value in own.items() if name not in params})
            return [*row, csv_cell(others)] if is_long else row

        headings = [*COLUMN_NAMES, *(PARAM_PREFIX + name for name in params), *([_OTHER_PARAMS] if is_long else [])]
        await response.prepare(request)
        await response.write(_lines([map(csv_cell, headings)]))
        while some:
            await response.write(_lines(map(cells, some)))
            await let_other_tasks_run()
            some = await _take(jobs, _JOBS_AT_ONCE)
    return response


async def _take(jobs: AsyncIterator[Job], count: int) -> list[Job]:
    taken: list[Job] = []
    while len(taken) < count and (job := await anext(jobs, None)):
        taken.append(job)
    return taken


def _lines(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, CsvDialect).writerows(rows)
    return text.getvalue().encode()
