"""What a report says, in words that the terminal and the page share."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from monitor.cli.render.formatting import format_rough_duration, format_size, format_time, pluralize
from monitor.model.report import CauseSummary, Distribution, Report, Resources, ResourceUse

# Of causes, hosts and batches. JSON has them all.
ROWS = 10
_HOSTS_NAMED = 3
_UNKNOWN = "unknown"
_LOSSES = {"evicted": "evictions", "interrupted": "interruptions", "held": "holds", "retried": "retries"}

Formatter = Callable[[float], str | None]


class Section(NamedTuple):
    """One table of a report, with the notes below it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | None]]
    # The headings of the columns that hold figures.
    figures: Sequence[str]
    notes: Sequence[str] = ()


def period(report: Report) -> str | None:
    """Returns the time that a report covers, in words."""
    if not (report.began_at and report.changed_at):
        return None
    length = format_rough_duration((report.changed_at - report.began_at).total_seconds())
    return f"{format_time(report.began_at)} to {format_time(report.changed_at)} ({length})"


def dag_results(report: Report) -> list[str]:
    """Returns a sentence on the result of each DAG."""
    return [f"DAG {name} is {status}." for name, status in list(report.dags.items())[:ROWS]] + _more(report.dags, "DAG")


def sections(report: Report) -> Iterator[Section]:
    """Yields the report's tables in the order that they are shown."""
    for title, causes in ("Failures", report.failures), ("Holds", report.holds), ("Removals", report.removals):
        if causes:
            yield _causes_section(title, causes)
    if report.hosts:
        yield _hosts(report)
    yield _times(report)
    yield _losses(report)
    yield _resources(report.resources)
    yield _requests(report)


def _more(items: Sequence[object] | dict[str, str], noun: str) -> list[str]:
    return [f"And {pluralize(len(items) - ROWS, f'more {noun}')}; --json has them all."] if len(items) > ROWS else []


def _causes_section(title: str, causes: Sequence[CauseSummary]) -> Section:
    def hosts(cause: CauseSummary) -> str:
        named = [f"{host} ({count:,})" for host, count in list(cause.hosts.items())[:_HOSTS_NAMED]]
        return ", ".join(named) + (f", {len(cause.hosts) - len(named):,} more" if len(cause.hosts) > len(named) else "")

    shown, is_hold = causes[:ROWS], title == "Holds"
    again = any(each.count > each.jobs for each in shown)
    rows = [
        [
            f"{each.jobs:,}",
            f"{each.count:,}" if again else None,
            f"{each.current:,}" if is_hold else None,
            each.example,
            hosts(each),
            each.cause,
        ]
        for each in shown
    ]
    notes = [each.advice for each in shown if each.advice] + _more(causes, "cause")
    headings = ["JOBS", "TIMES", "STILL HELD", "SUCH AS", "HOSTS", "CAUSE"]
    return Section(title, headings, rows, headings[:3], list(dict.fromkeys(notes)))


def _hosts(report: Report) -> Section:
    rows = [
        [each.host, *(f"{count:,}" for count in (each.attempts, each.completed, each.failed, each.held, each.evicted))]
        for each in report.hosts[:ROWS]
    ]
    headings = ["HOST", "ATTEMPTS", "COMPLETED", "FAILED", "HELD", "EVICTED"]
    return Section("Hosts", headings, rows, headings[1:], _more(report.hosts, "host"))


def _times(report: Report) -> Section:
    def row(name: str, spread: Distribution | None) -> list[str | None]:
        if not spread:
            return [name, "0", *[_UNKNOWN] * 5]
        return [
            name,
            f"{spread.jobs:,}",
            *map(format_rough_duration, (spread.min, spread.p50, spread.p90, spread.p99, spread.max)),
        ]

    headings = ["TIME", "JOBS", "MIN", "MEDIAN", "P90", "P99", "MAX"]
    return Section(
        "Times", headings, [row("queue", report.queue_seconds), row("run", report.run_seconds)], headings[1:]
    )


def _losses(report: Report) -> Section:
    rows, notes = [], []
    for loss in report.lost:
        is_measured = loss.unmeasured < loss.attempts
        share = f"{loss.seconds / report.slot_seconds:.1%}" if report.slot_seconds and is_measured else None
        lost = f"{'over ' if loss.unmeasured else ''}{format_rough_duration(loss.seconds)}" if is_measured else _UNKNOWN
        rows.append([_LOSSES.get(loss.cause, loss.cause), f"{loss.attempts:,}", lost, share])
    if not rows:
        notes.append("No job is known to have been evicted or cut short.")
    headings = ["LOST TO", "ATTEMPTS", "TIME", "OF SLOT TIME"]
    return Section("Time lost", headings, rows, headings[1:], notes)


def percent(share: float | None) -> str | None:
    return None if share is None else "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _number(figure: float) -> str:
    return f"{round(figure, 2):g}"


def _bytes(figure: float) -> str | None:
    return format_size(round(figure))


def _resources(resources: Resources) -> Section:
    def row(name: str, use: ResourceUse, words: Formatter) -> list[str | None]:
        used, asked = use.used, use.requested
        requested = (
            " to ".join(dict.fromkeys(words(each) or "" for each in (asked.min, asked.max))) if asked else _UNKNOWN
        )
        figures = [words(each) for each in (used.p50, used.p90, used.max)] if used else [_UNKNOWN] * 3
        share = percent(use.share) or _UNKNOWN
        return [name, requested, *figures, share, f"{use.over:,}" if use.over or use.share is not None else "-"]

    rows = [row("cpus", resources.cpus, _number), row("memory", resources.memory_bytes, _bytes)]
    rows.append(row("disk", resources.disk_bytes, _bytes))
    if resources.gpus.requested:
        rows.append(row("gpus", resources.gpus, _number))
    if resources.wall_seconds.requested:
        rows.append(row("time", resources.wall_seconds, format_rough_duration))
    headings = ["RESOURCE", "REQUESTED", "MEDIAN", "P90", "MAX", "USED", "JOBS OVER"]
    return Section("Use against the request", headings, rows, headings[1:])


def _requests(report: Report) -> Section:
    batches, several = report.batches[:ROWS], len(report.batches) > 1
    rows = [
        [each.name or ("(no batch)" if several else None), f"{each.total:,}", _flags(each.resources) or _UNKNOWN]
        for each in batches
    ]
    return Section(
        "Request next time", ["BATCH", "JOBS", "REQUEST"], rows, ["JOBS"], _more(report.batches, "batch name")
    )


def _flags(resources: Resources) -> str:
    """As `submit` takes them."""

    def amount(count: int | None) -> str | None:
        return (count and (f"{count >> 30}G" if count % 2**30 == 0 else f"{-(-count // 2**20)}M")) or None

    seconds = resources.wall_seconds.suggested if resources.wall_seconds.requested else None
    flags = {
        "cpus": resources.cpus.suggested,
        "memory": amount(resources.memory_bytes.suggested),
        "disk": amount(resources.disk_bytes.suggested),
        "gpus": resources.gpus.suggested,
        "time": seconds and (f"{seconds // 3600}h" if seconds % 3600 == 0 else f"{-(-seconds // 60)}m"),
    }
    return " ".join(f"--{name} {value}" for name, value in flags.items() if value)
