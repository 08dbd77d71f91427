"""Output for people and for programs. Everything goes out as `Text`, so nobody's words are taken for markup."""

import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from msgspec import json
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from monitor.model.records import Event, Job
from monitor.model.reports import Health, Story
from monitor.model.status import JobStatus
from monitor.model.text import printable, printable_json

TABLE_ROWS = 500
_COLOURS = {
    "running": "cyan",
    "completed": "green",
    "up": "green",
    "failed": "bold red",
    "down": "bold red",
    "missing": "red",
    "held": "yellow",
    "suspended": "yellow",
    "removed": "magenta",
}
Cell = Text | str | None


def write(text: Text | Table | str) -> None:
    # In a pipe nothing is wrapped, so that grep sees whole lines.
    console = Console(width=None if sys.stdout.isatty() else 100_000, highlight=False)
    with console.capture() as captured:
        console.print(plain(text) if isinstance(text, str) else text, soft_wrap=not isinstance(text, Table))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def write_json(record: object) -> None:
    sys.stdout.buffer.write(printable_json(json.encode(record)).encode() + b"\n")


def warn(message: str) -> None:
    print(f"jobtrail: {printable(message)}", file=sys.stderr)


def progress_bar(shown: bool = True) -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    hidden = not (shown and sys.stderr.isatty())
    return Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, disable=hidden)


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style)


def coloured(word: str) -> Text:
    return plain(word, _COLOURS.get(word, ""))


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> Table:
    """Leaves out empty columns. Only the last, which holds free text, is wrapped."""
    rows = list(rows)
    kept = [index for index in range(len(headings)) if any(row[index] for row in rows)]
    grid = Table(box=None, pad_edge=False, show_header=any(headings), header_style="bold")
    for index in kept:
        grid.add_column(headings[index], no_wrap=index != len(headings) - 1, overflow="fold")
    for row in rows:
        grid.add_row(*(plain(cell) if isinstance(cell := row[index], str) else cell for index in kept))
    return grid


def when(time: datetime | None) -> str | None:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S") if time else None


def size(count: int | None) -> str | None:
    if count is None:
        return None
    power = min(max(count.bit_length() - 1, 0) // 10, 4)
    return f"{round(count / 1024**power, 1):g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def duration(seconds: int | None) -> str | None:
    return None if seconds is None else f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def detail(record: Job | Event) -> str:
    parts = [record.activity.replace("_", " ")] if isinstance(record, Job) and record.activity else []
    if record.signal is not None:
        name = f" ({signal.Signals(record.signal).name})" if record.signal in list(signal.Signals) else ""
        parts.append(f"signal {record.signal}{name}")
    elif record.exit_code is not None:
        parts.append(f"exit {record.exit_code}")
    return ", ".join([*parts, record.reason] if record.reason else parts)


def tally(counts: Mapping[str, int]) -> str:
    total = sum(counts.values())
    parts = ", ".join(f"{counts[status]:,} {status}" for status in JobStatus if counts.get(status))
    return f"{total:,} job{'' if total == 1 else 's'}: {parts}" if total else "No jobs."


def write_jobs(jobs: Sequence[Job], counts: Mapping[str, int]) -> None:
    """`jobs` may be only the first of those counted."""
    shown, several = jobs[:TABLE_ROWS], len({job.source for job in jobs}) > 1
    owners = len({job.owner for job in shown} - {None}) > 1
    rows = [
        [
            f"{job.source}/{job.job}" if several else job.job,
            coloured(job.status),
            when(job.since),
            job.owner if owners else None,
            _shortened(job.batch),
            _shortened(job.node),
            detail(job),
        ]
        for job in shown
    ]
    if rows:
        write(table(["JOB", "STATUS", "SINCE", "OWNER", "BATCH", "NODE", "DETAIL"], rows))
    cut = f". The first {TABLE_ROWS} are shown: narrow the selection, or use --json." if len(jobs) > TABLE_ROWS else ""
    write(tally(counts) + cut)


def _shortened(name: str | None) -> str | None:
    return f"{name[:39]}…" if name and len(name) > 40 else name


def write_event(event: Event) -> None:
    """Without rich's layout, as there can be a million of these."""
    if event.job:
        what, change = f"{event.source}/{event.job}", f"{event.from_ or 'new':>9} -> {event.to:<9}  {event.cause:<11}"
    else:
        what, change = event.source, event.type
    line = printable(f"{event.seq:>5}  {when(event.time)}  {what:<12} {change}  {detail(event)}").rstrip()
    if sys.stdout.isatty() and event.to:
        text = Text(line)
        text.highlight_regex(f"(?<=-> ){event.to} ", _COLOURS.get(event.to, "none"))
        write(text)
    else:
        print(line)


def write_story(story: Story) -> None:
    def against(used: str | None, requested: str | None) -> str:
        return ", ".join(filter(None, [used and f"{used} used", requested and f"{requested} requested"]))

    usage, request = story.usage, story.request
    moved = f"{size(usage.received_bytes)} in, {size(usage.sent_bytes)} out"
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
    why = f": {detail(story)}" if detail(story) else ""
    write(plain(f"{story.source}/{story.job} is ") + coloured(story.status) + plain(f" since {when(story.since)}{why}"))
    write("")
    write(table(["", ""], [[plain(name, "dim"), str(value)] for name, value in facts.items() if value]))
    if story.events:
        write("")
        rows = [[when(each.time), coloured(each.to or ""), each.cause, each.via, detail(each)] for each in story.events]
        write(table(["TIME", "STATUS", "CAUSE", "VIA", "DETAIL"], rows))


def write_health(health: Health, counts: Mapping[str, int]) -> None:
    write(f"jobtrail {health.version}, {health.last_seq:,} events. {tally(counts)}")
    if health.store_error:
        write(plain(health.store_error, "bold red"))
    write("")
    sources: list[list[Cell]] = [
        [each.name, coloured(each.status), when(each.last_poll) or "-", f"{each.logs:,}", size(each.unread_bytes),
         f"{each.damaged_events:,}"]
        for each in health.sources
    ]  # fmt: skip
    write(table(["SOURCE", "STATUS", "LAST POLL", "LOGS", "UNREAD", "DAMAGED EVENTS"], sources))
    for source in health.sources:
        for note in filter(None, [source.reason, *(f"{each.path}: {each.problem}" for each in source.problems)]):
            write(plain(f"{source.name}: {note}", "yellow"))
    if health.sinks:
        write("")
        sinks = [[sink.name, sink.type, f"{sink.lag:,}", sink.last_error] for sink in health.sinks]
        write(table(["SINK", "TYPE", "LAG", "LAST ERROR"], sinks))
