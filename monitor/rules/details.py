"""What evidence adds to a job besides its status. Hearing the same thing twice, or late, does no harm here."""

from msgspec.structs import astuple, replace

from monitor.model.evidence import Observation
from monitor.model.records import Job, Request, Usage
from monitor.model.times import moment

MAX_HOSTS = 1000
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
        stated = zip(Request.__struct_fields__, astuple(seen.request), strict=True)
        job.request = replace(job.request, **{name: value for name, value in stated if value is not None})
    if seen.submitted is not None and job.submitted_at is None:
        job.submitted_at = moment(seen.submitted)
    if seen.started is not None and (job.started_at is None or seen.started < job.started_at.timestamp()):
        job.started_at = moment(seen.started)
    if seen.starts > job.starts:
        job.starts = seen.starts


def add_usage(job: Job, usage: Usage) -> None:
    """Every figure is a peak or a running total, so the largest is the latest."""
    figures = zip(Usage.__struct_fields__, astuple(usage), astuple(job.usage), strict=True)
    larger = {name: new for name, new, old in figures if new is not None and (old is None or new > old)}
    if larger:
        job.usage = replace(job.usage, **larger)


def explain_status(job: Job, seen: Observation) -> None:
    for name in _OF_THE_STATUS:
        setattr(job, name, getattr(seen, name))


def explain_further(job: Job, seen: Observation, *, overrule: bool) -> None:
    """More evidence for the status that the job already has."""
    for name in _OF_THE_STATUS:
        if (value := getattr(seen, name)) is not None and (overrule or getattr(job, name) is None):
            setattr(job, name, value)
