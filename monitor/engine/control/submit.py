"""Checks a request to submit, submits it once for each key, and stores its jobs without a poll."""

import asyncio
import re
import secrets
import time
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.engine.control import after_ok, table_checks
from monitor.engine.control.family_control import choose_submit_source
from monitor.engine.control.packs.submit import PackSubmitter, PlannedPack
from monitor.engine.control.packs.supervisor import PackSupervisor
from monitor.engine.control.policies.supervisor import PolicySupervisor
from monitor.engine.control.reruns.rerunner import Rerunner
from monitor.engine.control.source_control import SourceControl
from monitor.engine.control.submit_context import make_context
from monitor.engine.control.submit_outcomes import SubmitOutcomes, as_stored
from monitor.engine.ingest.source import Source
from monitor.model.control import (
    FullDescription,
    check_values,
    with_defaults,
)
from monitor.model.control_messages import SubmitRequest, Submitted
from monitor.model.errors import UsageError
from monitor.model.ids import ClusterId
from monitor.rules.packs.flags import applicable_defaults, check_pack_flags
from monitor.store import param_tables
from monitor.store.database import Database
from monitor.store.submit_records import SubmitIntent


class Submitter:
    """Submits the daemon's requests. Requests with the same key wait for each other, and only the first submits."""

    def __init__(
        self, db: Database, sources: Mapping[str, Source], policies: PolicySupervisor, tasks: asyncio.TaskGroup
    ) -> None:
        self._db, self._sources, self.outcomes = db, sources, SubmitOutcomes(db, sources, tasks)
        self.supervisor = PackSupervisor(db, sources, self.outcomes, tasks)
        self._packs = PackSubmitter(db, self.supervisor)
        self.reruns = Rerunner(db, sources, self.outcomes, self._packs)
        self._policies = policies
        tasks.create_task(policies.run(self.reruns))

    async def submit(self, request: SubmitRequest) -> Submitted:
        """Submits the request and returns its ids. If its key has been used, returns the ids that it got then."""
        key = request.key or secrets.token_hex(8)
        check_key(key)
        async with self.outcomes.lock(key):
            if not request.dry_run and (earlier := await self.outcomes.of_key(key)):
                return self._answer(earlier.source, earlier.clusters)
            if not request.dry_run and (pack := await self._packs.earlier(key, self._sources)):
                return self._answer(pack.source, [pack.id])
            source = await choose_submit_source(self._sources, request.source)
            control = SourceControl(source, source.host.for_control)
            description, doubts = await prepared_description(self._db, control, request)
            began_at = time.time()
            context, description = await make_context(control, description, request.cwd, key)
            if not request.dry_run:
                await self._policies.expect_submit(source.name, key, description.max_retries)
            if description.is_pack:
                planned = await self._packs.plan(control, description, context)
                # A large table need not stay in memory while the pack is submitted.
                del description
                return await self._submit_pack(control, planned, doubts, request.dry_run)
            plan = await control.controller.plan_submit(description, context)
            if request.dry_run:
                return Submitted(source=source.name, ids=[], description=plan.description, warnings=doubts)
            intent = SubmitIntent(
                source=source.name,
                context=context,
                command=plan.command,
                began_at=began_at,
                request=as_stored(description),
                files=[f"{context.folder}/{name}" for name in plan.files],
            )
            record, warnings = await self.outcomes.submit(control, intent, plan)
            return self._answer(record.source, record.clusters, plan.description, doubts, warnings)

    async def _submit_pack(self, control: SourceControl, planned: PlannedPack, doubts: str, dry_run: bool) -> Submitted:
        pack, warnings = (None, "") if dry_run else await self._packs.submit(control, planned)
        ids = [pack.id] if pack else []
        return self._answer(control.source.name, ids, planned.description, doubts, planned.plan.warnings, warnings)

    def _answer(self, source: str, clusters: Sequence[ClusterId], description: str = "", *warnings: str) -> Submitted:
        prefix = f"{source}/" if len(self._sources) > 1 else ""
        ids = [f"{prefix}{cluster}" for cluster in clusters]
        return Submitted(source=source, ids=ids, description=description, warnings=" ".join(filter(None, warnings)))


def check_key(key: str) -> None:
    """Raises UsageError unless the text can be a submit's key, which also names a folder."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", key):
        raise UsageError(f'A key is up to 64 letters, digits and hyphens, not "{key[:80]}".')


async def prepared_description(
    db: Database, control: SourceControl, request: SubmitRequest
) -> tuple[FullDescription, str]:
    """Returns the `checked_description` with its table and with the jobs that it still waits for, and any warning."""
    description = checked_description(control, request)
    if description.table_id:
        description.table = await param_tables.load(db, description.table_id)
    warning = await asyncio.to_thread(table_checks.check_jobs, description)
    if description.after_ok:
        waited_for = await after_ok.unfinished_ids(db, control.source, description.after_ok)
        description.after_ok = description.given.after_ok = waited_for
    return description, warning


def checked_description(control: SourceControl, request: SubmitRequest) -> FullDescription:
    """Returns the request's job description, with defaults. Raises UsageError for what the source can't take."""
    fields = control.controller.submit_fields
    control.require_command("submit", fields is not None)
    table_checks.check_flags(request)
    works = request.file, request.command and request.command[0], request.commands
    if sum(map(bool, works)) != 1 or (request.arguments and not request.file):
        raise UsageError("Give either a file to submit, or a command to run.")
    defaults = control.source.config.submit_defaults.flags
    if request.table_id:
        defaults = replace(defaults, count=None)
    if request.sample_seconds == 0:
        request, defaults = replace(request, sample_seconds=None), replace(defaults, sample_seconds=None)
    if request.max_retries == 0:
        request, defaults = replace(request, max_retries=None), replace(defaults, max_retries=None)
    check_values(request)
    given, declared = request.description(), control.source.scheduler.backend.submit_options
    given.options |= {
        each.name: each.typed(given.options[each.name]) for each in declared if each.name in given.options
    }
    check_values(given)
    description = with_defaults(given, applicable_defaults(given, defaults))
    check_pack_flags(description)
    if description.max_retries and control.controller.rerun_fields is None:
        control.require_flags("submit", ["max_retries"], ())
    if description.is_pack:
        fields = control.controller.pack_fields()
    names = {option.name for option in declared}
    _check_node_count(control, description)
    control.require_flags("submit", description.given_flags(), {*(fields or ()), *names})
    if misplaced := sorted(description.options.keys() - names):
        raise UsageError(f'"{misplaced[0]}" is a key of the request itself, and not one of its `options`.')
    return description


def _check_node_count(control: SourceControl, description: FullDescription) -> None:
    is_counted = isinstance(description.nodes, str)
    if "min_nodes" not in (control.controller.submit_fields or ()):
        if is_counted:
            raise UsageError(
                f"{control.source.name} runs {control.source.config.scheduler}, which can't size a job to its free "
                f"nodes, so `submit` has no --nodes {description.nodes}. `jobtrail nodes` lists them."
            )
    elif description.given.min_nodes and not is_counted:
        raise UsageError("--min-nodes needs --nodes idle or --nodes all.")
