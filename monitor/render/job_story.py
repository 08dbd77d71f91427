"""Puts a job's events, attempts and failed starts in one order, as the steps of its story."""

from datetime import datetime
from typing import NamedTuple

from monitor.model.records import ACTION, ALERT, Attempt, Event
from monitor.model.responses import JobDetails
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.render.formatting import format_rough_duration, format_size, status_detail
from monitor.render.job_facts import attempt_seconds
from monitor.rules.advice import sizing

# These say no more than the status that they lead to.
_PLAIN_CAUSES = (Cause.STARTED, Cause.TERMINATED, Cause.OBSERVED, Cause.HELD, Cause.REMOVED, Cause.SUSPENDED)


class Step(NamedTuple):
    """One thing that happened to a job."""

    time: datetime
    # The status that the job entered, or else "alert" or "action".
    kind: str
    title: str
    detail: str


def job_story(job: JobDetails) -> list[Step]:
    """Returns the steps, oldest first. The start of an attempt says where it ran, for how long, and what it used."""
    starts = [_attempt_step(job, number, attempt) for number, attempt in enumerate(job.attempts, 1)]
    steps = []
    for event in job.events:
        is_start = event.to == JobStatus.RUNNING and event.cause != Cause.RESUMED
        told = [start for start in starts if is_start and start.time <= event.time][-1:]
        steps += told or [_event_step(event)]
        starts = [start for start in starts if start not in told]
    # No event tells of a start that failed, or of an attempt that came and went between two polls.
    for each in job.failed_starts:
        starts.append(Step(each.time, "alert", f"Failed to start on {each.host or 'a host'}", each.reason or ""))
    for start in starts:
        steps.insert(sum(step.time <= start.time and step.kind not in FINAL for step in steps), start)
    return steps


def _attempt_step(job: JobDetails, number: int, attempt: Attempt) -> Step:
    title = f"Attempt {number} started" if len(job.attempts) > 1 else "Started"
    lasted = format_rough_duration(attempt_seconds(job, attempt))
    figures = [
        lasted and (f"ran for {lasted}" if attempt.ended_at else f"{lasted} so far"),
        attempt.cpu_seconds and f"{format_rough_duration(attempt.cpu_seconds)} of CPU",
        attempt.memory_bytes and f"{format_size(attempt.memory_bytes)} of memory",
    ]
    where = f" on {attempt.host}" if attempt.host else ""
    return Step(attempt.started_at, JobStatus.RUNNING, title + where, ", ".join(each for each in figures if each))


def _event_step(event: Event) -> Step:
    if event.type == ALERT:
        return Step(event.time, "alert", f"Alert: {(event.alert or '').replace('_', ' ')}", event.reason or "")
    if event.type == ACTION:
        return Step(event.time, "action", f"Policy {event.policy}", action_summary(event))
    status = (event.to or event.type).replace("_", " ")
    if event.cause is None or event.cause in _PLAIN_CAUSES:
        return Step(event.time, event.to or "alert", status.capitalize(), status_detail(event))
    title = event.cause.capitalize() + ("" if event.to in (JobStatus.IDLE, JobStatus.RUNNING) else f", and {status}")
    return Step(event.time, event.to or "alert", title, status_detail(event))


def action_summary(event: Event) -> str:
    """Returns what a policy did to a job, such as "released with --memory 4G"."""
    if event.result == "failed":
        return f"could not {event.action} it: {event.reason}"
    done = {"release": "released", "raise": "raised"}.get(event.action or "", event.action)
    flags = " ".join(sizing.flags(event.request))
    return f"{done}{f' as {event.rerun_as}' if event.rerun_as else ''}{f' with {flags}' if flags else ''}"
