"""Gathers from the store and from the scheduler what a decision needs to know of jobs that have gone wrong."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine.control.source_control import SourceControl
from monitor.hosts.host import fetch_login_info
from monitor.model.control import Action, flag_name
from monitor.model.ids import split_id
from monitor.model.pacing import let_other_tasks_run
from monitor.model.packs import is_task
from monitor.model.records import Job, Request
from monitor.model.status import JobStatus
from monitor.rules.advice.factors import changed_figures
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.tracked import TrackedJob
from monitor.rules.packs import reruns as pack_reruns
from monitor.rules.policies.decision import Decision, Setback, Site, decide_all
from monitor.rules.policies.policy import Policy
from monitor.schedulers.actions import ID_REUSED
from monitor.store import called_off, packs, pending_retries, policies, policy_actions
from monitor.store.database import Database
from monitor.store.policies import StoredPolicy
from monitor.store.policy_actions import History

# A few milliseconds' work.
JOBS_AT_ONCE = 200


class Found(NamedTuple):
    """A job's setback, with what the engine must know besides."""

    setback: Setback
    tracked: TrackedJob
    history: History


class Setbacks:
    """Reads the setbacks of one source's jobs, under the config's policies and those that the jobs' submits gave."""

    def __init__(self, db: Database, source: str, configured: Sequence[Policy]) -> None:
        self._db, self._source, self._configured = db, source, configured
        # By its name: the row of each policy that `read` has met.
        self.stored: dict[str, StoredPolicy] = {}

    async def read(self, rows: Collection[int]) -> dict[int, Found]:
        """Returns what the store has on the jobs in these rows. A policy that picked a job's first try picks it too."""
        db, histories = self._db, await policy_actions.histories(self._db, rows)
        jobs = await pending_retries.jobs(db, [*rows, *(each.first_job for each in histories.values())])
        self.stored |= {each.id: each for each in await policies.read(db, [each.name for each in self._configured])}
        of_submits = await self._of_submits(jobs.values())
        selected = [
            (policy, await policies.selected_rows(db, replace(policy.selector, statuses=(), problems=()), jobs))
            for policy in self._configured
        ]
        limits = {
            id: pack_reruns.current_request(pack.request)
            for id in {job.pack for job in jobs.values() if job.pack and job.is_task}
            if (pack := await packs.with_id(db, id))
        }
        latest = set(await policy_actions.latest_rows(db, self._source, {split_id(job.id) for job in jobs.values()}))
        found, stopped = {}, await called_off.reasons(db, rows)
        for count, row in enumerate(jobs.keys() & rows, 1):
            first_job, retries, _, last_request = histories[row]
            matching = [of_submits[first_job]] if first_job in of_submits else []
            matching += [policy for policy, meant in selected if row in meant or first_job in meant]
            setback = Setback(job=to_job(jobs[row]), policies=matching, retries=retries, last_request=last_request)
            setback.task_limits = limits.get(jobs[row].pack or "")
            setback.obstacle = stopped.get(row) if row in latest else ID_REUSED.detail
            found[row] = Found(setback, jobs[row], histories[row])
            if count % JOBS_AT_ONCE == 0:
                await let_other_tasks_run()
        return found

    async def _of_submits(self, jobs: Collection[TrackedJob]) -> dict[int, Policy]:
        ids, by_id = await policies.of_submits(self._db, self._source, jobs), {}
        for each in await policies.read(self._db, set(ids.values())):
            if each.name and each.max_retries:
                self.stored[each.name], by_id[each.id] = each, Policy(name=each.name, max_retries=each.max_retries)
        return {row: by_id[id] for row, id in ids.items() if id in by_id}


async def decide(db: Database, control: SourceControl, setbacks: Sequence[Setback]) -> list[Decision | None]:
    """Returns the decision on each of a source's jobs. It changes nothing, and raises SourceError if it can't tell."""
    site = Site((await fetch_login_info(control.shell)).user, control.source.config.backend.problems)
    decisions = await asyncio.to_thread(decide_all, setbacks, site)
    chosen = [(each, made) for each, made in zip(setbacks, decisions, strict=True) if made and made.action]
    if not (obstacles := await _obstacles(db, control, chosen) if chosen else {}):
        return decisions
    known = [replace(each, obstacle=each.obstacle or obstacles.get(each.job.job)) for each in setbacks]
    return await asyncio.to_thread(decide_all, known, site)


async def _obstacles(
    db: Database, control: SourceControl, chosen: Sequence[tuple[Setback, Decision]]
) -> Mapping[str, str]:
    """Returns, by id, why some of the jobs that a policy would retry must be left alone."""
    jobs = [each.job for each, _ in chosen]
    ids = await policies.awaited_ids(db, control.source.name)
    tasks = await policies.awaited_tasks(db, [split_id(job.job) for job in jobs if is_task(job)])
    found = {}
    for setback, decision in chosen:
        job, parts = setback.job, split_id(setback.job.job)
        if job.job in ids or str(parts[0]) in ids or parts in tasks:
            found[job.job] = "other jobs depend on it"
        elif lack := _lacking(control, job, decision.request):
            found[job.job] = lack
    asked = [job for job in jobs if job.job not in found and not is_task(job)]
    return {**found, **(await control.controller.retry_obstacles(asked) if asked else {})}


def _lacking(control: SourceControl, job: Job, request: Request) -> str | None:
    """Says what the scheduler lacks to retry a job with this request, if anything."""
    controller, scheduler = control.controller, control.source.config.scheduler
    if job.status is JobStatus.HELD:
        command, fields = "release", controller.action_fields if Action.RELEASE in controller.actions else None
    else:
        command, fields = "rerun", controller.pack_fields() if is_task(job) else controller.rerun_fields
    if fields is None:
        return f"{scheduler} has no `{command}`"
    lacking = [name for name in changed_figures(request) if name not in fields]
    return f"on {scheduler}, `{command}` has no {flag_name(lacking[0])}" if lacking else None
