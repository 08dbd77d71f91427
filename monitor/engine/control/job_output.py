"""A job's output, a piece at a time, and why it is not running."""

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

PIECE_BYTES = 4 * 1024 * 1024
# A peek starts from the first byte each time, so it takes larger steps.
_PEEK_BYTES, _PEEK_SECONDS = 16 * 1024 * 1024, 30
_ABSENT, _CLOSED = 3, 4
_PLACE_SECONDS = 10


class OutputLocations:
    """Remembers for a while where output is, so that following a file does not ask the scheduler each second."""

    def __init__(self) -> None:
        self._known: dict[tuple[object, ...], tuple[float, OutputLocation]] = {}

    async def of(self, access: SourceControl, job: Job, stream: OutputStream) -> OutputLocation:
        key, now = (job.source, job.job, job.submission, job.status, job.since, job.activity, stream), time.monotonic()
        self._known = {each: known for each, known in self._known.items() if known[0] > now}
        if key in self._known:
            return self._known[key][1]
        place = await access.controller.output(job, stream)
        # A peek is good only while the job runs.
        if not place.peek:
            self._known[key] = now + _PLACE_SECONDS, place
        return place


async def why(source: Source, job: Job) -> Analysis:
    if job.status in (JobStatus.IDLE, JobStatus.BLOCKED, JobStatus.PREPARING):
        return await SourceControl(source, source.host.for_output).controller.why(job)
    because = f": {job.reason.rstrip('.')}" if job.reason else ", not waiting to start"
    return Analysis(summary=f"It is {job.status}{because}.")


async def read(
    places: OutputLocations, source: Source, job: Job, stream: OutputStream, offset: int, follow: bool
) -> OutputChunk:
    """A negative offset counts from the end. To `follow` is to take what can't be read yet for nothing so far."""
    access = SourceControl(source, source.host.for_output)
    # Decided before the read, so that the last piece has all that the job wrote.
    piece = OutputChunk(submission=job.submission, live=job.status not in FINAL and job.status is not JobStatus.MISSING)
    place = await places.of(access, job, stream)
    if place.path is None:
        if follow and piece.live and not job.starts:
            # Its name can depend on how it starts.
            return piece
        raise NoMatch(f"{job.job} keeps no {stream}, or its scheduler no longer says where.")
    if place.peek:
        try:
            piece.data = await _peek(access, place.peek, offset)
        except SourceError:
            if not follow:
                raise
        piece.offset, piece.more = offset if offset >= 0 else None, len(piece.data) == _PEEK_BYTES
        return piece
    path = quote(place.path)
    start = f"size > {min(-offset, PIECE_BYTES)} ? size - {min(-offset, PIECE_BYTES)} : 0"
    if offset >= 0:
        # A job that starts again writes its file anew.
        start = f"size < {offset} ? 0 : {offset}"
    result = await access.shell.run(
        f"[ -f {path} ] || exit {_ABSENT}; [ -r {path} ] || exit {_CLOSED}\n"
        f"size=$(stat -Lc %s -- {path}) || exit; start=$(({start})); echo $start\n"
        f"dd if={path} skip=$start count={PIECE_BYTES} bs=256K status=none iflag=skip_bytes,count_bytes,nonblock",
        doing=f"reading {stream}",
    )
    if result.code == _ABSENT:
        if piece.live and (follow or not job.starts):
            return piece
        raise NoMatch(f"The {stream} of {job.job}, {place.path}, is not there, or is not a file that you may reach.")
    if result.code == _CLOSED:
        raise Forbidden(f"The {stream} of {job.job}, {place.path}, is not yours to read.")
    if result.code:
        raise SourceError(f"Can't read {place.path}: {first_line(result.errors)}")
    position, _, piece.data = result.output.partition(b"\n")
    piece.offset, piece.more = int(position), len(piece.data) == PIECE_BYTES
    return piece


async def _peek(access: SourceControl, script: str, offset: int) -> bytes:
    cut = f"tail -c +{offset + 1} | head -c {_PEEK_BYTES}" if offset >= 0 else f"tail -c {min(-offset, PIECE_BYTES)}"
    result = await access.run(f"{{ {script} || echo It failed. >&2; }} | {cut}", "the job's machine", _PEEK_SECONDS)
    # With a whole piece in hand, it was we who stopped it.
    if result.errors.endswith("It failed.") and len(result.output) < _PEEK_BYTES:
        raise SourceError(f"Can't read it on the job's machine. {first_line(result.errors)}")
    return result.output
