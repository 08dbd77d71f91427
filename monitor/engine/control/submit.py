"""Submits a request once, finds out what came of it even if the reply is lost, and stores its jobs without a poll."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from weakref import WeakValueDictionary

import structlog
from msgspec import ValidationError, convert

from monitor.engine.control import submit_once
from monitor.engine.control.source_control import SourceControl, choose_source, refresh
from monitor.engine.control.submit_context import make_context
from monitor.engine.ingest.source import Source
from monitor.hosts.shell import ScriptResult
from monitor.model.backoff import Backoff
from monitor.model.control import (
    JobDescription,
    OptionValue,
    SubmitContext,
    SubmitOption,
    SubmitResult,
    check_values,
    flag_name,
)
from monitor.model.control_messages import SubmitRequest, Submitted
from monitor.model.errors import SourceError, UsageError
from monitor.store import submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitRecord

# How long to search for the jobs: after no reply, and after the scheduler's own word that it failed.
_LOST_SECONDS = 120
_REFUSED_SECONDS = 5
_POLL_SECONDS = 30
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


class Submitter:
    """Submits the daemon's requests. Requests with the same key wait for each other, and only the first submits."""

    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db, self._sources = db, sources
        self._key_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, request: SubmitRequest) -> Submitted:
        """Submits the request and returns its ids. If its key has been used, returns the ids that it got then."""
        source = choose_source(self._sources, request.source, "to submit to, with --source")
        control, key = SourceControl(source, source.host.for_control), request.key or secrets.token_hex(8)
        description = _checked_description(control, request, key)
        async with self._key_locks.setdefault(key, asyncio.Lock()):
            if not request.dry_run and (record := await submit_records.with_key(self._db, key)):
                return self._answer(record, "", "")
            began = time.monotonic()
            context, description = await make_context(control, description, request.cwd, key)
            plan = await control.controller.plan_submit(description, context)
            if request.dry_run:
                return Submitted(source=source.name, ids=[], description=plan.description)
            result, warnings = await _run_once(control, context, plan.script)
            structlog.get_logger().info("submitted", source=source.name, clusters=result.clusters[:10], key=key)
            record = SubmitRecord(
                source=source.name,
                context=context,
                clusters=result.clusters,
                files=result.files,
                done_by=context.time + time.monotonic() - began + 1,
            )
            # The jobs exist, so nothing that goes wrong from here on may pass for a failure to submit.
            with contextlib.suppress(SourceError):
                await source.adopt(result.ads, result.factories, result.logs, context.user, context.time)
            await submit_records.save(self._db, record)
            if not (result.ads or result.factories):
                await refresh([source], _POLL_SECONDS)
            return self._answer(record, plan.description, warnings)

    def _answer(self, record: SubmitRecord, description: str, warnings: str) -> Submitted:
        prefix = f"{record.source}/" if len(self._sources) > 1 else ""
        ids = [f"{prefix}{cluster}" for cluster in record.clusters]
        return Submitted(source=record.source, ids=ids, description=description, warnings=warnings)


def _checked_description(control: SourceControl, request: SubmitRequest, key: str) -> JobDescription:
    """Returns the request's job description. Raises UsageError for anything in it that the source can't take."""
    fields = control.controller.submit_fields
    control.require_command("submit", fields is not None)
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", key):
        raise UsageError(f'A key is up to 64 letters, digits and hyphens, not "{key[:80]}".')
    if bool(request.file) == bool(request.command and request.command[0]) or (request.arguments and not request.file):
        raise UsageError("Give either a file to submit, or a command to run.")
    check_values(request)
    description = request.description()
    declared = {option.name: option for option in control.source.scheduler.backend.submit_options}
    control.require_flags("submit", description.given_flags(), {*(fields or ()), *declared})
    if misplaced := sorted(description.options.keys() - declared.keys()):
        raise UsageError(f'"{misplaced[0]}" is a key of the request itself, and not one of its `options`.')
    description.options = {name: _typed(declared[name], value) for name, value in description.options.items()}
    check_values(description)
    return description


def _typed(option: SubmitOption, value: OptionValue) -> OptionValue:
    """Returns an option's value as its declared type. The command line sends a number as text."""
    try:
        typed: OptionValue = convert(value, option.type, strict=False)
    except ValidationError:
        raise UsageError(f'{flag_name(option.name)} takes {_TYPE_NAMES[option.type]}, not "{value!s:.80}".') from None
    return typed


async def _run_once(control: SourceControl, context: SubmitContext, script: str) -> tuple[SubmitResult, str]:
    """Runs a plan's script, and returns its jobs and the scheduler's warnings. After a failure it searches for them."""
    run: ScriptResult | None = None
    try:
        claiming = submit_once.claim_and_run(context, script)
        run = await control.controller.tools.run(claiming, "the submission", submit_once.SUBMIT_SECONDS)
        if run.code == 0:
            return await control.controller.read_submitted(context, run.output), run.errors
        problem = "An earlier try with this key was cut short." if run.code == submit_once.KEY_TAKEN else _errors(run)
    except SourceError as error:
        problem = str(error)
    if run and run.code == submit_once.NO_FOLDER:
        raise UsageError(
            f"Can't make a folder for its files in {context.workdir}. {problem} Give another with --workdir."
        )
    # An exit code above 127 is a signal's.
    is_refused = bool(run and 0 < run.code < 128 and run.code != submit_once.KEY_TAKEN)
    try:
        found = await _find_jobs(control, context, _REFUSED_SECONDS if is_refused else _LOST_SECONDS)
    except SourceError as error:
        raise SourceError(
            f"{problem} Whether any job was submitted is not known: {str(error).rstrip('.')}. "
            f"Give the same command with --key {context.key} to find out. That never submits twice."
        ) from None
    if found:
        return found, run.errors if run and not run.code else f"{problem} The jobs were submitted, though."
    if run and run.code == 0:
        raise UsageError(f"It describes no job, so nothing was submitted. {run.errors[:2000]}".strip())
    if not is_refused:
        raise SourceError(f"{problem} The scheduler has no job from it, so it is safe to submit anew.")
    with contextlib.suppress(SourceError):
        await control.shell.run(submit_once.discard(context), doing="rm")
    raise UsageError(f"{problem} Nothing was submitted.")


def _errors(run: ScriptResult) -> str:
    """Returns a failed script's stderr as one sentence."""
    return " ".join(run.errors.split())[:2000].rstrip(".") + "." if run.errors else f"It exited {run.code}."


async def _find_jobs(control: SourceControl, context: SubmitContext, timeout: float) -> SubmitResult | None:
    """Makes sure that the submit script is over, and searches for its jobs. It tries again until the timeout."""
    backoff, deadline = Backoff(0.5, 5), time.monotonic() + timeout
    while True:
        try:
            if (await control.shell.run(submit_once.close(context), doing="the search for the submission")).code:
                raise SourceError("It may still be under way.")
            return await control.controller.find_submitted(context)
        except SourceError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(backoff.delay())
