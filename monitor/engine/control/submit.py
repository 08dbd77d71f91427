"""Checks a request to submit, submits it once for each key, and stores its jobs without a poll."""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import Mapping
from weakref import WeakValueDictionary

import structlog
from msgspec import ValidationError, convert

from monitor.engine.control.family_control import choose_submit_source
from monitor.engine.control.source_control import SourceControl, refresh
from monitor.engine.control.submit_attempt import LONGEST_SECONDS, SubmitAttempt
from monitor.engine.control.submit_context import make_context
from monitor.engine.ingest.source import Source
from monitor.model.control import (
    FullDescription,
    JobDescription,
    OptionValue,
    SubmitOption,
    SubmitResult,
    check_values,
    flag_name,
    with_defaults,
)
from monitor.model.control_messages import SubmitRequest, Submitted
from monitor.model.errors import SourceError, UsageError
from monitor.store import param_tables, submit_records
from monitor.store.database import Database
from monitor.store.submit_records import SubmitIntent, SubmitRecord

_POLL_SECONDS = 30
_TYPE_NAMES = {str: "text", int: "a whole number", bool: "true or false"}


class Submitter:
    """Submits the daemon's requests. Requests with the same key wait for each other, and only the first submits."""

    def __init__(self, db: Database, sources: Mapping[str, Source], tasks: asyncio.TaskGroup) -> None:
        self._db, self._sources = db, sources
        self._key_locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def submit(self, request: SubmitRequest) -> Submitted:
        """Submits the request and returns its ids. If its key has been used, returns the ids that it got then."""
        key = request.key or secrets.token_hex(8)
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9-]{0,63}", key):
            raise UsageError(f'A key is up to 64 letters, digits and hyphens, not "{key[:80]}".')
        async with self._key_locks.setdefault(key, asyncio.Lock()):
            if not request.dry_run and (earlier := await self._earlier_answer(key)):
                return earlier
            source = await choose_submit_source(self._sources, request.source)
            control = SourceControl(source, source.host.for_control)
            description, began_at = checked_description(control, request), time.time()
            if table_id := description.each or description.commands:
                description.table = await param_tables.load(self._db, table_id)
            context, description = await make_context(control, description, request.cwd, key)
            plan = await control.controller.plan_submit(description, context)
            if request.dry_run:
                return Submitted(source=source.name, ids=[], description=plan.description)
            intent = SubmitIntent(
                source=source.name,
                context=context,
                command=plan.command,
                began_at=began_at,
                request=_as_stored(description),
            )
            result, warnings = await SubmitAttempt(self._db, control, intent).run(plan)
            return self._answer(await self._store(source, intent, result), plan.description, warnings)

    async def _earlier_answer(self, key: str) -> Submitted | None:
        """Returns the ids that an earlier request with this key got, or None if it is known that there are none."""
        if record := await submit_records.with_key(self._db, key):
            return self._answer(record, "", "")
        if not (intent := await submit_records.intent_with_key(self._db, key)):
            return None
        if not (source := self._sources.get(intent.source)):
            raise SourceError(
                f"Whether any job was submitted with the key {key} is not known: "
                f"it went to the source {intent.source}, which is not followed now."
            )
        result = await SubmitAttempt(self._db, SourceControl(source, source.host.for_control), intent).resume()
        return self._answer(await self._store(source, intent, result), "", "") if result else None

    async def _store(self, source: Source, intent: SubmitIntent, result: SubmitResult) -> SubmitRecord:
        """Stores the jobs that a submit made, and the record of it."""
        context = intent.context
        structlog.get_logger().info("submitted", source=source.name, clusters=result.clusters[:10], key=context.key)
        record = SubmitRecord(
            source=source.name,
            context=context,
            clusters=result.clusters,
            files=result.files,
            done_by=context.time + min(time.time() - intent.began_at, LONGEST_SECONDS) + 1,
            request=intent.request,
            command=intent.command,
            first_rows=result.first_rows,
            logs=result.logs,
        )
        for ad in result.ads:
            ad.command = intent.command or ad.command
        # The jobs exist, so nothing that goes wrong from here on may pass for a failure to submit.
        with contextlib.suppress(SourceError):
            await source.adopt(result.ads, result.factories, result.logs, context.user, context.time)
        await submit_records.save(self._db, record)
        if not (result.ads or result.factories):
            await refresh([source], _POLL_SECONDS)
        return record

    def _answer(self, record: SubmitRecord, description: str, warnings: str) -> Submitted:
        prefix = f"{record.source}/" if len(self._sources) > 1 else ""
        ids = [f"{prefix}{cluster}" for cluster in record.clusters]
        return Submitted(source=record.source, ids=ids, description=description, warnings=warnings)


def checked_description(control: SourceControl, request: SubmitRequest) -> FullDescription:
    """Returns the request's job description, with defaults. Raises UsageError for what the source can't take."""
    fields = control.controller.submit_fields
    control.require_command("submit", fields is not None)
    works = request.file, request.command and request.command[0], request.commands
    if sum(map(bool, works)) != 1 or (request.arguments and not request.file):
        raise UsageError("Give either a file to submit, or a command to run.")
    check_values(request)
    given, declared = request.description(), control.source.scheduler.backend.submit_options
    given.options |= {
        each.name: _typed(each, given.options[each.name]) for each in declared if each.name in given.options
    }
    check_values(given)
    description = with_defaults(given, control.source.config.submit_defaults.flags)
    names = {option.name for option in declared}
    control.require_flags("submit", description.given_flags(), {*(fields or ()), *names})
    if misplaced := sorted(description.options.keys() - names):
        raise UsageError(f'"{misplaced[0]}" is a key of the request itself, and not one of its `options`.')
    return description


def _as_stored(description: FullDescription) -> JobDescription:
    return JobDescription(**{name: getattr(description, name) for name in JobDescription.__struct_fields__})


def _typed(option: SubmitOption, value: OptionValue) -> OptionValue:
    """Returns an option's value as its declared type. The command line sends a number as text."""
    if value is False:
        # It undoes a default of any type.
        return value
    try:
        typed: OptionValue = convert(value, option.type, strict=False)
    except ValidationError:
        raise UsageError(f'{flag_name(option.name)} takes {_TYPE_NAMES[option.type]}, not "{value!s:.80}".') from None
    return typed
