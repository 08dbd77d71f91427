"""Plans a new pack, stores it, and submits its allocations. A pack that the scheduler refuses leaves nothing behind."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from shlex import quote
from typing import NamedTuple

from msgspec.structs import replace

from monitor.engine.control import submit_once
from monitor.engine.control.packs.allocation_submits import plan_allocations, submit_context
from monitor.engine.control.packs.decisions import next_submit, waited_ranges
from monitor.engine.control.packs.supervisor import PackSupervisor
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_errors import UnclearSubmit, UnusableWorkdir
from monitor.engine.control.submit_outcomes import as_stored
from monitor.engine.ingest.source import Source
from monitor.hosts.programs import first_line
from monitor.model.allocations import NewAllocations
from monitor.model.control import FullDescription, SubmitContext
from monitor.model.errors import SourceError, UsageError
from monitor.model.pack_plan import PackPlan, PackTasks
from monitor.model.reruns import PackRerunNote
from monitor.rules.packs.plan import plan_pack
from monitor.rules.packs.plan_text import plan_text
from monitor.schedulers.pack_files import REMOVALS_NAME
from monitor.schedulers.runner_file import RUNNER_NAME, runner_file
from monitor.store import open_packs, packs
from monitor.store.database import Database
from monitor.store.packs import Allocation, Pack


class PlannedPack(NamedTuple):
    """A pack that could be submitted. It has no id yet, and no longer holds its table."""

    plan: PackPlan
    context: SubmitContext
    # What a dry run shows.
    description: str


class PackSubmitter:
    """Submits packs. Its caller holds the lock of the pack's key."""

    def __init__(self, db: Database, supervisor: PackSupervisor) -> None:
        self._db, self._supervisor = db, supervisor

    async def earlier(self, key: str, sources: Mapping[str, Source]) -> Pack | None:
        """Returns the pack that an earlier request with this key made. Raises SourceError if that is not known."""
        pack = await packs.with_key(self._db, key)
        if not pack or pack.is_accepted:
            return pack
        if not (source := sources.get(pack.source)) or source.config.read_only:
            raise SourceError(
                f"Whether any job was submitted with the key {key} is not known: "
                f"it went to the source {pack.source}, which takes no submits now."
            )
        with _naming_key(key):
            await self._supervisor.open(SourceControl(source, source.host.for_control), pack).submits.find_out()
        return pack if pack.is_accepted else None

    async def plan(
        self,
        control: SourceControl,
        description: FullDescription,
        context: SubmitContext,
        tasks: PackTasks | None = None,
    ) -> PlannedPack:
        """Divides the tasks among allocations, and has the scheduler's back end check the first submit.

        Without `tasks`, their estimates and blockers are read from the table.
        """
        plan = await asyncio.to_thread(plan_pack, description, tasks=tasks)
        support = control.controller.pack_support(plan.description)
        first = next_submit(_allocations("", plan), description.max_running, support)
        assert first
        new = NewAllocations(context.folder, [each.number for each in first.allocations])
        submit = await plan_allocations(control, plan.description, submit_context(context, context.time), new)
        text = f"{await asyncio.to_thread(plan_text, plan)}\n{submit.description}"
        return PlannedPack(replace(plan, description=replace(plan.description, table=None)), context, text)

    async def submit(
        self, control: SourceControl, planned: PlannedPack, rerun: PackRerunNote | None = None
    ) -> tuple[Pack, str]:
        """Returns the new pack and any warnings, once the scheduler has taken its first submit."""
        db, (plan, context, _) = self._db, planned
        await self._claim_folder(control, context)
        pack = Pack(
            id=await packs.new_id(db, context.key),
            source=control.source.name,
            context=context,
            request=as_stored(plan.description),
            given=plan.description.given,
            defaults=plan.description.defaults,
            task_count=plan.tasks.count,
            concurrency=plan.concurrency,
            rerun=rerun,
        )
        await db.commit(
            packs.pack_writes(pack, plan.tasks) + packs.allocation_writes(pack.source, _allocations(pack.id, plan))
        )
        self._supervisor.see_to(pack)
        submits = self._supervisor.open(control, pack).submits
        try:
            with _naming_key(context.key):
                await submits.lists.send({RUNNER_NAME: runner_file(), REMOVALS_NAME: b""})
                await submits.submit_due()
        except (SourceError, UsageError) as error:
            if not pack.is_accepted:
                if not await open_packs.submit_keys(db, pack.id):
                    await submits.give_up()
                raise
            submits.warnings[f"Some allocations were not submitted, and the daemon goes on trying. {error}"] = None
        return pack, " ".join(filter(None, submits.warnings))

    async def _claim_folder(self, control: SourceControl, context: SubmitContext) -> None:
        """Makes the pack's folder. One that another pack has used would have journals that pass for this one's."""
        folder, claim = quote(context.folder), quote(submit_once.claim_path(context.folder))
        script = f"""mkdir -p {folder} || exit
            ln -sT {self._db.store_id} {claim}
            [ -h {claim} ] || exit
            [ "$(readlink {claim})" = {self._db.store_id} ] || exit {submit_once.KEY_TAKEN}
            for file in {folder}/*.journal; do [ ! -e "$file" ] || exit {submit_once.KEY_TAKEN}; done"""
        result = await control.shell.run(script, doing="mkdir")
        if result.code == submit_once.KEY_TAKEN:
            raise UsageError(
                f"The key {context.key} has been used in {context.workdir} before, by a submit that the daemon has no "
                "record of. Nothing was submitted. Give another key."
            )
        if result.code:
            problem = first_line(result.errors)
            raise UnusableWorkdir(f"Can't make a folder for its files in {context.workdir}. {problem}.")


def _allocations(id: str, plan: PackPlan) -> list[Allocation]:
    return [
        Allocation(pack=id, number=each.number, rows=each.rows, after=after)
        for group in plan.groups
        for after in [waited_ranges(group.after)]
        for each in group.allocations
    ]


@contextlib.contextmanager
def _naming_key(key: str) -> Iterator[None]:
    """Has an error that advises a retry give the pack's key, in place of that of one of its submits."""
    try:
        yield
    except UnclearSubmit as error:
        error.key = key
        raise
