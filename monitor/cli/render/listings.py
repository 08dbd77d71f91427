"""What lists of jobs, events and the daemon's health look like to people."""

from collections.abc import Mapping, Sequence

from monitor.cli.render.formatting import format_counts, format_size, format_time, status_detail
from monitor.cli.render.streams import COLOURS, plain, terminal, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.records import ALERT, GROUP_FINISHED, TRANSITION, Event, Job
from monitor.model.responses import Health, SinkHealth

# In a terminal. A pipe gets them all.
TABLE_ROWS = 500
_WIDE = 100
_REJECTIONS_SHOWN = 3


def write_jobs(jobs: Sequence[Job], counts: Mapping[str, int]) -> None:
    """In a terminal, `jobs` may be only the first of those counted."""
    shown = jobs[:TABLE_ROWS] if terminal() else jobs
    sources, owners = len({job.source for job in jobs}) > 1, len({job.owner for job in shown} - {None}) > 1
    rows: list[list[Cell]] = [
        [
            f"{job.source}/{job.job}" if sources else job.job,
            job.status,
            _short(format_time(job.since)),
            job.owner if owners else None,
            job.batch,
            job.node,
            status_detail(job),
        ]
        for job in shown
    ]
    if rows:
        names = ["OWNER", "BATCH", "NODE"]
        write_table(["JOB", "STATUS", "SINCE", *names, "DETAIL"], rows, may_cut=names)
    write(format_counts(counts))
    if len(shown) < len(jobs):
        write(f"The first {TABLE_ROWS} are shown. Narrow the selection, or pipe it to see them all.")


def write_event(event: Event) -> None:
    what = f"{event.source}/{event.job}" if event.job else event.source
    start = f"{event.seq:>5}  {_short(format_time(event.time))}  {what:<12} "
    if event.type == TRANSITION:
        stress, style = f"-> {event.to}", COLOURS.get(event.to or "", "")
        change, note = f"{event.from_ or 'new':>9} {stress:<12}  {event.cause or '':<11}", status_detail(event)
    else:
        stress, style, note = _announcement(event)
        change = stress
    if not terminal():
        write(f"{start}{change}  {note}")
        return
    line = plain(f"{start}{change}  ")
    line.highlight_words([stress], style)
    write_with_note(line, plain(note))


def _announcement(event: Event) -> tuple[str, str, str]:
    """Its type, a style for that, and what it says."""
    if event.type == ALERT:
        return event.type, "yellow", ": ".join(filter(None, [event.alert, event.reason]))
    if event.type == GROUP_FINISHED:
        verdict, style = ("succeeded", "green") if event.success else ("failed", "bold red")
        return event.type, style, f"{event.kind} {event.name} {verdict}. {format_counts(event.counts or {})}"
    return event.type, COLOURS.get(event.type.rpartition(".")[2], ""), status_detail(event)


def _short(time: str | None) -> str | None:
    """A narrow terminal has better uses for the year's room."""
    console = terminal()
    return time[5:] if time and console and console.width < _WIDE else time


def write_health(health: Health, counts: Mapping[str, int]) -> None:
    write(f"jobtrail {health.version}, last seq {health.last_seq}. {format_counts(counts)}")
    if health.store_error:
        write(plain(health.store_error, "bold red"))
    write("")
    sources: list[list[Cell]] = [
        [each.name, each.status, format_time(each.last_poll) or "-", f"{each.logs:,}", format_size(each.unread_bytes),
         f"{each.damaged_events:,}"]
        for each in health.sources
    ]  # fmt: skip
    write_table(["SOURCE", "STATUS", "LAST POLL", "LOGS", "UNREAD", "DAMAGED EVENTS"], sources)
    for source in health.sources:
        for note in filter(None, [source.reason, *(f"{each.path}: {each.problem}" for each in source.problems)]):
            write(plain(f"{source.name}: {note}", "yellow"))
    if health.sinks:
        write("")
        sinks = [[sink.name, sink.type, f"{sink.lag:,}", _sink_state(sink)] for sink in health.sinks]
        write_table(["SINK", "TYPE", "LAG", "STATE"], sinks)
    for sink in health.sinks:
        if sink.warning:
            write_with_note(plain(f"{sink.name}: ", "bold red"), plain(sink.warning, "bold red"))
        for each in sink.rejections[-_REJECTIONS_SHOWN:]:
            about = f"event {each.seq}" + (f" of {each.job}" if each.job else "")
            write_with_note(plain(f"{sink.name}: ", "yellow"), plain(f"rejected {about}: {each.reason}", "yellow"))


def _sink_state(sink: SinkHealth) -> Cell:
    losses = [f"{count:,} {what}" for what, count in (("rejected", sink.rejected), ("dropped", sink.dropped)) if count]
    if sink.failing_since or (sink.last_error and not sink.rejections):
        since = f" since {_short(format_time(sink.failing_since))}" if sink.failing_since else ""
        return plain(", ".join([*losses, f"failing{since}: {sink.last_error}"]), "red")
    state = (
        f"digest at {_short(format_time(sink.digest_due))}"
        if sink.digest_due
        else "sending"
        if sink.lag
        else "up to date"
    )
    return plain(", ".join([state, *losses]), "yellow" if losses else "")
