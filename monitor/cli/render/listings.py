"""Writes lists of jobs, single events and the daemon's health, for people to read."""

import os
import shlex
from collections.abc import Mapping, Sequence

from monitor.cli.render.streams import COLOURS, safe_text, terminal, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.records import ACTION, ALERT, GROUP_FINISHED, TRANSITION, Event, Job
from monitor.model.responses import Health, SinkHealth, SourceHealth
from monitor.model.run_times import running_seconds
from monitor.render.formatting import (
    format_command,
    format_counts,
    format_rough_duration,
    format_size,
    format_time,
    problem_and_detail,
    status_detail,
)
from monitor.render.job_story import action_summary
from monitor.render.params import brief_params, format_params
from monitor.rules.verdicts.nodes import is_dag_job

# The most jobs that are listed in a terminal. A pipe gets them all.
TABLE_ROWS = 500
# A terminal with fewer columns than this shows times without their year.
_WIDE_TERMINAL = 100
_WIDEST_COMMAND = 40
_OWNERS_SHOWN = 10
_REJECTIONS_SHOWN = 3


def write_jobs(jobs: Sequence[Job], counts: Mapping[str, int], now: float | None = None) -> None:
    """Writes a table of jobs and a line of counts. In a terminal, `jobs` may be only the first of those counted.

    With `now`, a running job shows its run time so far. An old log's jobs may have stopped long ago.
    """
    shown = jobs[:TABLE_ROWS] if terminal() else jobs
    has_many_sources = len({job.source for job in jobs}) > 1
    has_many_owners = len({job.owner for job in shown} - {None}) > 1
    params = brief_params(shown) if terminal() else [format_params(job.params) for job in shown]
    rows: list[list[Cell]] = [
        [
            f"{job.source}/{job.job}" if has_many_sources else job.job,
            job.status,
            fit_time(format_time(job.since)),
            job.owner if has_many_owners else None,
            job.batch,
            job.node,
            _command(job),
            its_params,
            _detail(job, now),
        ]
        for job, its_params in zip(shown, params, strict=True)
    ]
    if rows:
        names = ["OWNER", "BATCH", "NODE", "COMMAND", "PARAMS"]
        write_table(["JOB", "STATUS", "SINCE", *names, "DETAIL"], rows, may_cut=names)
    write(format_counts(counts))
    if len(shown) < len(jobs):
        write(f"The first {TABLE_ROWS} are shown. Narrow the selection, or pipe it to see them all.")


def write_allocations(allocations: Sequence[Job], counts: Mapping[str, int], now: float) -> None:
    """Writes a table of some allocations, if any are given, and a line of counts."""
    has_many_sources = len({job.source for job in allocations}) > 1
    rows: list[list[Cell]] = [
        [
            f"{job.source}/{job.job}" if has_many_sources else job.job,
            job.status,
            fit_time(format_time(job.since)),
            job.pack,
            _detail(job, now),
        ]
        for job in allocations
    ]
    if rows:
        write("")
        write_table(["ALLOCATION", "STATUS", "SINCE", "PACK", "DETAIL"], rows)
    write(format_counts(counts, "allocation"))


def _command(job: Job) -> str | None:
    """Returns a job's command. A terminal gets it without the program's folder, and cut if it is long."""
    # Nobody typed the long command of a DAG's own job.
    if is_dag_job(job):
        return None
    if not (job.command and terminal()):
        return format_command(job.command)
    # The parameters say how the jobs of a table differ, in less room than their arguments.
    arguments = [] if job.params else job.command[1:]
    text = format_command([os.path.basename(job.command[0]), *arguments]) or ""
    return text if len(text) <= _WIDEST_COMMAND else f"{text[: _WIDEST_COMMAND - 1]}…"


def _detail(job: Job, now: float | None) -> str:
    so_far = format_rough_duration(running_seconds(job, now)) if now else None
    return ", ".join(filter(None, [so_far and f"{so_far} so far", problem_and_detail(job)]))


def write_event(event: Event) -> None:
    """Writes one event as a line, in columns that line up with those of other events."""
    what = f"{event.source}/{event.job}" if event.job else event.source
    start = f"{event.seq:>5}  {fit_time(format_time(event.time))}  {what:<12} "
    if event.type == TRANSITION:
        highlighted = f"-> {event.to}"
        style = COLOURS.get(event.to or "", "")
        change = f"{event.from_ or 'new':>9} {highlighted:<12}  {event.cause or '':<11}"
        note = status_detail(event)
    else:
        highlighted = change = event.type
        style, note = _style_and_note(event)
    if not terminal():
        write(f"{start}{change}  {note}")
        return
    line = safe_text(f"{start}{change}  ")
    line.highlight_words([highlighted], style)
    write_with_note(line, safe_text(note))


def _style_and_note(event: Event) -> tuple[str, str]:
    """Returns the style for the type of an event that is no transition, and the text that follows the type."""
    if event.type == ALERT:
        return "yellow", ": ".join(filter(None, [event.alert, event.reason]))
    if event.type == ACTION:
        subject = f"the unmade jobs of cluster {event.name}, " if event.name else ""
        because = f" ({event.problem.kind})" if event.problem else ""
        return (
            "bold red" if event.result == "failed" else "cyan",
            f"{event.policy}: {subject}{action_summary(event)}{because}",
        )
    if event.type == GROUP_FINISHED:
        verdict, style = ("succeeded", "green") if event.success else ("failed", "bold red")
        return style, f"{event.kind} {event.name} {verdict}. {format_counts(event.counts or {})}"
    return COLOURS.get(event.type.rpartition(".")[2], ""), status_detail(event)


