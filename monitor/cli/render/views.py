"""What each kind of record looks like to people."""

from collections.abc import Mapping, Sequence

from monitor.cli.render.streams import coloured, plain, terminal, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.cli.render.words import detail, duration, size, tally, when
from monitor.model.records import Event, Job
from monitor.model.reports import Health, Story
from monitor.model.text import printable

# In a terminal. A pipe gets them all.
TABLE_ROWS = 500
_WIDE = 100


def write_jobs(jobs: Sequence[Job], counts: Mapping[str, int]) -> None:
    """In a terminal, `jobs` may be only the first of those counted."""
    shown = jobs[:TABLE_ROWS] if terminal() else jobs
    sources, owners = len({job.source for job in jobs}) > 1, len({job.owner for job in shown} - {None}) > 1
    rows: list[list[Cell]] = [
        [
            f"{job.source}/{job.job}" if sources else job.job,
            coloured(job.status),
            _short(when(job.since)),
            job.owner if owners else None,
            job.batch,
            job.node,
            detail(job),
        ]
        for job in shown
    ]
    if rows:
        names = ["OWNER", "BATCH", "NODE"]
        write_table(["JOB", "STATUS", "SINCE", *names, "DETAIL"], rows, may_cut=names)
    write(tally(counts))
    if len(shown) < len(jobs):
        write(f"The first {TABLE_ROWS} are shown. Narrow the selection, or pipe it to see them all.")


def write_event(event: Event) -> None:
    what = f"{event.source}/{event.job}" if event.job else event.source
    start = f"{event.seq:>5}  {_short(when(event.time))}  {what:<12} "
    change = f"{event.from_ or 'new':>9} -> {event.to:<9}  {event.cause or '':<11}" if event.to else event.type
    if not terminal():
        # Without rich, as there can be a million of these.
        print(printable(f"{start}{change}  {detail(event)}").rstrip())
        return
    line = plain(f"{start}{change}  ")
    if event.to:
        line.highlight_words([f"-> {event.to}"], coloured(event.to).style)
    write_with_note(line, plain(detail(event)))


def _short(time: str | None) -> str | None:
    """A narrow terminal has better uses for the year's room."""
    console = terminal()
    return time[5:] if time and console and console.width < _WIDE else time


def write_story(story: Story) -> None:
    def against(used: str | None, requested: str | None) -> str:
        return ", ".join(filter(None, [used and f"{used} used", requested and f"{requested} requested"]))

    usage, request = story.usage, story.request
    moved = f"{size(usage.received_bytes) or '?'} in, {size(usage.sent_bytes) or '?'} out"
    facts = {
        "owner": story.owner,
        "account": story.account,
        "batch": story.batch,
        "dag": story.dag,
        "node": story.node,
        "hold code": story.hold_code is not None and f"{story.hold_code}, subcode {story.hold_subcode or 0}",
        "submitted": when(story.submitted_at),
        "started": when(story.started_at),
        "ended": when(story.ended_at),
        "starts": story.starts,
        "hosts": ", ".join(story.hosts),
        "run time": against(duration(usage.wall_seconds), duration(request.wall_seconds)),
        "cpu": against(duration(usage.cpu_seconds), str(request.cpus) if request.cpus else None),
        "gpus": request.gpus and f"{request.gpus} requested",
        "memory": against(size(usage.memory_bytes), size(request.memory_bytes)),
        "disk": against(size(usage.disk_bytes), size(request.disk_bytes)),
        "transfer": (usage.received_bytes or usage.sent_bytes) and moved,
        "workdir": story.workdir,
        "log": story.log,
        "stdout": story.stdout,
        "stderr": story.stderr,
    }
    since = f" since {when(story.since)}{': ' if detail(story) else ''}"
    headline = plain(f"{story.source}/{story.job} is ") + coloured(story.status) + plain(since)
    write_with_note(headline, plain(detail(story)))
    write("")
    write_table(["", ""], [[plain(name, "dim"), str(value)] for name, value in facts.items() if value])
    if story.events:
        write("")
        rows: list[list[Cell]] = [
            [when(each.time), coloured(each.to or each.type), each.cause, each.via, detail(each)]
            for each in story.events
        ]
        write_table(["TIME", "STATUS", "CAUSE", "VIA", "DETAIL"], rows)


def write_health(health: Health, counts: Mapping[str, int]) -> None:
    write(f"jobtrail {health.version}, last seq {health.last_seq}. {tally(counts)}")
    if health.store_error:
        write(plain(health.store_error, "bold red"))
    write("")
    sources: list[list[Cell]] = [
        [each.name, coloured(each.status), when(each.last_poll) or "-", f"{each.logs:,}", size(each.unread_bytes),
         f"{each.damaged_events:,}"]
        for each in health.sources
    ]  # fmt: skip
    write_table(["SOURCE", "STATUS", "LAST POLL", "LOGS", "UNREAD", "DAMAGED EVENTS"], sources)
    for source in health.sources:
        for note in filter(None, [source.reason, *(f"{each.path}: {each.problem}" for each in source.problems)]):
            write(plain(f"{source.name}: {note}", "yellow"))
    if health.sinks:
        write("")
        sinks = [[sink.name, sink.type, f"{sink.lag:,}", sink.last_error] for sink in health.sinks]
        write_table(["SINK", "TYPE", "LAG", "LAST ERROR"], sinks)
