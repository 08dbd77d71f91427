"""What a report says, in words that the terminal and the page share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from monitor.cli.render.dag_results import dag_lines
from monitor.cli.render.formatting import format_command, format_rough_duration, format_size, format_time, pluralize
from monitor.model.records import Request
from monitor.model.report import CauseSummary, Distribution, Report, Resources, ResourceUse
from monitor.rules.advice import sizing

# Of causes, hosts and batches. JSON has them all.
ROWS = 10
_HOSTS_NAMED = 3
_UNKNOWN = "unknown"
_LOSSES = {"evicted": "evictions", "interrupted": "interruptions", "held": "holds", "retried": "retries"}

Formatter = Callable[[float], str | None]


class Command(NamedTuple):
    """A note that is a command to copy, and so is never wrapped or cut."""

    text: str


class Section(NamedTuple):
    """One table of a report, with the notes below it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | None]]
    # The headings of the columns that hold figures.
    figures: Sequence[str]
    notes: Sequence[str | Command] = ()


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
    for result in report.dag_results[:ROWS]:
        if lines := dag_lines(result):
            yield Section(f"Nodes of DAG {result.dag}", [], [], [], lines)
    by_title = {
        "Failures": report.failures,
        "Holds": report.holds,
        "Removals": report.removals,
        "Waiting with a problem": report.waiting,
        "Failed starts": report.failed_starts,
    }
    for title, causes in by_title.items():
        if causes:
            yield _causes_section(title, causes)
    if report.commands:
        yield _commands(report)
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
    headings = ["JOBS", "TIMES", "STILL HELD", "SUCH AS", "HOSTS", "CAUSE"]
    return Section(title, headings, rows, headings[:3], [*_advice(shown), *_more(causes, "cause")])


def _advice(causes: Sequence[CauseSummary]) -> Iterator[str | Command]:
    """Yields the advice for each cause, with its command. Advice that several causes share is given once."""
    # Where the line of stderr is shown, there is no need to say where to find it.
    advised = [each for each in causes if each.advice and not each.stderr_line]
    sharing = Counter(each.advice for each in advised if not each.advice_command)
    for advice, count in sharing.items():
        if advice and count > 1:
            yield advice
    for each in advised:
        if each.advice_command or sharing[each.advice] == 1:
            yield f"{each.cause}: {each.advice}" if len(causes) > 1 else str(each.advice)
        if each.advice_command:
            yield Command(each.advice_command)


def _commands(report: Report) -> Section:
    rows = [[f"{each.jobs:,}", format_command(each.command)] for each in report.commands[:ROWS]]
    return Section("Programs", ["JOBS", "SUCH AS"], rows, ["JOBS"], _more(report.commands, "program"))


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
    rows = [row("queue", report.queue_seconds), row("run", report.run_seconds)]
    if report.running_seconds:
        rows.append(row("running so far", report.running_seconds))
    return Section("Times", headings, rows, headings[1:])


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
    notes = _more(report.batches, "batch name")
    if any(each.resources.cpus.suggested_for or each.resources.memory_bytes.suggested_for for each in batches):
        notes.append("--cpus is for each task, and --memory for each node.")
    return Section("Request next time", ["BATCH", "JOBS", "REQUEST"], rows, ["JOBS"], notes)


def _flags(resources: Resources) -> str:
    """Returns the suggested request as `submit` takes it. A time is given only to jobs that had a limit on it."""
    time = resources.wall_seconds
    request = Request(
        cpus=resources.cpus.suggested,
        gpus=resources.gpus.suggested,
        memory_bytes=resources.memory_bytes.suggested,
        disk_bytes=resources.disk_bytes.suggested,
        wall_seconds=time.suggested if time.requested or time.over else None,
    )
    return " ".join(sizing.flags(request))
