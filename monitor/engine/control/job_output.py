"""Reads a job's output a chunk at a time, and says why a job is not running."""

import time
from collections.abc import Hashable
from enum import IntEnum
from shlex import quote
from typing import NamedTuple

from monitor.engine.control.peeks import OpenPeeks, Peek
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.hosts.programs import first_line
from monitor.hosts.shell import Shell
from monitor.model.control import Analysis, OutputLocation, OutputStream
from monitor.model.control_messages import OutputChunk
from monitor.model.errors import Forbidden, NoMatch, SourceError
from monitor.model.packs import is_task
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.rules.advice import pack_waits
from monitor.store import kept_outputs, pack_queries, packs
from monitor.store.database import Database

CHUNK_BYTES = 4 * 1024 * 1024
_PEEK_SECONDS = 30
_LOCATION_SECONDS = 10
_NEAR_END_BYTES = 64 * 1024
# How long after a job's end its file can still change: by the difference of two clocks, and while it is being killed.
CLOCK_SLACK_SECONDS = 3
_LATE_WRITE_SECONDS = 120


class _Unread(IntEnum):
    """Why a file was not read, as the exit code of the script that tried."""

    ABSENT = 3
    FORBIDDEN = 4


class _FilePart(NamedTuple):
    """Some bytes of a file and their offset, with the size of the file and when it was last written."""

    data: bytes
    offset: int
    size: int
    modified: int


class OutputLocations:
    """Remembers for a while where output is, so that following a file does not ask the scheduler each second."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[float, OutputLocation]] = {}
        self.peeks = OpenPeeks()

    async def get(self, control: SourceControl, job: Job, stream: OutputStream) -> OutputLocation:
        """Returns where the output is, and asks the controller only if the job has changed or the answer is old."""
        if is_task(job):
            return OutputLocation(getattr(job, stream))
        key = job.source, job.job, job.submission, job.status, job.since, job.activity, stream
        now = time.monotonic()
        self._known = {each: known for each, known in self._known.items() if known[0] > now}
        if key in self._known:
            return self._known[key][1]
        location = await control.controller.locate_output(job, stream)
        # A peek is good only while the job runs, and an ended job's files can be fetched at any moment.
        if not location.peek and job.status not in FINAL:
            self._known[key] = now + _LOCATION_SECONDS, location
        return location


async def explain_wait(db: Database, source: Source, job: Job) -> Analysis:
    """Says why a job is not running. The scheduler is asked only about a job that waits to start."""
    if job.status in pack_waits.WAITING:
        if is_task(job):
            return await _explain_task(db, source, job)
        return await SourceControl(source, source.host.for_output).controller.explain_wait(job)
    because = f": {job.reason.rstrip('.')}" if job.reason else ", not waiting to start"
    return Analysis(summary=f"It is {job.status}{because}.")


async def _explain_task(db: Database, source: Source, task: Job) -> Analysis:
    """Says which tasks a task waits for, how it stands with its allocation, and what the scheduler says of that."""
    pack, allocation = await packs.with_id(db, str(task.pack)), await pack_queries.allocation_of(db, task)
    sentences, text = [f"It {task.reason}." if task.status is JobStatus.BLOCKED and task.reason else None], ""
    sentences.append(pack_waits.task_note(task, allocation, pack.concurrency, pack.delay) if pack else None)
    if allocation and allocation.status in pack_waits.WAITING:
        analysis = await explain_wait(db, source, allocation)
        sentences, text = [*sentences, analysis.summary], analysis.text
    return Analysis(summary=" ".join(filter(None, sentences)), text=text)


def by_scheduler_clock(source: Source, file_time: float) -> float:
    """Returns a file's time by the clock that dates the jobs, which may be another machine's."""
    return file_time + source.scheduler.server.clock_offset


def is_written_later(job: Job, modified: float, size: int) -> bool:
    """Returns whether a job's output file, by its time and size, has been written by something else since its end."""
    # Submitting a job again empties its files at once.
    slack = _LATE_WRITE_SECONDS if size else CLOCK_SLACK_SECONDS
    return job.ended_at is not None and modified > job.ended_at.timestamp() + slack


