"""Works out which files `fetch` brings for the selected jobs, and what each is called when it has arrived."""

import asyncio
import contextlib
import itertools
import os
import posixpath
import tarfile
from collections import Counter
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Literal
from urllib.parse import quote

from monitor.engine import selectors
from monitor.engine.control import task_output
from monitor.engine.control.job_output import by_scheduler_clock, is_written_later
from monitor.engine.control.select_jobs import select_jobs
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.hosts import archives
from monitor.hosts.archives import ListedFile
from monitor.model.control import OutputStream
from monitor.model.errors import SourceError, UsageError
from monitor.model.files import FetchNote, FetchPlan, JobOutputs, RemoteFile
from monitor.model.packs import is_allocation, is_task
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import FINAL, JobStatus
from monitor.model.text import valid_utf8
from monitor.schedulers.pack_output import Pieces
from monitor.store import kept_outputs, queries
from monitor.store.database import Database

# A plan is held in memory, at about 3 kB for each task.
MAX_TASKS = 100_000


async def plan_fetch(
    db: Database, sources: Mapping[str, Source], selector: Selector, patterns: Sequence[str]
) -> FetchPlan:
    """Returns the files of the selected jobs that have ended. `patterns` match more of them in each job's folder."""
    for pattern in patterns:
        if not pattern or pattern.startswith("/") or ".." in pattern.split("/") or "\0" in pattern:
            raise UsageError(f'--file takes a path or a glob below the job\'s folder, not "{pattern[:80]}".')
    if (tasks := selectors.resolve(selector, sources).whole_packs()) and (
        await queries.summary(db, tasks)
    ).total > MAX_TASKS:
        raise UsageError(
            f"fetch takes up to {MAX_TASKS:,} tasks. Select fewer, as with --status failed, or copy the pack's folder."
        )
    selected = await select_jobs(db, sources, selector, with_ended=True, as_of=None, with_reruns=True)
    plan, ended = FetchPlan(), dict[str, list[Job]]()
    has_allocations = not selector.for_counting().roles
    for job in selected.jobs.values():
        if is_allocation(job) and not has_allocations:
            continue
        if job.status not in FINAL:
            plan.notes.append(_note(job, "unended", f"it is {job.status}"))
        elif job.source not in sources:
            plan.notes.append(_note(job, "failed", "its source is not followed now"))
        elif job.status is JobStatus.REMOVED and not job.starts:
            plan.notes.append(_note(job, "warning", "it was removed before it started"))
        else:
            ended.setdefault(job.source, []).append(job)
    for name, factory in selected.factories:
        detail = "it has jobs yet to make"
        plan.notes.append(FetchNote(source=name, job=str(factory.cluster), kind="unended", detail=detail))
    for name, jobs in ended.items():
        try:
            await _SourceFiles(db, sources[name], jobs, plan, prefix=f"{name}/" if len(sources) > 1 else "").add(
                patterns
            )
        except SourceError as error:
            plan.notes += [_note(job, "failed", str(error)) for job in jobs]
    return plan


async def stream_archive(db: Database, source: Source, paths: Sequence[str]) -> AsyncGenerator[bytes, None]:
    """Yields a tar archive of the files and the tasks' streams that a plan has given these paths."""
    shell, files = source.host.new_shell(), [path for path in paths if path.startswith("/")]
    async with contextlib.aclosing(task_output.archive_members(db, source, shell, paths)) as pieces:
        async for piece in pieces:
            yield piece
    if not files:
        yield bytes(2 * tarfile.BLOCKSIZE)
        return
    async with contextlib.aclosing(archives.stream_archive(shell, files)) as pieces:
        async for piece in pieces:
            yield piece


def _note(job: Job, kind: Literal["unended", "missing", "failed", "warning"], detail: str) -> FetchNote:
    return FetchNote(source=job.source, job=job.job, kind=kind, detail=valid_utf8(detail))


