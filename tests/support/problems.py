"""Makes jobs with a given story for the tests of problems, and follows the advice that a problem gives."""

import os
import shlex

from monitor.model.status import JobStatus
from monitor.rules.advice.diagnosis import diagnose
from monitor.rules.jobs.public_records import to_job
from monitor.rules.jobs.tracked import TrackedJob
from monitor.schedulers.htcondor.problems import PROBLEMS as HTCONDOR
from tests.support.daemon import eventually, jobtrail

MB, GB = 1024**2, 1024**3
OVER_MEMORY = (
    "Error from slot1_1@node1.example.org: Job has gone over cgroup memory limit of {limit} megabytes. "
    "Peak usage: {used} megabytes.  Consider resubmitting with a higher request_memory."
)
NO_INPUT = (
    "Transfer input files failure at access point ap while sending files to execution point slot1_5@ep. "
    "Details: reading from file {path}: (errno 2) No such file or directory"
)


def diagnosed(status, table=HTCONDOR, id="48.7", source="ap", **story):
    """Returns the public record of a job that has these fields of `TrackedJob`, with its problem."""
    job = TrackedJob.new(source, id, "1", 0)
    job.status = JobStatus(status)
    for name, value in story.items():
        setattr(job, name, value)
    job.problem = diagnose(job, table)
    return to_job(job)


def held_for(reason, code, subcode=0, **story):
    """Returns an HTCondor job that is in this hold."""
    return diagnosed("held", reason=reason, hold_code=code, hold_subcode=subcode, **story)


async def has_problem(daemon, job, kind, *, with_figure=False):
    """Waits until `--problem KIND` selects the job, and returns its problem."""

    async def find():
        found = (await daemon.jobs(job, problem=kind)).get(job)
        return found and (found.problem.next_request or not with_figure) and found.problem

    try:
        return await eventually(find, 180, 0.3)
    except AssertionError:
        raise AssertionError(f"not {kind}: {await daemon.jobs(job)}") from None


async def run_as_printed(daemon, command):
    """Runs a command word for word, with no terminal. It must succeed. Returns its stdout."""
    program, *words = shlex.split(command)
    done = await jobtrail(*words, env=os.environ | {"JOBTRAIL_SOCKET": str(daemon.socket)})
    assert (program, done.code) == ("jobtrail", 0), done
    return done.stdout.strip()


async def submit_again(daemon, workdir, *arguments):
    """Runs `jobtrail submit`, and returns the id that it prints."""
    return await run_as_printed(daemon, shlex.join(["jobtrail", "submit", "--workdir", workdir, *arguments]))


def advised_flags(problem):
    """Returns the flags that the advice for an ended job ends in."""
    return problem.advice.partition("next time: ")[2].split()
