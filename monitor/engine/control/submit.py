"""Submit once, find out what came of it even if the reply is lost, and make the jobs known without a poll."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from weakref import WeakValueDictionary

import structlog
from msgspec.structs import asdict

from monitor.engine.control import submit_once
from monitor.engine.control.source_control import SourceControl, choose_source, refresh, require_sound, require_writable
from monitor.engine.control.submit_context import make_ticket
from monitor.engine.ingest.source import Source
from monitor.hosts.shell import ScriptResult
from monitor.model.backoff import Backoff
from monitor.model.control import JobDescription, SubmitContext, SubmitPlan, SubmitResult
from monitor.model.control_messages import SubmitRequest, Submitted
from monitor.model.errors import SourceError, UsageError
from monitor.store import submit_records
from monitor.store.database import Database

_ALWAYS = ("command", "file", "arguments", "workdir")
# How long to try to learn what happened: after no reply, and after the scheduler's own word that it failed.
_LOST_SECONDS, _FAILED_SECONDS = 120, 5
_POLL_SECONDS = 30


class Submitter:
    def __init__(self, db: Database, sources: Mapping[str, Source]) -> None:
        self._db, self._sources = db, sources
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, asked: SubmitRequest) -> Submitted:
        source = choose_source(self._sources, asked.source, "to submit to, with --source")
        require_writable(source)
        access, key = SourceControl(source, source.host.for_control), asked.key or secrets.token_hex(8)
        _check(access, asked, key)
        async with self._turns.setdefault(key, asyncio.Lock()):
            if not asked.dry_run and (made := await submit_records.with_key(self._db, key)):
                return self._answer(made, "", "")
            began, ticket = time.monotonic(), await make_ticket(access, asked, key)
            plan = await access.controller.plan(asked, ticket)
            if asked.dry_run:
                return Submitted(source=source.name, ids=[], description=plan.description)
            receipt, warnings = await _send(access, asked, ticket, plan)
            structlog.get_logger().info("submitted", source=source.name, clusters=receipt.clusters[:10], key=key)
            made = submit_records.SubmitRecord(
                source=source.name, ticket=ticket, clusters=receipt.clusters, files=receipt.files,
                done_by=ticket.time + time.monotonic() - began + 1,
            )  # fmt: skip
            # The jobs exist, so nothing that goes wrong from here on may pass for a failure to submit.
            with contextlib.suppress(SourceError):
                await source.adopt(receipt.ads, receipt.factories, receipt.logs, ticket.user, ticket.time)
            await submit_records.save(self._db, made)
            if not (receipt.ads or receipt.factories):
                await refresh([source], _POLL_SECONDS)
            return self._answer(made, plan.description, warnings)

    def _answer(self, made: submit_records.SubmitRecord, description: str, warnings: str) -> Submitted:
        prefix = f"{made.source}/" if len(self._sources) > 1 else ""
        ids = [f"{prefix}{cluster}" for cluster in made.clusters]
        return Submitted(source=made.source, ids=ids, description=description, warnings=warnings)


def _check(access: SourceControl, asked: SubmitRequest, key: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", key):
        raise UsageError(f'A key is up to 64 letters, digits and hyphens, not "{key[:80]}".')
    if bool(asked.file) == bool(asked.command and asked.command[0]) or (asked.arguments and not asked.file):
        raise UsageError("Give either a file to submit, or a command to run.")
    require_sound(asdict(asked))
    if odd := [name for name in asked.env if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
        raise UsageError(f'"{odd[0][:80]}" is not the name of a variable.')
    given = [name for name, blank in asdict(JobDescription()).items() if getattr(asked, name) != blank]
    access.require(given, access.controller.submit_fields.union(_ALWAYS), "submit")


async def _send(
    access: SourceControl, submission: JobDescription, ticket: SubmitContext, plan: SubmitPlan
) -> tuple[SubmitResult, str]:
    """Returns the scheduler's warnings too."""
    result: ScriptResult | None = None
    try:
        result = await access.run(submit_once.once(ticket, plan.script), "the submission", submit_once.SUBMIT_SECONDS)
        if result.code == 0:
            return await access.controller.receipt(submission, ticket, result.output), result.errors
        trouble = "An earlier try with this key was cut short." if result.code == submit_once.TAKEN else _said(result)
    except SourceError as error:
        trouble = str(error)
    if result and result.code == submit_once.NO_FOLDER:
        raise UsageError(
            f"Can't make a folder for its files in {ticket.workdir}. {trouble} Give another with --workdir."
        )
    # An exit code above 127 is a signal's.
    is_refused = bool(result and 0 < result.code < 128 and result.code != submit_once.TAKEN)
    try:
        receipt = await _find(access, submission, ticket, _FAILED_SECONDS if is_refused else _LOST_SECONDS)
    except SourceError as error:
        raise SourceError(
            f"{trouble} Whether any job was submitted is not known: {str(error).rstrip('.')}. "
            f"Give the same command with --key {ticket.key} to find out. That never submits twice."
        ) from None
    if receipt:
        return receipt, result.errors if result and not result.code else f"{trouble} The jobs were submitted, though."
    if result and result.code == 0:
        raise UsageError(f"It describes no job, so nothing was submitted. {result.errors[:2000]}".strip())
    if not is_refused:
        raise SourceError(f"{trouble} The scheduler has no job from it, so it is safe to submit anew.")
    with contextlib.suppress(SourceError):
        await access.shell.run(submit_once.discard(ticket), doing="rm")
    raise UsageError(f"{trouble} Nothing was submitted.")


def _said(result: ScriptResult) -> str:
    return " ".join(result.errors.split())[:2000].rstrip(".") + "." if result.errors else f"It exited {result.code}."


async def _find(
    access: SourceControl, submission: JobDescription, ticket: SubmitContext, patience: float
) -> SubmitResult | None:
    backoff, deadline = Backoff(0.5, 5), time.monotonic() + patience
    while True:
        try:
            if (await access.shell.run(submit_once.close(ticket), doing="the search for the submission")).code:
                raise SourceError("It may still be under way.")
            return await access.controller.find(submission, ticket)
        except SourceError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(backoff.delay())
