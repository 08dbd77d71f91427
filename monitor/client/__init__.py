"""The Python client of the daemon's socket. It only carries requests and answers."""

import os
from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any, Unpack
from urllib.parse import quote

from msgspec import Struct

from monitor.client import control, sending
from monitor.client.arguments import read_keywords, read_request
from monitor.client.policies import PolicyList, Resumed, trial_request
from monitor.client.query import Filters, Ids, action_pairs, query_pairs
from monitor.client.query_client import PathList, QueryClient
from monitor.client.table_files import Commands, Rows
from monitor.model.control import Action
from monitor.model.control_messages import (
    ActionReport,
    ActionRequest,
    RerunReport,
    RerunRequest,
    SubmitRequest,
    Submitted,
)
from monitor.model.errors import NoDaemon, UsageError
from monitor.model.files import OnProgress
from monitor.model.policies import PolicyStatus, PolicyTrial
from monitor.model.records import Request
from monitor.model.responses import Resent
from monitor.model.text import valid_utf8


class _Discarded(Struct):
    discarded: int


class Client(QueryClient):
    """Asks the daemon about jobs, and has it act on them. Use it as `async with Client() as client`.

    Where a method takes `*ids`, each may be a string, a number, a `JobID`, or a list of those.

    Methods raise ConnectionError when no daemon answers or it can't serve now, ValueError for a bad request,
    LookupError for a job or a cursor that the daemon does not have, and PermissionError for what this user may not do.
    A status that only a newer daemon knows comes as a plain string.
    """

    async def track(self, *paths: str | os.PathLike[str], source: str | None = None) -> list[str]:
        """Follows more files, folders or globs, from now on. Returns them as the daemon understood them."""
        return await self._send_paths("/v1/track", paths, source)

    async def untrack(self, *paths: str | os.PathLike[str], source: str | None = None) -> list[str]:
        """Stops following these files, folders or globs. Returns the logs that are no longer followed."""
        return await self._send_paths("/v1/untrack", paths, source)

    async def submit(
        self,
        /,
        *words: str | float | os.PathLike[str],
        file: str | os.PathLike[str] | None = None,
        each: Rows | None = None,
        commands: Commands | None = None,
        send: sending.Paths = (),
        on_progress: OnProgress | None = None,
        **options: Any,
    ) -> Submitted:
        """Runs these words as a command, or submits a `file` on the access point. It never submits twice.

        `each` makes a job of each row of a table: a file on this machine, or a mapping for each row. `commands` makes a
        job of each line of shell, in a file or a list. `send` names files and folders on this machine, which are
        first copied to the work folder. `on_progress` is told how far that has come.
        The `options` are the flags of `jobtrail submit`, as in `memory="4G"`, or fields such as `memory_bytes`.
        """
        request = SubmitRequest(**read_keywords({"file": file, **options}))
        if odd := [word for word in words if not isinstance(word, str | Number | os.PathLike)]:
            raise UsageError(f"Give each word of a command by itself, as text, a number or a path, not {odd[0]!r:.80}.")
        texts = list(map(str, words))
        request.command, request.arguments = ([], texts) if file else (texts, [])
        # From here on, no answer could mean that it was done.
        if (problem := (await self.health()).store_error) and (each or commands or not request.dry_run):
            raise NoDaemon(problem)
        warning = await control.send_tables(self._connection, request, each, commands)
        unsent = await sending.send(self._connection, request, send, on_progress)
        submitted = await control.submit(self._connection, request)
        submitted.description = unsent + submitted.description
        submitted.warnings = f"{warning} {submitted.warnings}".strip()
        return submitted

    async def hold(
        self,
        *ids: Ids,
        reason: str | None = None,
        dry_run: bool = False,
        as_of: int | None = None,
        **filters: Unpack[Filters],
    ) -> ActionReport:
        """Holds jobs. `as_of`, from a dry run's report, leaves out the jobs that have appeared since."""
        return await self._act(Action.HOLD, ids, filters, ActionRequest(reason=reason, dry_run=dry_run, as_of=as_of))

    async def release(
        self,
        /,
        *ids: Ids,
        memory_bytes: int | None = None,
        disk_bytes: int | None = None,
        cpus: int | str | None = None,
        gpus: int | str | None = None,
        wall_seconds: int | None = None,
        dry_run: bool = False,
        as_of: int | None = None,
        **options: Any,
    ) -> ActionReport:
        """Releases held jobs. Any resource that is given, such as `memory_bytes`, becomes their request first.

        The `options` are filters, and resources as the command line has them, such as `memory="4G"` or `time="2x"`.
        """
        figures = zip(Request.__struct_fields__, (cpus, gpus, memory_bytes, disk_bytes, wall_seconds), strict=True)
        fields, filters = read_request(dict(figures) | options)
        return await self._act(Action.RELEASE, ids, filters, ActionRequest(dry_run=dry_run, as_of=as_of, **fields))

    async def rerun(self, /, *ids: Ids, dry_run: bool = False, as_of: int | None = None, **options: Any) -> RerunReport:
        """Submits again those of these jobs that failed or were removed. It takes what `release` does.

        A job is rerun only once, so after a ConnectionError the same call finds out what is left to do.
        """
        fields, filters = read_request(options)
        pairs, request = action_pairs(ids, filters), RerunRequest(dry_run=dry_run, as_of=as_of, **fields)
        return await self._connection.ask(RerunReport, "POST", "/v1/rerun", pairs, body=request, patient=True)

    async def suspend(
        self, *ids: Ids, dry_run: bool = False, as_of: int | None = None, **filters: Unpack[Filters]
    ) -> ActionReport:
        """Suspends running jobs."""
        return await self._act(Action.SUSPEND, ids, filters, ActionRequest(dry_run=dry_run, as_of=as_of))

    async def resume(
        self, *ids: Ids, dry_run: bool = False, as_of: int | None = None, **filters: Unpack[Filters]
    ) -> ActionReport:
        """Resumes suspended jobs."""
        return await self._act(Action.RESUME, ids, filters, ActionRequest(dry_run=dry_run, as_of=as_of))

    async def remove(
        self,
        *ids: Ids,
        reason: str | None = None,
        clean: bool = False,
        dry_run: bool = False,
        as_of: int | None = None,
        **filters: Unpack[Filters],
    ) -> ActionReport:
        """Removes jobs. `clean` also deletes the files that `submit` made for them."""
        request = ActionRequest(reason=reason, clean=clean, dry_run=dry_run, as_of=as_of)
        return await self._act(Action.REMOVE, ids, filters, request)

    async def policies(self) -> list[PolicyStatus]:
        """Returns what each policy has done, and whether it is paused."""
        return (await self._connection.ask(PolicyList, "GET", "/v1/policies")).policies

    async def try_policies(
        self, *ids: Ids, config: str | os.PathLike[str] | None = None, **filters: Unpack[Filters]
    ) -> PolicyTrial:
        """Returns what the policies of a config file, or else the daemon's, would do to the selected jobs."""
        pairs, body = query_pairs(ids, filters), trial_request(config)
        return await self._connection.ask(PolicyTrial, "POST", "/v1/policies/try", pairs, body=body, patient=True)

    async def resume_policy(self, name: str) -> bool:
        """Lets a policy that has paused itself go on. Returns whether it was paused."""
        route = f"/v1/policies/{quote(name, safe='')}/resume"
        return (await self._connection.ask(Resumed, "POST", route, patient=True)).was_paused

    async def resend(self, sink: str, *seqs: int) -> Resent:
        """Sends the events with these `seq`s, or all that the sink has rejected, to it again."""
        route = f"/v1/sinks/{quote(sink, safe='')}/resend"
        return await self._connection.ask(Resent, "POST", route, body={"seqs": seqs}, patient=True)

    async def discard(self, sink: str, *seqs: int) -> int:
        """Gives up on the events with these `seq`s, or on all that the sink has rejected. Returns how many."""
        route = f"/v1/sinks/{quote(sink, safe='')}/discard"
        return (await self._connection.ask(_Discarded, "POST", route, body={"seqs": seqs}, patient=True)).discarded

    async def _send_paths(self, route: str, paths: Iterable[str | os.PathLike[str]], source: str | None) -> list[str]:
        body = {
            "paths": [valid_utf8(os.fspath(path)) for path in paths],
            "source": source,
            "cwd": valid_utf8(os.getcwd()),
        }
        return (await self._connection.ask(PathList, "POST", route, body=body)).paths

    async def _act(
        self, action: Action, ids: Iterable[Ids], filters: Mapping[str, object], request: ActionRequest
    ) -> ActionReport:
        pairs = action_pairs(ids, filters)
        return await self._connection.ask(ActionReport, "POST", f"/v1/{action}", pairs, body=request, patient=True)
