"""Turns a report into tables and notes of plain text, which both the terminal and the HTML page then lay out."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import NamedTuple

from monitor.model.records import Request
from monitor.model.report import BatchReport, CauseSummary, Distribution, ParamFailures, Report, Resources, ResourceUse
from monitor.model.run_times import EVICTIONS
from monitor.model.status import FINAL, JobStatus
from monitor.render.dag_results import dag_lines
from monitor.render.formatting import (
    format_command,
    format_counts,
    format_rough_duration,
    format_size,
    format_time,
    pluralize,
)
from monitor.render.params import describe_failures
from monitor.rules.advice import sizing

# How many causes, hosts, batches, programs or DAGs are shown. The JSON report has them all.
_MAX_ROWS = 10
_HOSTS_NAMED = 3
_POORLY_FILLED = 0.5
_UNKNOWN = "unknown"
# What the table of lost time calls each cause of a lost attempt.
_LOSSES = {
    "evicted": "evictions",
    "interrupted": "interruptions",
    "held": "holds",
    "retried": "retries",
    "rerun": "earlier tries",
}

# Writes an amount of one resource, such as a number of bytes, as text.
_Formatter = Callable[[float], str | None]


class CommandNote(NamedTuple):
    """A note that is a command to copy, and so is never wrapped or cut."""

    text: str


class Section(NamedTuple):
    """One table of a report, with the notes below it."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str | None]]
    # The headings of the columns that hold numbers, and so are aligned to the right.
    numeric_headings: Sequence[str]
    notes: Sequence[str | CommandNote] = ()


def period(report: Report) -> str | None:
    """Returns the time that a report covers, in words."""
    if not (report.began_at and report.changed_at):
        return None
    length = format_rough_duration((report.changed_at - report.began_at).total_seconds())
    return f"{format_time(report.began_at)} to {format_time(report.changed_at)} ({length})"


def headline_figures(report: Report) -> dict[str, str | None]:
    """Returns the few figures that a page shows large, by what each is. One that is not known is None."""
    evictions = [loss for loss in report.lost if loss.cause in EVICTIONS]
    is_measured = not evictions or any(loss.unmeasured < loss.attempts for loss in evictions)
    return {
        "median queue time": format_rough_duration(report.queue_seconds.p50) if report.queue_seconds else None,
        "median run time": format_rough_duration(report.run_seconds.p50) if report.run_seconds else None,
        f"lost to {pluralize(sum(loss.attempts for loss in evictions), 'eviction')}": (
            format_rough_duration(sum(loss.seconds for loss in evictions)) if is_measured else None
        ),
        "of requested memory used": format_share(report.resources.memory_bytes.share),
    }


def dag_statuses(report: Report) -> list[str]:
    """Returns a sentence for each DAG that gives its status."""
    shown = list(report.dags.items())[:_MAX_ROWS]
    return [f"DAG {name} is {status}." for name, status in shown] + _more(report.dags, "DAG")


def sections(report: Report) -> Iterator[Section]:
    """Yields the report's tables in the order that they are shown."""
    for result in report.dag_results[:_MAX_ROWS]:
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
    if found := report.param_failures:
        yield _param_failures(found, has_more_to_come=JobStatus.UNMATERIALIZED in report.counts)
    if report.commands:
        yield _commands(report)
    if report.hosts:
        yield _hosts(report)
    yield _times(report)
    yield _losses(report)
    yield _resources(report.resources)
    if report.packs:
        yield _allocations(report)
    yield _requests(report)


def _more(items: Sized, noun: str) -> list[str]:
    """Returns a note on how many of the items are not shown, or no note if all are."""
    left_out = len(items) - _MAX_ROWS
    return [f"And {pluralize(left_out, f'more {noun}')}; --json has them all."] if left_out > 0 else []


def _causes_section(title: str, causes: Sequence[CauseSummary]) -> Section:
    shown = causes[:_MAX_ROWS]
    # A column whose cells are all None is left out. TIMES tells something only if a job met one cause twice.
    has_repeats = any(each.count > each.jobs for each in shown)
    rows = [
        [
            f"{each.jobs:,}",
            f"{each.count:,}" if has_repeats else None,
            f"{each.current:,}" if title == "Holds" else None,
            f"{each.example} (node {each.node})" if each.node else each.example,
            _commonest_hosts(each),
            each.cause,
        ]
        for each in shown
    ]
    headings = ["JOBS", "TIMES", "STILL HELD", "SUCH AS", "HOSTS", "CAUSE"]
    return Section(title, headings, rows, headings[:3], [*_advice(shown), *_more(causes, "cause")])


def _commonest_hosts(cause: CauseSummary) -> str:
    """Returns the hosts where a cause was met most, such as "n1 (40), n2 (7), n3 (2), 5 more"."""
    parts = [f"{host} ({count:,})" for host, count in list(cause.hosts.items())[:_HOSTS_NAMED]]
    if len(cause.hosts) > _HOSTS_NAMED:
        parts.append(f"{len(cause.hosts) - _HOSTS_NAMED:,} more")
    return ", ".join(parts)


def _advice(causes: Sequence[CauseSummary]) -> Iterator[str | CommandNote]:
    """Yields the advice that several causes share, once, and then each other cause's own advice with its command."""
    # Where the line of stderr is shown, there is no need to say where to find it.
    advised = [(each, each.advice) for each in causes if each.advice and not each.stderr_line]
    # Advice with a command is never shared, as the command names the jobs of one cause.
    uses = Counter(advice for each, advice in advised if not each.advice_command)
    shared = [advice for advice, count in uses.items() if count > 1]
    yield from shared
    for each, advice in advised:
        if each.advice_command or advice not in shared:
            yield f"{each.cause}: {advice}" if len(causes) > 1 else advice
        if each.advice_command:
            yield CommandNote(each.advice_command)