async def read_chunk(
    db: Database,
    locations: OutputLocations,
    source: Source,
    job: Job,
    stream: OutputStream,
    offset: int,
    follow: bool,
    kept: bytes | None,
) -> OutputChunk:
    """Reads the chunk of a job's output at this offset, which counts from the end if it is negative.

    With `follow`, output that can't be read yet gives an empty chunk rather than an error. `kept` is the end of the
    output as it was when the job failed, which stands in for a file that no longer ends in that way.
    """
    control = SourceControl(source, source.host.for_output)
    # Decided before the read, so that the last chunk has all that the job wrote.
    chunk = OutputChunk(submission=job.submission, live=job.status not in FINAL and job.status is not JobStatus.MISSING)
    # Not its status, as the scheduler can know that it runs before we do. A peek ends with the job's attempt.
    reader = job.source, job.job, job.submission, chunk.live, stream, follow
    if peek := locations.peeks.take(reader, offset):
        return await _read_peek(locations.peeks, reader, peek, chunk)
    location = await locations.get(control, job, stream)
    if location.path and job.ended_at:
        location = location._replace(path=await kept_outputs.place_of(db, job, location.path))
    if kept and not await _ends_with(control.shell, location.path, kept):
        chunk.offset = min(offset, len(kept)) if offset >= 0 else max(len(kept) + offset, 0)
        chunk.data = kept[chunk.offset :]
        chunk.warning = f"The {stream} of {job.job} has been overwritten or deleted. This is its end, as it was kept."
        return chunk
    if location.path is None:
        if follow and chunk.live and not job.starts:
            # Its name can depend on how it starts.
            return chunk
        raise NoMatch(f"{job.job} keeps no {stream}, or its scheduler no longer says where.")
    if location.peek and offset < 0:
        try:
            chunk.data = await _peek_at_end(control, location.peek, min(-offset, CHUNK_BYTES))
        except SourceError:
            if not follow:
                raise
        return chunk
    if location.peek:
        script = (location.follow if follow else None) or location.peek
        return await _read_peek(locations.peeks, reader, Peek(control, script, offset, follow, CHUNK_BYTES), chunk)
    part, name = await _read_file(control.shell, location.path, offset), f"The {stream} of {job.job}, {location.path},"
    if isinstance(part, _FilePart):
        chunk.offset, chunk.data, chunk.more = part.offset, part.data, len(part.data) == CHUNK_BYTES
        modified = by_scheduler_clock(source, part.modified)
        if not part.size and kept is None and is_written_later(job, modified, part.size):
            chunk.warning = f"{name} is empty, but was changed after the job ended, perhaps by a later run."
        return chunk
    if chunk.live and (follow or not job.starts) and (part is _Unread.ABSENT or location.how_to_fetch):
        return chunk
    if location.how_to_fetch:
        raise NoMatch(f"The {stream} of {job.job} can't be read from this login. {location.how_to_fetch}")
    if part is _Unread.FORBIDDEN:
        raise Forbidden(f"{name} is not yours to read.")
    raise NoMatch(f"{name} is not there, or is not a file that you may reach.")


async def _ends_with(shell: Shell, path: str | None, kept: bytes) -> bool:
    """Returns whether the file has these bytes near its end. A scheduler may have added a few lines after them."""
    part = await _read_file(shell, path, -_NEAR_END_BYTES) if path else _Unread.ABSENT
    return isinstance(part, _FilePart) and kept in part.data


async def _read_file(shell: Shell, path: str, offset: int) -> _FilePart | _Unread:
    """Reads up to a chunk of a regular file on the access point."""
    file = quote(path)
    start = f"size > {min(-offset, CHUNK_BYTES)} ? size - {min(-offset, CHUNK_BYTES)} : 0"
    if offset >= 0:
        # A job that starts again writes its file anew.
        start = f"size < {offset} ? 0 : {offset}"
    result = await shell.run(
        f"[ -f {file} ] || exit {_Unread.ABSENT}; [ -r {file} ] || exit {_Unread.FORBIDDEN}\n"
        f"found=$(stat -Lc '%s %Y' -- {file}) || exit; size=${{found% *}}; start=$(({start})); echo $start $found\n"
        f"dd if={file} skip=$start count={CHUNK_BYTES} bs=256K status=none iflag=skip_bytes,count_bytes,nonblock",
        doing="reading a job's output",
    )
    if result.code in tuple(_Unread):
        return _Unread(result.code)
    if result.code:
        raise SourceError(f"Can't read {path}: {first_line(result.errors)}")
    numbers, _, data = result.output.partition(b"\n")
    return _FilePart(data, *map(int, numbers.split()))


async def _read_peek(peeks: OpenPeeks, reader: Hashable, peek: Peek, chunk: OutputChunk) -> OutputChunk:
    """Fills the chunk from a peek, and keeps that open for the reader's next request."""
    chunk.offset = peek.offset
    try:
        chunk.data = await peek.read()
    finally:
        peeks.keep(reader, peek)
    chunk.more = len(chunk.data) == CHUNK_BYTES
    return chunk


async def _peek_at_end(control: SourceControl, script: str, size: int) -> bytes:
    """Reads the last bytes from the machine that runs the job, with a script that prints the whole output."""
    result = await control.controller.tools.run(
        f"{{ {script} || echo It failed. >&2; }} | tail -c {size}", "the job's machine", _PEEK_SECONDS
    )
    if result.errors.endswith("It failed."):
        raise SourceError(f"Can't read it on the job's machine. {first_line(result.errors)}")
    return result.output
