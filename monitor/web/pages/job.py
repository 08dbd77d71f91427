"""The page of one job: its problem, its story across attempts and tries, its facts and its samples."""

import asyncio

from aiohttp import web

from monitor.model.control import APPLIES_TO
from monitor.model.errors import NoMatch
from monitor.model.ids import id_parts, is_pack_id
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.model.reruns import ENDED_BADLY
from monitor.model.responses import JobDetails
from monitor.render.charts import use_charts
from monitor.render.job_facts import job_facts, success_exit_code_note
from monitor.render.job_story import job_story
from monitor.rules.advice.pack_waits import WAITING
from monitor.rules.advice.report.sampled_jobs import job_series
from monitor.rules.verdicts.nodes import is_dag_job
from monitor.web.action_command import ACTIONS
from monitor.web.links import url
from monitor.web.site import Site

# The latest tries are told step by step, and the others only named.
_TRIES_SHOWN = 10


def routes(site: Site) -> list[web.RouteDef]:
    return [site.route("/job/{name:[^/]+(?:/[^/]+)?}", job_page)]


async def job_page(site: Site, request: web.Request) -> web.Response:
    name = request.match_info["name"]
    if is_pack_id(name.rpartition("/")[2]):
        raise web.HTTPSeeOther(url("/batch", id=name))
    job = await site.views.answer(("job", name), lambda: site.client.job(name))
    others = [each for each in job.tries[-_TRIES_SHOWN:] if each.job != job.job]
    details = {each.job: each for each in await asyncio.gather(*(_try_details(site, each) for each in others)) if each}
    details[job.job] = job
    tries = [(each, each.policy, job_story(details[each.job]) if each.job in details else []) for each in job.tries]
    return await site.page(
        request,
        "job.html",
        job=job,
        actions=_actions(job),
        cluster=id_parts(job.job)[0],
        is_dag=is_dag_job(job),
        facts=job_facts(job),
        notes=list(filter(None, [job.allocation_note, success_exit_code_note(job)])),
        tries=tries or [(job, None, job_story(job))],
        is_waiting=job.status in WAITING,
        charts=use_charts([job_series(job.job, job, job.samples)]) if job.samples else {},
    )


async def _try_details(site: Site, one: Job) -> JobDetails | None:
    """Returns another try with its events, or None if its id has passed to another job."""
    name = f"{one.source}/{one.job}"
    try:
        found = await site.views.answer(("job", name), lambda: site.client.job(name))
    except NoMatch:
        return None
    return found if found.submission == one.submission else None


def _actions(job: JobDetails) -> list[str]:
    """Returns the actions that can do something to the job as it is now."""
    if job.status in ENDED_BADLY:
        return [] if job.rerun_as else ["rerun"]
    possible = ("remove",) if is_task(job) else ACTIONS
    return [action for action, statuses in APPLIES_TO.items() if action in possible and job.status in statuses]
