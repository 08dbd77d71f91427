"""`jobtrail output`."""

import asyncio
import codecs
import re
import sys
from collections.abc import Sequence

import click

from monitor.cli import render
from monitor.cli.options import Selection, with_client, with_selection
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.control import OutputStream
from monitor.model.errors import NoMatch, UsageError
from monitor.model.ids import split_id
from monitor.model.packs import is_allocation
from monitor.model.records import Job
from monitor.model.selector import IdPattern
from monitor.model.status import FINAL
from monitor.model.text import printable

# Each one that is followed is read every second, perhaps from the machine that runs it.
MOST_FOLLOWED = 20


@click.command(epilog="Example: jobtrail output --batch scan --problem exit_code --stderr")
@with_selection
@click.option("--stderr", "is_stderr", is_flag=True, help="Print stderr, not stdout.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing until the jobs end.")
@with_client
async def output(client: Client, selection: Selection, is_stderr: bool, follow: bool) -> None:
    """Print the output of jobs, whether they are running or have ended. A pipe gets the exact bytes.

    Unless you name just one job, each job's output comes under a header with its id.
    """
    if not str(selection):
        raise click.UsageError("Say which jobs: give an ID, or a selector such as --batch NAME.")
    printer = _Printer(client, "stderr" if is_stderr else "stdout", follow)
    jobs = await _selected_jobs(client, selection)
    is_one_id = len(selection.selector.ids) == 1 and not selection.filters
    # The client also knows what to say of an id that no source has, or that two have.
    if is_one_id and (len(jobs) <= 1 or len({job.source for job in jobs}) > 1):
        await printer.print_one(selection.ids[0])
        return
    await warn_if_stale(client)
    if not jobs:
        raise NoMatch(f"No job matches {selection}. `jobtrail jobs` lists them all.")
    await printer.print_each(jobs)
    if not selection.filters and (unknown := _unknown_ids(selection, jobs)):
        raise NoMatch(f"No job matches {', '.join(map(str, unknown))}. `jobtrail jobs` lists them all.")


async def _selected_jobs(client: Client, selection: Selection) -> list[Job]:
    """Returns the selected jobs. If one of several ids is not known, the daemon first looks for it."""
    jobs = [job async for job in client.jobs(*selection.ids, **selection.filters)]
    if len(selection.selector.ids) > 1 and not selection.filters and (unknown := _unknown_ids(selection, jobs)):
        await client.refresh(ids=list(map(str, unknown)))
        return [job async for job in client.jobs(*selection.ids)]
    return [job for job in jobs if not is_allocation(job)] if selection.selector.for_counting().roles else jobs


def _unknown_ids(selection: Selection, jobs: Sequence[Job]) -> list[IdPattern]:
    known = set()
    for job in jobs:
        cluster, proc = split_id(job.job)
        known |= {(source, cluster, index) for source in (job.source, None) for index in (proc, None)}
    return [each for each in selection.selector.ids if (each.source, each.cluster, each.proc) not in known]


class _Printer:
    """Prints one stream of one job, or of several with a header wherever the job changes."""

    def __init__(self, client: Client, stream: OutputStream, follow: bool) -> None:
        self._client, self._stream, self._follow = client, stream, follow
        self._header: str | None = None
        self._is_line_open = False
        self._unread = 0

    async def print_one(self, id: str, header: str | None = None, submission: str | None = None) -> None:
        """Prints the output of the job with this id, which must be that submission if one is given."""
        # A character can be split between two chunks.
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace") if sys.stdout.isatty() else None
        is_first = True
        async for chunk in self._client._output_chunks(id, self._stream, self._follow):
            if submission not in (None, chunk.submission):
                raise NoMatch(f"The id {id} has passed to a later job, so the earlier one's output can't be read.")
            if chunk.data or is_first:
                self._write(header, _for_terminal(decoder.decode(chunk.data)) if decoder else chunk.data)
            if chunk.warning and is_first:
                render.warn(chunk.warning)
            is_first = False
        if decoder and (rest := decoder.decode(b"", final=True)):
            self._write(header, _for_terminal(rest))

    async def print_each(self, jobs: Sequence[Job]) -> None:
        """Prints these jobs' output. Raises NoMatch at the end if some could not be read."""
        followed = [job for job in jobs if self._follow and job.status not in FINAL]
        if len(followed) > MOST_FOLLOWED:
            raise UsageError(
                f"--follow takes up to {MOST_FOLLOWED} jobs that have not ended, and these are {len(followed):,}. "
                "Select fewer, or leave it out."
            )
        others = [job for job in jobs if job not in followed]
        # To look for the output of a waiting job would cost a question to its scheduler.
        started = [job for job in others if job.starts or job.exit_code is not None or job.signal]
        for job in started:
            await self._print_with_header(job)
        async with asyncio.TaskGroup() as tasks:
            for job in followed:
                tasks.create_task(self._print_with_header(job))
        if unstarted := len(others) - len(started):
            render.warn(f"Left out {unstarted:,} of {len(jobs):,} jobs, for not having started.")
        if self._unread:
            raise NoMatch(f"The {self._stream} of {self._unread:,} of {len(jobs):,} jobs could not be read.")

    async def _print_with_header(self, job: Job) -> None:
        name = f"{job.source}/{job.job}"
        try:
            await self.print_one(name, f"==> {printable(name)} <==", job.submission)
        except (NoMatch, PermissionError) as error:
            # A refusal that names no job is of this user, and would come again for each.
            if job.job not in str(error):
                raise
            self._unread += 1
            render.warn(str(error))

    def _write(self, header: str | None, data: bytes) -> None:
        if header != self._header:
            gap = "\n" * (self._is_line_open + (self._header is not None))
            self._header, data = header, f"{gap}{header}\n".encode() + data
        if data:
            self._is_line_open = not data.endswith(b"\n")
            sys.stdout.buffer.write(data)
            sys.stdout.flush()


def _for_terminal(text: str) -> bytes:
    """Returns the text with escapes for the characters that could steer a terminal."""
    return re.sub(r"[^\t\n\r]+", lambda run: printable(run[0]), text).encode(sys.stdout.encoding, "backslashreplace")
