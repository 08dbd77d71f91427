"""Runs the daemon's views in this process, on a scratch store, for `wait --log` and `report LOG`."""

import asyncio
import contextlib
import logging
import os
import shutil
import signal
import tempfile
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from monitor.cli import logfiles, render
from monitor.cli.log_replay import read_logs, warn_of_ids_without_status
from monitor.cli.long_running import set_up_logging
from monitor.engine.ingest.source import Source
from monitor.engine.ingest.source_config import SourceConfig
from monitor.engine.ingest.tracker import Tracker
from monitor.engine.views.scope import LogFiles, Scope
from monitor.hosts.host import Host
from monitor.model.errors import NoMatch, UsageError
from monitor.model.locations import STORE_NAME
from monitor.model.selector import Selector
from monitor.rules.advice.commands import FILE_SOURCE
from monitor.schedulers import registry
from monitor.store import queries
from monitor.store.database import Database

_RECHECK_SECONDS = 0.2


@contextlib.asynccontextmanager
async def following(selector: Selector) -> AsyncIterator[Scope]:
    """Follows the selector's logs as the daemon would, through any rotation, for as long as the block runs."""
    async with _scratch_store() as db:
        source = await Source.load(FILE_SOURCE, SourceConfig(logs=list(selector.logs), poll_interval="off"), Host(), db)
        async with asyncio.TaskGroup() as tasks:
            reading = tasks.create_task(source.run())
            yield Scope(db, {FILE_SOURCE: source}, selector, is_own_user=True, is_standalone=True)
            async with db.between_commits():
                reading.cancel()


async def require_readable(scope: Scope, logs: Sequence[str]) -> None:
    """Returns when the logs have been read to their end. Raises UsageError if one of them can't be."""
    await scope.refresh()
    _require_room(scope.db)
    for found in scope.all_sources[FILE_SOURCE].health().problems:
        if found.path in logs and found.problem.startswith(("not a", "unreadable")):
            raise UsageError(f"{found.path} is {found.problem}. Give the file that `log =` names in the submit file.")


async def wait_for_first_jobs(scope: Scope, logs: Sequence[str], deadline: float | None) -> None:
    """Returns when each log has a job. Raises TimeoutError at the deadline."""

    async def is_empty(log: str) -> bool:
        return (await queries.summary(scope.db, Selector(logs=(log,)))).is_empty

    empty = [log for log in logs if await is_empty(log)]
    if empty:
        render.warn(f"{empty[0]} has no job yet. Waiting for one.")
    for log in empty:
        async with asyncio.timeout_at(deadline):
            while await is_empty(log):
                await asyncio.sleep(_RECHECK_SECONDS)


@contextlib.asynccontextmanager
async def reading_once(paths: Sequence[Path], timezone: str | None, selector: Selector) -> AsyncIterator[Scope]:
    """Reads these files and the selector's logs, which may be packed or be pipes, and gives the selected jobs."""
    if selector.sources or selector.owners or any(pattern.source for pattern in selector.ids + selector.dags):
        raise UsageError("A log does not name its jobs' source or owner. Select by id, batch, DAG, status or time.")
    files = logfiles.oldest_first([*paths, *map(Path, selector.logs)])
    zone, total_bytes = logfiles.zone(timezone), sum(map(logfiles.size, files))
    backend = registry.load_backend(registry.DEFAULT_SCHEDULER)
    async with _scratch_store() as db:
        tracker = await Tracker.load(db, FILE_SOURCE, backend.problems)
        ends: dict[str | None, float] = {}
        with render.progress_bar() as bar:
            task = bar.add_task("Reading", total=total_bytes)
            async with _ending_when_full(db):
                for origin, evidence in read_logs(files, zone, render.warn, lambda count: bar.advance(task, count)):
                    await tracker.read([(origin, evidence)], {}, more=True)
                    if evidence:
                        ends[origin.path] = evidence[-1].time
                # Nothing more will follow an eviction, so each of them stands.
                await tracker.settle_evictions(float("inf"), set)
                await tracker.flush()
        warn_of_ids_without_status(tracker.ids_without_status(), render.warn)
        log_files = LogFiles(backend, ends)
        scope = Scope(db, {}, replace(selector, logs=()), is_own_user=True, is_standalone=True, log_files=log_files)
        if not (await queries.jobs(db, scope.selector, None, 1)).jobs:
            where, asked = paths[0] if len(paths) == 1 else "these logs", str(selector)
            raise NoMatch(f"No job in {where} matches {asked}." if asked else f"There are no jobs in {where}.")
        yield scope


@contextlib.asynccontextmanager
async def _ending_when_full(db: Database) -> AsyncIterator[None]:
    """Ends the block with an error if the store stalls. A daemon would wait for room, but a command must not."""

    async def check() -> None:
        while True:
            await asyncio.sleep(_RECHECK_SECONDS)
            _require_room(db)

    async with asyncio.TaskGroup() as tasks:
        checking = tasks.create_task(check())
        yield
        checking.cancel()


def _require_room(db: Database) -> None:
    if db.error:
        raise UsageError(f"The scratch store can't be written. Set TMPDIR to a folder with room. {db.error}")


@contextlib.asynccontextmanager
async def _scratch_store() -> AsyncIterator[Database]:
    set_up_logging(logging.WARNING)
    with tempfile.TemporaryDirectory(prefix="jobtrail-") as folder, _removed_when_killed(folder):
        async with Database.open(Path(folder, STORE_NAME)) as db:
            yield db


@contextlib.contextmanager
def _removed_when_killed(folder: str) -> Iterator[None]:
    def remove_and_die(number: int, _frame: object) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    # A signal that is ignored, as under nohup, stays so.
    numbers = [number for number in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(number) is not signal.SIG_IGN]
    earlier_handlers = {number: signal.signal(number, remove_and_die) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)