class _SourceFiles:
    """Adds the files of one source's ended jobs to a plan. `prefix` comes before their names."""

    def __init__(self, db: Database, source: Source, jobs: Sequence[Job], plan: FetchPlan, prefix: str) -> None:
        self._db, self._source, self._plan, self._prefix = db, source, plan, prefix
        self._tasks, self._others = [job for job in jobs if is_task(job)], [job for job in jobs if not is_task(job)]
        self._jobs = [*self._others, *self._tasks]
        self._control = SourceControl(source, source.host.new_shell())
        # The names that files have been given, and the folders in those.
        self._files: set[str] = set()
        self._folders: set[str] = set()

    async def add(self, patterns: Sequence[str]) -> None:
        shell = self._control.shell
        outputs: list[JobOutputs] = []
        if self._others:
            outputs += await self._control.controller.list_outputs(self._others, not self._source.config.read_only)
        outputs += (JobOutputs.of(task.workdir, task.stdout, task.stderr) for task in self._tasks)
        outputs = await self._with_kept_files(outputs)
        for stream in task_output.STREAMS:
            tasks = [task for task in self._tasks if task_output.is_in_shared_file(task, stream)]
            found_pieces = await task_output.pieces_of(self._db, self._source, shell, tasks, stream)
            await asyncio.to_thread(self._add_streams, tasks, stream, found_pieces)
        folders = {each.folder for each in outputs if each.folder and each.folder.startswith("/")}
        matches = {pattern: await archives.glob(shell, folders, pattern) for pattern in patterns}
        paths = {path for each in outputs for path in each.names if path.startswith("/")}
        paths.update(path for found in matches.values() for in_folder in found.values() for path in in_folder)
        listing = await archives.list_files(shell, paths)
        await asyncio.to_thread(lambda: self._add_all(outputs, matches, archives.read_listing(listing)))

    async def _with_kept_files(self, outputs: Sequence[JobOutputs]) -> list[JobOutputs]:
        """Returns the jobs' outputs with the paths that they have now, as a rerun moves stdout and stderr aside."""
        pairs = list(zip(self._jobs, outputs, strict=True))
        files = ((job, path) for job, each in pairs for path in each.names)
        kept = await kept_outputs.places(self._db, self._source.name, files)
        return [
            each._replace(
                names={kept.get((job.job, job.submission, path), path): each.names[path] for path in each.names}
            )
            for job, each in pairs
        ]

    def _add_streams(self, tasks: Sequence[Job], stream: OutputStream, found: Mapping[str, Pieces]) -> None:
        """Adds a file for each task's stream that is kept in its allocation's file."""
        for task in tasks:
            if task.job not in found:
                detail = f"its {stream} is not in its pack's folder"
                self._plan.notes.append(_note(task, "missing" if task.starts else "warning", detail))
                continue
            self._plan.files.append(
                RemoteFile(
                    source=task.source,
                    job=task.job,
                    path=f"{task.job}/{stream}",
                    name=quote(self._prefix + self._free_name(task.job, [stream])),
                    size=found[task.job].size,
                    modified_ns=int(task.since.timestamp()) * 10**9,
                )
            )

    def _add_all(
        self,
        outputs: Sequence[JobOutputs],
        matches: Mapping[str, Mapping[str, list[str]]],
        listed: Mapping[str, list[ListedFile]],
    ) -> None:
        """Adds each job's own files, and then those that only a pattern names. A file is added once."""
        folders, added = self._job_folders(), set[str]()
        users = Counter(path for each in outputs for path in each.names)
        first_in_folder: dict[str, tuple[Job, str]] = {}
        for job, folder, each in zip(self._jobs, folders, outputs, strict=True):
            if each.problem:
                self._plan.notes.append(_note(job, "failed", each.problem))
                continue
            if each.doubt:
                self._plan.notes.append(_note(job, "warning", each.doubt))
            elif not (each.names or matches or is_task(job)):
                self._plan.notes.append(
                    _note(job, "warning", "it keeps no output, or its scheduler does not say where")
                )
            for path, name in each.names.items():
                if path not in listed:
                    self._plan.notes.append(_note(job, "missing", f"{path} is not there, or is out of your reach"))
                    continue
                self._add(job, path, listed[path], f"shared-{folder}" if users[path] > 1 else folder, name, added)
                if (
                    users[path] == 1
                    and not each.is_copy
                    and any(self._is_rewritten(job, file) for file in listed[path])
                ):
                    self._plan.notes.append(_note(job, "warning", f"{path} was changed after the job ended"))
            for pattern, found in matches.items():
                if each.folder not in found:
                    self._plan.notes.append(_note(job, "missing", f"nothing in its folder matches {pattern}"))
            if each.folder:
                first_in_folder.setdefault(each.folder, (job, folder))
        jobs_in = Counter(each.folder for each in outputs)
        for found, (workdir, (job, folder)) in itertools.product(matches.values(), first_in_folder.items()):
            for path in found.get(workdir, []):
                into = f"shared-{folder}" if jobs_in[workdir] > 1 else folder
                self._add(job, path, listed.get(path, []), into, posixpath.relpath(path, workdir), added)

    def _job_folders(self) -> list[str]:
        """Returns a folder's name for each job. Of the jobs that have had one id, only the latest gets that alone."""
        latest = {job.job: job for job in sorted(self._jobs, key=lambda job: job.submitted_at or job.since)}
        names = (job.job if latest[job.job] is job else f"{job.job}-{job.submission}" for job in self._jobs)
        return [name.replace("/", "_") for name in names]

    def _is_rewritten(self, job: Job, file: ListedFile) -> bool:
        return is_written_later(job, by_scheduler_clock(self._source, file.modified_ns / 1e9), file.size)

    def _add(self, job: Job, top: str, files: Sequence[ListedFile], folder: str, name: str, added: set[str]) -> None:
        """Adds the files at or below the path `top`, which gets this name in this folder, but for those `added`."""
        for file in files:
            path = posixpath.join(top, file.below) if file.below else top
            if (normal := posixpath.normpath(path)) in added:
                continue
            added.add(normal)
            if not file.is_readable:
                self._plan.notes.append(_note(job, "failed", f"{path} is not a file that you may read"))
                continue
            parts = [part for part in f"{name}/{file.below}".split("/") if part not in ("", ".", "..")]
            self._plan.files.append(
                RemoteFile(
                    source=job.source,
                    job=job.job,
                    path=quote(os.fsencode(path)),
                    name=quote(os.fsencode(self._prefix + self._free_name(folder, parts))),
                    size=file.size,
                    modified_ns=file.modified_ns,
                )
            )

    def _free_name(self, folder: str, parts: Sequence[str]) -> str:
        """Returns the path of these parts in the folder. A part that another file has taken gets a number."""
        for depth, part in enumerate(parts, 1):
            is_file = depth == len(parts)
            name, numbers = f"{folder}/{part}", itertools.count(2)
            while name in self._files or (is_file and name in self._folders):
                name = f"{folder}/{part}~{next(numbers)}"
            (self._files if is_file else self._folders).add(name)
            folder = name
        return folder