def _param_failures(found: Sequence[ParamFailures], has_more_to_come: bool) -> Section:
    notes = [describe_failures(each, has_more_to_come) for each in found[:_MAX_ROWS]]
    if len(found) > _MAX_ROWS:
        notes.append("More values go with failures. --csv has each job's values beside its outcome.")
    return Section("Failures by parameter", [], [], [], notes)


def _commands(report: Report) -> Section:
    rows = [[f"{each.jobs:,}", format_command(each.command)] for each in report.commands[:_MAX_ROWS]]
    return Section("Programs", ["JOBS", "SUCH AS"], rows, ["JOBS"], _more(report.commands, "program"))


def _hosts(report: Report) -> Section:
    rows = [
        [each.host, *(f"{count:,}" for count in (each.attempts, each.completed, each.failed, each.held, each.evicted))]
        for each in report.hosts[:_MAX_ROWS]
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
        lost: str | None = _UNKNOWN
        share = None
        if loss.unmeasured < loss.attempts:
            length = format_rough_duration(loss.seconds)
            lost = f"{'over ' if loss.unmeasured else ''}{length}"
            share = f"{loss.seconds / report.slot_seconds:.1%}" if report.slot_seconds else None
        rows.append([_LOSSES.get(loss.cause, loss.cause), f"{loss.attempts:,}", lost, share])
    if not rows:
        notes.append("No job is known to have been evicted or cut short.")
    headings = ["LOST TO", "ATTEMPTS", "TIME", "OF SLOT TIME"]
    return Section("Time lost", headings, rows, headings[1:], notes)


def format_share(share: float | None) -> str | None:
    """Returns a fraction as a whole percentage. One that is small but not zero is "<1%"."""
    if share is None:
        return None
    return "<1%" if 0 < share < 0.01 else f"{share:.0%}"


def _number(amount: float) -> str:
    return f"{round(amount, 2):g}"


def _bytes(amount: float) -> str | None:
    return format_size(round(amount))


def _resource_row(name: str, use: ResourceUse, format_amount: _Formatter) -> list[str | None]:
    requested: str | None = _UNKNOWN
    if use.requested:
        least, most = format_amount(use.requested.min), format_amount(use.requested.max)
        requested = least if least == most else f"{least} to {most}"
    used = [format_amount(each) for each in (use.used.p50, use.used.p90, use.used.max)] if use.used else [_UNKNOWN] * 3
    jobs_over = f"{use.over:,}" if use.over or use.share is not None else "-"
    return [name, requested, *used, format_share(use.share) or _UNKNOWN, jobs_over]


def _resources(resources: Resources) -> Section:
    rows = [
        _resource_row("cpus", resources.cpus, _number),
        _resource_row("memory", resources.memory_bytes, _bytes),
        _resource_row("disk", resources.disk_bytes, _bytes),
    ]
    if resources.gpus.requested:
        rows.append(_resource_row("gpus", resources.gpus, _number))
    if resources.wall_seconds.requested:
        rows.append(_resource_row("time", resources.wall_seconds, format_rough_duration))
    headings = ["RESOURCE", "REQUESTED", "MEDIAN", "P90", "MAX", "USED", "JOBS OVER"]
    return Section("Use against the request", headings, rows, headings[1:])


def _allocations(report: Report) -> Section:
    shown = report.packs[:_MAX_ROWS]
    rows = [
        [
            each.pack,
            f"{each.replacements:,}",
            f"{each.core_seconds / 3600:,.2f}",
            format_share(each.filled) or _UNKNOWN,
            format_counts(each.allocations, "allocation"),
        ]
        for each in shown
    ]
    notes = [f"{each.pack}: {note}" for each in shown for note in each.notes]
    notes.append("FILLED is how much of the allocations' room for tasks was in use. The other tables count only tasks.")
    if any(
        each.filled is not None and each.filled < _POORLY_FILLED and each.allocations.keys() <= FINAL for each in shown
    ):
        notes.append(
            "To fill them better, give each more tasks or fewer cores, and --estimate if tasks differ in length."
        )
    headings = ["PACK", "REPLACEMENTS", "CORE-HOURS", "FILLED", "ALLOCATIONS"]
    return Section("Allocations", headings, rows, headings[1:4], [*notes, *_more(report.packs, "pack")])


def _requests(report: Report) -> Section:
    batches = report.batches[:_MAX_ROWS]
    unnamed = "(no batch)" if len(batches) > 1 else None
    rows = [[_batch_name(each) or unnamed, f"{each.total:,}", suggested_flags(each) or _UNKNOWN] for each in batches]
    notes = _more(report.batches, "batch name")
    if any(each.resources.cpus.suggested_for or each.resources.memory_bytes.suggested_for for each in batches):
        notes.append("--cpus is for each task, and --memory for each node.")
    return Section("Request next time", ["BATCH", "JOBS", "REQUEST"], rows, ["JOBS"], notes)


def _batch_name(batch: BatchReport) -> str | None:
    return f"{batch.name} ({batch.pack})" if batch.name and batch.pack else batch.name or batch.pack


def suggested_flags(batch: BatchReport) -> str:
    """Returns the suggested request as `submit` takes it. A time is given only to jobs that had a limit on it."""
    resources, time = batch.resources, batch.resources.wall_seconds
    request = Request(
        cpus=resources.cpus.suggested,
        gpus=resources.gpus.suggested,
        memory_bytes=resources.memory_bytes.suggested,
        disk_bytes=resources.disk_bytes.suggested,
        wall_seconds=time.suggested if time.requested or time.over else None,
    )
    flags = " ".join(sizing.flags(request))
    return flags.replace("--", "--task-") if batch.pack else flags
