"""Reads a job's output a chunk at a time, and says why a job is not running."""

import time
from shlex import quote

from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.hosts.programs import first_line
from monitor.model.control import Analysis, OutputLocation, OutputStream
from monitor.model.control_messages import OutputChunk
from monitor.model.errors import Forbidden, NoMatch, SourceError
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus

CHUNK_BYTES = 4 * 1024 * 1024
# A peek, which reads from the machine that runs the job, starts from the first byte each time, so its steps are larger.
_PEEK_BYTES = 16 * 1024 * 1024
_PEEK_SECONDS = 30
# Exit codes of the script that reads a file.
_ABSENT = 3
_UNREADABLE = 4
_LOCATION_SECONDS = 10


class OutputLocations:
    """Remembers for a while where output is, so that following a file does not ask the scheduler each second."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[float, OutputLocation]] = {}

    async def get(self, control: SourceControl, job: Job, stream: OutputStream) -> OutputLocation:
        """Returns where the output is, and asks the controller only if the job has changed or the answer is old."""
        key = job.source, job.job, job.submission, job.status, job.since, job.activity, stream
        now = time.monotonic()
        self._known = {each: known for each, known in self._known.items() if known[0] > now}
        if key in self._known:
            return self._known[key][1]
        location = await control.controller.locate_output(job, stream)
        # A peek is good only while the job runs.
        if not location.peek:
            self._known[key] = now + _LOCATION_SECONDS, location
        return location


async def explain_wait(source: Source, job: Job) -> Analysis:
    """Says why a job is not running. The scheduler is asked only about a job that waits to start."""
    if job.status in (JobStatus.IDLE, JobStatus.BLOCKED, JobStatus.PREPARING):
        return await SourceControl(source, source.host.for_output).controller.explain_wait(job)
    because = f": {job.reason.rstrip('.')}" if job.reason else ", not waiting to start"
    return Analysis(summary=f"It is {job.status}{because}.")


async def read_chunk(
    locations: OutputLocations, source: Source, job: Job, stream: OutputStream, offset: int, follow: bool
) -> OutputChunk:
    """Reads the chunk of a job's output at this offset, which counts from the end if it is negative.

    With `follow`, output that can't be read yet gives an empty chunk rather than an error.
    """
    control = SourceControl(source, source.host.for_output)
    # Decided before the read, so that the last chunk has all that the job wrote.
    chunk = OutputChunk(submission=job.submission, live=job.status not in FINAL and job.status is not JobStatus.MISSING)
    location = await locations.get(control, job, stream)
    if location.path is None:
        if follow and chunk.live and not job.starts:
            # Its name can depend on how it starts.
            return chunk
        raise NoMatch(f"{job.job} keeps no {stream}, or its scheduler no longer says where.")
    if location.peek:
        try:
            chunk.data = await _peek(control, location.peek, offset)
        except SourceError:
            if not follow:
                raise
        chunk.offset, chunk.more = offset if offset >= 0 else None, len(chunk.data) == _PEEK_BYTES
        return chunk
    path = quote(location.path)
    start = f"size > {min(-offset, CHUNK_BYTES)} ? size - {min(-offset, CHUNK_BYTES)} : 0"
    if offset >= 0:
        # A job that starts again writes its file anew.
        start = f"size < {offset} ? 0 : {offset}"
    result = await control.shell.run(
        f"[ -f {path} ] || exit {_ABSENT}; [ -r {path} ] || exit {_UNREADABLE}\n"
        f"size=$(stat -Lc %s -- {path}) || exit; start=$(({start})); echo $start\n"
        f"dd if={path} skip=$start count={CHUNK_BYTES} bs=256K status=none iflag=skip_bytes,count_bytes,nonblock",
        doing=f"reading {stream}",
    )
    if result.code == _ABSENT:
        if chunk.live and (follow or not job.starts):
            return chunk
        raise NoMatch(f"The {stream} of {job.job}, {location.path}, is not there, or is not a file that you may reach.")
    if result.code == _UNREADABLE:
        raise Forbidden(f"The {stream} of {job.job}, {location.path}, is not yours to read.")
    if result.code:
        raise SourceError(f"Can't read {location.path}: {first_line(result.errors)}")
    position, _, chunk.data = result.output.partition(b"\n")
    chunk.offset, chunk.more = int(position), len(chunk.data) == CHUNK_BYTES
    return chunk


async def _peek(control: SourceControl, script: str, offset: int) -> bytes:
    """Reads from the machine that runs the job, with a script that prints the whole output."""
    cut = f"tail -c +{offset + 1} | head -c {_PEEK_BYTES}" if offset >= 0 else f"tail -c {min(-offset, CHUNK_BYTES)}"
    result = await control.controller.tools.run(
        f"{{ {script} || echo It failed. >&2; }} | {cut}", "the job's machine", _PEEK_SECONDS
    )
    # With a whole chunk in hand, it was we who stopped it.
    if result.errors.endswith("It failed.") and len(result.output) < _PEEK_BYTES:
        raise SourceError(f"Can't read it on the job's machine. {first_line(result.errors)}")
    return result.output
