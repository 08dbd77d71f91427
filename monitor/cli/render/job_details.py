"""Writes all that is known of one job, for `jobtrail show`."""

from collections.abc import Sequence

from monitor.cli.render.sample_drawing import write_samples
from monitor.cli.render.streams import coloured, safe_text, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.dags import DagResult
from monitor.model.problems import ProblemKind
from monitor.model.records import ACTION, Attempt, Event, Problem
from monitor.model.responses import JobDetails
from monitor.render.dag_results import dag_lines
from monitor.render.formatting import (
    format_duration,
    format_size,
    format_time,
    pluralize,
    status_detail,
)
from monitor.render.job_facts import attempt_end, attempt_seconds, job_facts, success_exit_code_note, try_origin
from monitor.render.job_story import action_summary


def write_job_details(job: JobDetails, dag_result: DagResult | None) -> None:
    """Writes a job's status with any advice, and then its facts, tries, events, attempts, failed starts and samples."""
    detail = status_detail(job)
    since = f" since {format_time(job.since)}{': ' if detail else ''}"
    headline = safe_text(f"{job.source}/{job.job} is ") + coloured(job.status) + safe_text(since)
    write_with_note(headline, safe_text(detail))
    # A DAG's exit code only follows from what its nodes did.
    if job.problem and not (dag_result and job.problem.kind == ProblemKind.EXIT_CODE):
        _write_problem(job.problem)
    if job.allocation_note:
        write_with_note(safe_text(""), safe_text(job.allocation_note))
    for line in dag_lines(dag_result) if dag_result else ():
        write(line)
    if note := success_exit_code_note(job):
        write(note)
    write("")
    write_table(["", ""], [[safe_text(name, "dim"), str(value)] for name, value in job_facts(job).items() if value])
    if job.tries:
        write("")
        _write_tries(job)
    if job.events:
        write("")
        write_table(["TIME", "STATUS", "CAUSE", "VIA", "DETAIL"], map(_event_row, job.events))
    if job.attempts:
        write("")
        _write_attempts(job)
    if job.failed_starts:
        _write_failed_starts(job)
    write_samples(job)


def write_excerpt(heading: str, lines: Sequence[str]) -> None:
    """Writes some lines of another program's text, such as a job's stderr, indented under a heading."""
    write("")
    write(safe_text(heading, "bold"))
    for line in lines:
        write(f"  {line.rstrip().expandtabs()}")


def _event_row(event: Event) -> list[Cell]:
    time = format_time(event.time)
    if event.type == ACTION:
        return [time, event.type, event.action, "policy", f"{event.policy}: {action_summary(event)}"]
    return [time, event.to or event.type, event.cause or event.alert, event.via, status_detail(event)]


def _write_problem(problem: Problem) -> None:
    write_with_note(safe_text(f"Problem ({problem.kind}): ", "bold"), safe_text(problem.summary, "bold"))
    if problem.advice:
        write_with_note(safe_text(""), safe_text(problem.advice))
    if problem.advice_command:
        write(safe_text(f"  {problem.advice_command}", "bold"))


def _write_tries(job: JobDetails) -> None:
    rows: list[list[Cell]] = [
        [
            str(each.try_number),
            each.job,
            try_origin(each),
            format_size(each.request.memory_bytes),
            format_duration(each.request.wall_seconds),
            coloured(each.status),
            each.problem.summary if each.problem else status_detail(each),
        ]
        for each in job.tries
    ]
    write_table(["TRY", "JOB", "MADE BY", "MEMORY", "TIME", "STATUS", "DETAIL"], rows, right=["MEMORY", "TIME"])


def _write_attempts(job: JobDetails) -> None:
    figures = ["LASTED", "CPU", "MEMORY", "DISK"]
    rows = [_attempt_row(job, attempt) for attempt in job.attempts]
    # The empty last column keeps END from being wrapped as free text.
    write_table(["ATTEMPT", "HOST", *figures, "END", ""], rows, may_cut=["HOST"], right=figures)


def _attempt_row(job: JobDetails, attempt: Attempt) -> list[Cell]:
    start_without_year = (format_time(attempt.started_at) or "").partition("-")[2]
    return [
        start_without_year,
        attempt.host or "unknown",
        format_duration(attempt_seconds(job, attempt)) or "-",
        format_duration(attempt.cpu_seconds),
        format_size(attempt.memory_bytes),
        format_size(attempt.disk_bytes),
        coloured(attempt_end(job, attempt) or "unknown"),
        None,
    ]


def _write_failed_starts(job: JobDetails) -> None:
    shown = len(job.failed_starts)
    latest = f", of which the latest {shown} are" if job.failed_start_count > shown else ""
    write("")
    write(safe_text(f"{pluralize(job.failed_start_count, 'failed start')}{latest}:", "bold"))
    rows = [[format_time(each.time), each.host or "unknown", each.reason] for each in job.failed_starts]
    write_table(["TIME", "HOST", "REASON"], rows, may_cut=["HOST"])