def fit_time(text: str | None) -> str | None:
    """Returns a formatted time without its year if the terminal is narrow, and otherwise whole."""
    console = terminal()
    return text[5:] if text and console and console.width < _WIDE_TERMINAL else text


def write_health(health: Health, counts: Mapping[str, int], allocations: Mapping[str, int] | None = None) -> None:
    """Writes what `jobtrail status` shows: the counts of jobs by status, then the sources, then the sinks."""
    write(f"jobtrail {health.version}, last seq {health.last_seq}. {format_counts(counts)}")
    if allocations:
        write(format_counts(allocations, "allocation"))
    if health.store_error:
        write(safe_text(health.store_error, "bold red"))
    if health.damaged_records:
        damaged = ", ".join(health.damaged_records)
        write(safe_text(f"These stored records are damaged: {damaged}. The rest are served.", "red"))
    write("")
    _write_sources(health.sources)
    if health.sinks:
        write("")
        _write_sinks(health.sinks)


def _write_sources(sources: Sequence[SourceHealth]) -> None:
    rows: list[list[Cell]] = [
        [
            source.name,
            source.status,
            format_time(source.last_poll) or "-",
            f"{source.logs:,}",
            format_size(source.unread_bytes),
            f"{source.damaged_events:,}",
        ]
        for source in sources
    ]
    write_table(["SOURCE", "STATUS", "LAST POLL", "LOGS", "UNREAD", "DAMAGED EVENTS"], rows)
    for source in sources:
        if source.reason:
            write(safe_text(f"{source.name}: {source.reason}", "yellow"))
        for log in source.problems:
            write(safe_text(f"{source.name}: {log.path}: {log.problem}", "yellow"))


def _write_sinks(sinks: Sequence[SinkHealth]) -> None:
    rows = [[sink.name, sink.type, f"{sink.lag:,}", _sink_state(sink)] for sink in sinks]
    write_table(["SINK", "TYPE", "LAG", "STATE"], rows)
    for sink in sinks:
        _write_recipients(sink)
        if sink.warning and not sink.failing_recipients:
            write_with_note(safe_text(f"{sink.name}: ", "bold red"), safe_text(sink.warning, "bold red"))
        for rejection in sink.rejections[-_REJECTIONS_SHOWN:]:
            of_job = f" of {rejection.job}" if rejection.job else ""
            note = f"rejected event {rejection.seq}{of_job}: {rejection.reason}"
            write_with_note(safe_text(f"{sink.name}: ", "yellow"), safe_text(note, "yellow"))
        if sink.kept:
            kept = f"{sink.kept:,} rejected {'event is' if sink.kept == 1 else 'events are'} kept"
            command = f"jobtrail sink resend {shlex.quote(sink.name)}"
            write(safe_text(f"{sink.name}: {kept}. To send again: {command}", "yellow"))


def _write_recipients(sink: SinkHealth) -> None:
    """Writes who is not getting their messages from a sink that sends to each owner."""
    for each in sink.failing_recipients:
        note = f"failing for {each.owner} since {fit_time(format_time(each.since))}: {each.error} {each.warning or ''}"
        write_with_note(safe_text(f"{sink.name}: ", "red"), safe_text(note.rstrip(), "red"))
    unsent = [f"{sink.no_owner:,} with no known owner"] if sink.no_owner else []
    if owners := sorted(sink.no_recipient, key=lambda owner: -sink.no_recipient[owner]):
        more = f" and {len(owners) - _OWNERS_SHOWN:,} more" if len(owners) > _OWNERS_SHOWN else ""
        unsent.append(
            f"{sum(sink.no_recipient.values()):,} with no recipient ({', '.join(owners[:_OWNERS_SHOWN])}{more})"
        )
    if unsent:
        note = f"events sent to nobody: {', '.join(unsent)}"
        write_with_note(safe_text(f"{sink.name}: ", "yellow"), safe_text(note, "yellow"))


def _sink_state(sink: SinkHealth) -> Cell:
    """Returns what a sink is doing, with the numbers of events that it has rejected or dropped."""
    losses = [f"{count:,} {what}" for what, count in (("rejected", sink.kept), ("dropped", sink.dropped)) if count]
    if sink.failing_recipients:
        return safe_text(", ".join([*losses, "failing for some owners"]), "red")
    if sink.failing_since or (sink.last_error and not sink.rejections):
        since = f" since {fit_time(format_time(sink.failing_since))}" if sink.failing_since else ""
        return safe_text(", ".join([*losses, f"failing{since}: {sink.last_error}"]), "red")
    if sink.digest_due:
        state = f"digest at {fit_time(format_time(sink.digest_due))}"
    else:
        state = "sending" if sink.lag else "up to date"
    return safe_text(", ".join([state, *losses]), "yellow" if losses else "")
