"""Plans and makes the submit that runs one group of ordinary jobs again."""

import secrets
import time
from collections.abc import Sequence
from shlex import quote
from typing import Self

from monitor.engine.control import submit_once
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_context import make_context
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.model.control import FullDescription, JobDescription, SubmitContext
from monitor.model.ids import ClusterId
from monitor.model.reruns import NewTry, Origin, RerunGroup, RerunNote, RerunPlan
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitIntent


class GroupRerun:
    """One submit of new tries that has been planned, and has changed nothing yet."""

    def __init__(self, control: SourceControl, group: RerunGroup, context: SubmitContext, plan: RerunPlan) -> None:
        self._control, self._group, self._context, self._plan = control, group, context, plan
        self._began_at = time.time()
        self.jobs = [each.job for each in group.jobs]

    @classmethod
    async def plan(cls, control: SourceControl, group: RerunGroup) -> Self:
        """Has the back end plan the submit. Raises UsageError or SourceError."""
        context = await new_context(control, group.workdir)
        return cls(control, group, context, await control.controller.plan_rerun(group, context))

    async def submit(self, outcomes: SubmitOutcomes, policy: str | None) -> tuple[Sequence[ClusterId], str]:
        """Submits the new tries and links them to the old. Returns their clusters and any warnings."""
        control, context, plan = self._control, self._context, self._plan
        intent = SubmitIntent(
            source=control.source.name,
            context=context,
            command=plan.command,
            began_at=self._began_at,
            request=JobDescription(sample_seconds=self._group.jobs[0].sample_seconds),
            files=[f"{context.folder}/{name}" for name in plan.files],
            rerun=self._note(policy),
        )
        marking = f"mkdir -p {quote(context.folder)} && ln -sT prepared {quote(_witness(context))}"
        await control.shell.run(marking, doing="mkdir")
        async with outcomes.lock(context.key):
            record, warnings = await outcomes.submit(control, intent, plan)
        return record.clusters, warnings

    def _note(self, policy: str | None) -> RerunNote:
        origins: dict[str, tuple[int, Origin]] = {}
        tries = []
        for old, new_id in zip(self._group.jobs, self._plan.new_ids, strict=True):
            job, origin = old.job, old.origin
            place = origins.setdefault(origin.context.key, (len(origins), origin))[0] if origin else None
            command = () if old.values else tuple(job.command or ())
            tries.append(NewTry(job.job, job.submission, new_id, old.request, place, old.row, old.values, command))
        return RerunNote(policy=policy, origins=[origin for _, origin in origins.values()], tries=tries)


async def new_context(control: SourceControl, workdir: str) -> SubmitContext:
    """Returns the context for a submit from this folder, with a new key."""
    description = FullDescription(workdir=workdir, given=JobDescription(), defaults=JobDescription())
    # A job that is not ours can have been submitted from anywhere.
    context, _ = await make_context(control, description, None, secrets.token_hex(8), may_use_home=True)
    return context


async def find_out(db: Database, control: SourceControl, outcomes: SubmitOutcomes, intent: SubmitIntent) -> None:
    """Finds out what came of a rerun that got no clear answer. Raises SourceError if that is still not known."""
    context = intent.context
    async with outcomes.lock(context.key):
        # This spares the long wait for jobs that a scheduler may take late.
        script = submit_once.was_never_started(context, _witness(context))
        if not (await control.shell.run(script, doing="the search for the submission")).code:
            await submit_records.delete_intent(db, context.key)
        await outcomes.of_key(context.key)


def _witness(context: SubmitContext) -> str:
    """Returns the path of a link beside the claim, which shows that nobody has deleted the folder since."""
    return f"{context.folder}/.prepared"
