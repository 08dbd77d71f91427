"""Gives the advice for a job that a policy may be about to retry, which is to leave it alone."""

from msgspec.structs import replace

from monitor.model.records import Job

POLICY_ADVICE = "A policy is about to retry this if it safely can."


def as_undecided(job: Job) -> Job:
    """Returns the job's record with that advice in place of its own, and with no command."""
    problem = job.problem and replace(job.problem, advice=POLICY_ADVICE, advice_command=None, next_request=None)
    return replace(job, problem=problem)
