"""What evidence adds to a job besides its status. Hearing the same thing twice, or late, does no harm here."""

from functools import lru_cache

from msgspec.structs import astuple, replace

from monitor.model.observations import Observation
from monitor.model.records import Job, Request, Usage
from monitor.model.times import to_datetime

MAX_HOSTS = 1000
_NO_USAGE = Usage()
_OF_THE_STATUS = ("reason", "exit_code", "signal", "hold_code", "hold_subcode")


def add_details(job: Job, seen: Observation) -> None:
    if seen.labels:
        for name, value in seen.labels.items():
            if seen.via != "log" or getattr(job, name) is None:
                setattr(job, name, value)
    if seen.host and seen.host not in job.hosts and len(job.hosts) < MAX_HOSTS:
        job.hosts.append(seen.host)
    if seen.hosts:
        job.hosts = list(dict.fromkeys([*job.hosts, *seen.hosts]))[:MAX_HOSTS]
    if seen.usage:
        add_usage(job, seen.usage)
    if seen.request:
        job.request = _restated(job.request, seen.request)
    if seen.submitted is not None and job.submitted_at is None:
        job.submitted_at = to_datetime(seen.submitted)
    if seen.started is not None and (job.started_at is None or to_datetime(seen.started) < job.started_at):
        job.started_at = to_datetime(seen.started)
    if seen.starts > job.starts:
        job.starts = seen.starts


def add_usage(job: Job, usage: Usage) -> None:
    """Every figure is a peak or a running total, so the largest is the latest."""
    known = job.usage
    if known != _NO_USAGE:
        for name in Usage.__struct_fields__:
            if (old := getattr(known, name)) is not None and ((new := getattr(usage, name)) is None or new < old):
                usage = replace(usage, **{name: old})
    job.usage = usage


def explain_status(job: Job, seen: Observation) -> None:
    job.reason, job.exit_code, job.signal = seen.reason, seen.exit_code, seen.signal
    job.hold_code, job.hold_subcode = seen.hold_code, seen.hold_subcode


def explain_further(job: Job, seen: Observation, *, overrule: bool) -> None:
    """More evidence for the status that the job already has."""
    for name in _OF_THE_STATUS:
        if (value := getattr(seen, name)) is not None and (overrule or getattr(job, name) is None):
            setattr(job, name, value)


@lru_cache(maxsize=256)
def _restated(known: Request, stated: Request) -> Request:
    """The jobs of a cluster ask for the same, so they share the result."""
    given = zip(Request.__struct_fields__, astuple(stated), strict=True)
    return replace(known, **{name: value for name, value in given if value is not None})
