"""Plans and submits the new pack that runs some of a pack's tasks again."""

from collections.abc import Collection, Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from monitor.engine.control.packs.allocation_submits import full_description
from monitor.engine.control.packs.submit import PackSubmitter, PlannedPack
from monitor.engine.control.reruns.awaited import unsuccessful_tries
from monitor.engine.control.reruns.job_groups import new_context
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_outcomes import SubmitOutcomes
from monitor.model.ids import ClusterId, split_id
from monitor.model.records import Job, Request
from monitor.model.reruns import PackRerunNote
from monitor.model.tables import Table
from monitor.rules.jobs.tasks import task_id
from monitor.rules.packs import reruns
from monitor.rules.packs.flags import check_pack_flags
from monitor.schedulers.allocation_jobs import changed
from monitor.store import packs, param_tables
from monitor.store.database import Database
from monitor.store.packs import Pack


class PackRerun:
    """A new pack that has been planned, and has changed nothing yet."""

    def __init__(self, control: SourceControl, old: Pack, tasks: Sequence[Job], planned: PlannedPack) -> None:
        self._control, self._old, self._planned = control, old, planned
        # In the order of their rows.
        self.jobs = tasks

    @classmethod
    async def plan(
        cls,
        db: Database,
        submitter: PackSubmitter,
        control: SourceControl,
        old: Pack,
        wanted: Sequence[tuple[Job, Request]],
    ) -> Self:
        """Plans a pack of these tasks, in which each gets the largest of their requests. Raises UsageError."""
        tasks = sorted((task for task, _ in wanted), key=_row)
        rows = list(map(_row, tasks))
        changes = reruns.changes_for(old.request, old.concurrency, {request for _, request in wanted})
        description = changed(full_description(old), after_ok=[], **changes)
        if table_id := old.request.table_id:
            columns, values = await param_tables.rows_at(db, table_id, set(rows))
            table = Table.of(columns, (values[row] for row in rows))
            field = "each" if old.request.each else "commands"
            description = replace(changed(description, **{field: await param_tables.save(db, table)}), table=table)
        else:
            description = changed(description, count=len(rows))
        check_pack_flags(description)
        context = await new_context(control, old.context.workdir)
        some = reruns.some_tasks(await packs.load_tasks(db, old), rows)
        return cls(control, old, tasks, await submitter.plan(control, description, context, some))

    async def submit(
        self, submitter: PackSubmitter, outcomes: SubmitOutcomes, policy: str | None
    ) -> tuple[Sequence[ClusterId], str]:
        """Submits the pack, whose tasks are linked to the old ones once it is accepted. Returns its id and warnings."""
        old, rows = self._old, list(map(_row, self.jobs))
        indexes = [old.rerun.indexes[row] for row in rows] if old.rerun else rows
        note = PackRerunNote(policy=policy, pack=old.id, submission=self.jobs[0].submission, rows=rows, indexes=indexes)
        async with outcomes.lock(self._planned.context.key):
            pack, warnings = await submitter.submit(self._control, self._planned, note)
        return [pack.id], f"{self._planned.plan.warnings} {warnings}".strip()


async def unmet_blockers(db: Database, pack: Pack, tasks: Collection[Job]) -> Mapping[str, str]:
    """Says, by its id, why a task can't run yet: it waits for one that has not succeeded, and is not among these."""
    if not pack.request.depends_column:
        return {}
    planned, rows = await packs.load_tasks(db, pack), set(map(_row, tasks))
    others = {task_id(pack.id, blocker) for row in rows for blocker in planned.blockers(row) if blocker not in rows}
    unmet = await unsuccessful_tries(db, pack.source, others)
    missing = {}
    for row in sorted(rows):
        if latest := next(filter(None, (unmet.get(task_id(pack.id, each)) for each in planned.blockers(row))), None):
            missing[task_id(pack.id, row)] = f"it waits for {latest.job}, which has not succeeded"
    return missing


def _row(task: Job) -> int:
    return split_id(task.job)[1]
