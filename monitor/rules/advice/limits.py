"""Compares what a job used with what it asked for, and diagnoses a job that went over a limit."""

from collections.abc import Iterable
from typing import NamedTuple

from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.rules.advice import sizing
from monitor.rules.advice.problem_table import Reading
from monitor.rules.jobs.tracked import TrackedJob


class Resource(NamedTuple):
    """Something that a job can run out of."""

    name: str
    # Of `Request`.
    field: str


MEMORY, DISK, TIME = (
    Resource("memory", "memory_bytes"),
    Resource("disk", "disk_bytes"),
    Resource("time", "wall_seconds"),
)
RESOURCES = {ProblemKind.OUT_OF_MEMORY: MEMORY, ProblemKind.OUT_OF_DISK: DISK, ProblemKind.OUT_OF_TIME: TIME}
# How the advice begins where a larger request would help, but no figure is known.
ASK_FOR_MORE = "Ask for more"
# A job that asks for no disk is given the size of its input, and nearly every such job uses more.
_LEAST_DISK_REQUEST = 1024**2
# A scheduler counts a run from a little before the job executes, and measures memory only now and then.
_NEARLY = 0.9
_WELL_WITHIN = 0.5


def limit_passed(job: TrackedJob, suspects: Iterable[ProblemKind]) -> ProblemKind | None:
    """Returns which of these limits the job's last attempt went over, if that is exactly one."""
    passed = [kind for kind in suspects if _has_passed(job, RESOURCES[kind])]
    return passed[0] if len(passed) == 1 else None


def was_well_within(job: TrackedJob, reading: Reading) -> bool:
    """Returns whether the job's own figures show that it was nowhere near the limit that a reason's wording blames."""
    resource = RESOURCES[reading.kind]
    limit, used = _requested(job, resource), _last_used(job, resource)
    if resource.field in job.partial_usage:
        return False
    # A reason that has figures is a measurement too, and a later one.
    return bool(limit and used and used < _WELL_WITHIN * limit and not (reading.limit or reading.used))


def over_limit(job: TrackedJob, reading: Reading) -> Diagnosis:
    """Returns the diagnosis of a job that ran out of what the reading's kind names, with its next request."""
    resource = RESOURCES[reading.kind]
    name, field = resource
    nodes = job.requested_nodes if resource is MEMORY else None
    requested = sizing.per_part(_requested(job, resource), nodes)
    if resource is MEMORY:
        requested = job.requested_memory_per_node_bytes or requested
    each_node = " on each node" if nodes and nodes > 1 else ""
    is_fixed = not _was_stopped_at_request(job, resource, reading)
    limit = reading.limit or (None if is_fixed else requested)
    heading = f"over {name} limit"
    summary = f"{heading} of {sizing.in_words(field, limit)}{each_node}" if limit else heading
    if is_fixed:
        advice = (
            "A policy sets this limit, so the same work would meet it again. "
            f"Split the work, or ask for more {name} in the way that the policy provides."
        )
        return Diagnosis(reading.kind, heading, summary, advice)
    used = max(reading.used or 0, sizing.per_part(_most_used(job, resource), nodes) or 0)
    figure = sizing.raised(field, max(requested or 0, reading.limit or 0), used)
    request = Request(**{field: figure}) if figure else None
    can_release = job.status is JobStatus.HELD and reading.can_release
    if not figure:
        when = "at the release" if can_release else "next time"
        return Diagnosis(reading.kind, heading, summary, f"{ASK_FOR_MORE} {name} {when}, with --{name}.")
    amount = f"{sizing.in_words(field, figure)} of {'run time' if resource is TIME else name}{each_node}"
    if can_release:
        return Diagnosis(reading.kind, heading, summary, f"Ask for {amount}.", True, request)
    # A site's policy reads an attribute of its own, which --time sets only where the config names it.
    how = "Set the source's `time_attribute`, and ask" if reading.limit_is_request is None else "Ask"
    advice = f"{how} for {amount} next time: {' '.join(sizing.flags(request))}"
    return Diagnosis(reading.kind, heading, summary, advice, False, request)


def _has_passed(job: TrackedJob, resource: Resource) -> bool:
    requested = _requested(job, resource)
    if not requested or (resource is DISK and requested <= _LEAST_DISK_REQUEST):
        return False
    used = _last_used(job, resource)
    # A request for memory or disk can be a formula that comes to just what the job used.
    return used >= requested if resource is TIME else used > requested


def _was_stopped_at_request(job: TrackedJob, resource: Resource, reading: Reading) -> bool:
    """Returns whether the limit that stopped the job is its request, as far as the reason and the figures show."""
    if reading.limit_is_request is not None:
        return reading.limit_is_request
    requested = _requested(job, resource)
    if requested and reading.limit:
        return requested == reading.limit
    return bool(requested and _last_used(job, resource) >= _NEARLY * requested)


def _requested(job: TrackedJob, resource: Resource) -> int | None:
    requested: int | None = getattr(job, f"requested_{resource.field}")
    return requested


def _last_used(job: TrackedJob, resource: Resource) -> int:
    """Returns the use of the last attempt. That of an earlier one may have been under a smaller request."""
    if len(job.attempts) <= 1 and job.starts <= 1:
        return _most_used(job, resource)
    if not job.attempts:
        return 0
    last = job.attempts[-1]
    if resource is TIME:
        return round((last.ended_at or last.started_at) - last.started_at)
    return getattr(last, resource.field) or 0


def _most_used(job: TrackedJob, resource: Resource) -> int:
    """Returns the most that any one attempt was seen to use."""
    if resource is not TIME:
        return getattr(job, resource.field) or 0
    runs = [round(each.ended_at - each.started_at) for each in job.attempts if each.ended_at]
    # The job's own figure is the sum over its attempts.
    return max(runs) if runs and job.starts > 1 else max([job.wall_seconds or 0, *runs])
