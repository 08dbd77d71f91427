"""Keeps the ends of jobs on a server with job history off, where a job leaves no record.

A job that we submit there writes its exit status to a file that is named after it, in the user's home folder. Removing
a job writes a second file.
"""

import re
from collections.abc import Iterable, Sequence
from shlex import quote

from monitor.model.errors import SourceError
from monitor.model.records import Job, Usage
from monitor.model.status import JobStatus
from monitor.schedulers.job_records import submit_time
from monitor.schedulers.pbs import states
from monitor.schedulers.pbs.records import DELETED, PbsRecord
from monitor.schedulers.pbs.states import Ending
from monitor.schedulers.pbs.tools import XARGS, PbsTools, Server
from monitor.schedulers.tools import error_text

STOPPED = "stopped by qdel, or for going over a limit"
_KEPT_DAYS = 30
# By how much a node's clock may be behind the server's.
_CLOCK_SLACK_SECONDS = 5
_END = re.compile(r"^([\d\[\]]+):(exited|stopped) (\d{1,3}) (\d{1,12}) (\d{1,12}) (\S+)$", re.MULTILINE)
_REMOVAL = re.compile(r"^([\d\[\]]+)\.removed:(\d{1,12})$", re.MULTILINE)


def prepare_command(server: Server) -> str:
    """Returns a shell command that makes the folder, and deletes the old files in it."""
    return f"mkdir -p {_folder(server)} && find {_folder(server)} -type f -mtime +{_KEPT_DAYS} -delete"


def first_lines(server: Server) -> list[str]:
    """Returns the lines with which a job's script forgets any earlier run's end, and notes a failure to start."""
    status, now = 128 + states.NO_FILES_SIGNAL, "$(command -p date +%s)"
    note = f'echo "exited {status} {now} {now} $(command -p uname -n)" >"$jobtrail_end"; exit {status}'
    return [
        f'jobtrail_end={_folder(server)}/"${{PBS_JOBID%%.*}}"',
        'command -p rm -f "$jobtrail_end"',
        f"trap {quote(note)} {states.NO_FILES_SIGNAL}",
    ]


# These two go around the line that becomes the job's command. PBS sends SIGTERM to every process of a job.
BEFORE_COMMAND = "jobtrail_began=$(command -p date +%s) jobtrail_how=exited\ntrap jobtrail_how=stopped TERM\n("
AFTER_COMMAND = """)
set -- $? "$(command -p date +%s) $(command -p uname -n)"
echo "$jobtrail_how $1 $jobtrail_began $2" >"$jobtrail_end"
exit $1
"""


async def note_removals(pbs: PbsTools, server: Server, jobs: Iterable[str]) -> None:
    """Notes that these jobs are about to be removed."""
    loop = f"for job in {' '.join(map(quote, jobs))}; do echo $now >$job.removed; done"
    await pbs.run(f"{prepare_command(server)} && cd {_folder(server)} && now=$(date +%s) && {loop}", "the shell")


async def forget_removals(pbs: PbsTools, server: Server, jobs: Iterable[str]) -> None:
    """Takes back the notes of jobs that were not removed after all."""
    names = quote(" ".join(f"{job}.removed" for job in jobs))
    await pbs.run(f"cd {_folder(server)} && echo {names} | {XARGS} rm -f", "rm")


async def read(pbs: PbsTools, server: Server, jobs: Sequence[Job]) -> list[PbsRecord]:
    """Returns a record of the end of each of these jobs that has one on file. They must have left the queue."""
    if not jobs:
        return []
    names = quote(" ".join(f"{job.job} {job.job}.removed" for job in jobs))
    result = await pbs.run(f"cd {_folder(server)} || exit 0; echo {names} | {XARGS} grep -sH ''; :", "grep")
    if result.code:
        raise SourceError(f"Can't read the files in which jobs note their ends: {error_text(result)}")
    text = result.output.decode(errors="replace")
    ends, removals = {end[1]: end for end in _END.finditer(text)}, dict(_REMOVAL.findall(text))
    return [record for job in jobs if (record := _record(job, ends.get(job.job), int(removals.get(job.job, 0))))]


def _record(job: Job, end: re.Match[str] | None, removed_at: int) -> PbsRecord | None:
    record = PbsRecord(job=job.job, state="F", status=None, submitted=submit_time(job), restarts=job.starts)
    ending = Ending(JobStatus.REMOVED, DELETED) if removed_at >= record.submitted else None
    record.ended = removed_at
    # An older file is of an earlier job with this id, or of a run that was stopped for a requeue.
    is_waiting_again = end and end[2] == "stopped" and job.starts and job.status in (JobStatus.IDLE, JobStatus.HELD)
    if end and int(end[4]) + _CLOCK_SLACK_SECONDS >= record.submitted and not is_waiting_again:
        record.started, record.ended, record.nodes = int(end[4]), int(end[5]), job.hosts[-1:] or [end[6]]
        is_known_run = job.status in (JobStatus.RUNNING, JobStatus.SUSPENDED)
        record.restarts, record.usage = job.starts - is_known_run, Usage(wall_seconds=record.ended - record.started)
        began, limit = job.since.timestamp() if job.status is JobStatus.RUNNING else record.started, job.request
        if end[2] == "exited":
            ending = states.ending_of(int(end[3]), opens_files=True)
        elif not ending and limit.wall_seconds and record.ended - began >= limit.wall_seconds:
            ending = Ending(JobStatus.FAILED, "timeout")
        ending = ending or Ending(JobStatus.REMOVED, STOPPED)
    if ending is None:
        return None
    record.status, record.reason, record.exit_code, record.signal = ending
    return record


def _folder(server: Server) -> str:
    """Returns a word of shell for the folder. Servers that share the home folders use the same ids."""
    return f'"$HOME"/.jobtrail/pbs-ends/{quote(server.name)}'
