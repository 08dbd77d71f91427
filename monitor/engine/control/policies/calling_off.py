"""Keeps the policies from undoing a person's `remove` or `hold`."""

import asyncio
import contextlib

from monitor.engine.control.select_jobs import SelectedJobs
from monitor.model.control import Action
from monitor.model.control_messages import ActionReport
from monitor.model.ids import is_pack_id, split_id
from monitor.model.status import JobStatus
from monitor.store import called_off
from monitor.store.database import Database

# How long an action waits for the retries that are under way, so that it can reach what they make.
_PLAN_SECONDS = 30


class CallOff:
    """Calls off the retries of the jobs of one action."""

    def __init__(self, db: Database, action: Action, dry_run: bool) -> None:
        self._db, self._is_hold, self._dry_run = db, action is Action.HOLD, dry_run
        # The source and id of each job that was about to be retried, and how many retries went ahead all the same.
        self._stopped: set[tuple[str, str]] = set()
        self._under_way = 0

    async def run(self, selected: SelectedJobs, *, waits: bool) -> None:
        """Calls off the retries of these jobs. If it `waits`, it gives those that are under way some time to end."""
        db, jobs = self._db, self._jobs(selected)
        self._stopped |= await called_off.awaiting(db, jobs)
        if self._dry_run:
            return
        await called_off.add(db, jobs, only_this_hold=self._is_hold)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PLAN_SECONDS):
                while True:
                    changed = db.policy_news.changed
                    self._under_way = await called_off.count_planned(db, jobs)
                    if not (self._under_way and waits):
                        return
                    await changed.wait()

    def add_to(self, report: ActionReport) -> None:
        """Says in the action's report what was called off, and what could not be."""
        # A pack has one entry for all its tasks.
        packs = {(source, pack) for source, id in self._stopped if is_pack_id(pack := split_id(id)[0])}
        names = self._stopped | packs
        for entry in report.jobs:
            if entry.result == "skipped" and (entry.source, entry.job) in names:
                entry.result, entry.detail = "planned" if self._dry_run else "done", "no policy will retry it"
        if self._under_way:
            report.warnings.append(
                f"A policy is in the middle of retrying {self._under_way:,} of these jobs. Give this command again."
            )

    def _jobs(self, selected: SelectedJobs) -> called_off.Jobs:
        if self._is_hold:
            return called_off.Jobs([row for row, job in selected.jobs.items() if job.status is JobStatus.HELD], {})
        return called_off.Jobs(selected.jobs, {each.pack.id: each.rows for each in selected.packs})
