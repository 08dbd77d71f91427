"""Writes what is known of a pack and its allocations."""

from collections import Counter

from monitor.cli.render.streams import safe_text, terminal, write
from monitor.cli.render.tables import Cell, write_table, write_with_note
from monitor.model.packs import AllocationDetails, PackDetails
from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.render.formatting import format_command, format_counts, format_time
from monitor.rules.advice import sizing

# The most allocations that are listed in a terminal. A pipe gets them all.
_ALLOCATIONS_SHOWN = 20
_UNSUBMITTED = "not submitted"


def write_pack_details(pack: PackDetails) -> None:
    """Writes a pack's counts, why its tasks wait, its facts and its allocations."""
    write(f"{pack.source}/{pack.pack} is a pack of {format_counts(pack.counts, 'task')}")
    for note in pack.notes:
        write_with_note(safe_text(""), safe_text(note, "yellow"))
    if pack.counts.keys() & {JobStatus.FAILED, JobStatus.REMOVED}:
        write(f"See what went wrong with: jobtrail report {pack.pack}")
    write("")
    facts = {
        "command": format_command(pack.command),
        "owner": pack.owner,
        "batch": pack.batch,
        "submitted": format_time(pack.submitted_at),
        "allocation": _flags(pack.allocation_request, "--"),
        "task": _flags(pack.task_request, "--task-"),
        "concurrency": str(pack.concurrency),
        "workdir": pack.workdir,
        "folder": pack.folder,
    }
    write_table(["", ""], [[safe_text(name, "dim"), value] for name, value in facts.items() if value])
    write("")
    _write_allocations(pack.allocations)


def _flags(request: Request, prefix: str) -> str:
    return " ".join(sizing.flags(request)).replace("--", prefix)


def _write_allocations(allocations: list[AllocationDetails]) -> None:
    names = {each.number: each.job or f"#{each.number}" for each in allocations}
    shown = allocations
    if terminal() and len(allocations) > _ALLOCATIONS_SHOWN:
        is_usual = (JobStatus.COMPLETED, JobStatus.IDLE, JobStatus.BLOCKED, None).__contains__
        shown = sorted(allocations, key=lambda each: is_usual(each.status))[:_ALLOCATIONS_SHOWN]
    rows: list[list[Cell]] = [
        [
            names[each.number],
            each.status or _UNSUBMITTED,
            f"{each.tasks:,}",
            each.host,
            ", ".join(names.get(number, f"#{number}") for number in each.replaces),
            each.detail,
        ]
        for each in shown
    ]
    headings = ["ALLOCATION", "STATUS", "TASKS", "HOST", "REPLACES", "DETAIL"]
    write_table(headings, rows, may_cut=["HOST", "REPLACES"], right=["TASKS"])
    write(format_counts(Counter(each.status or _UNSUBMITTED for each in allocations), "allocation"))
    if len(shown) < len(allocations):
        write(f"{len(shown)} of them are shown. Pipe it to see them all.")
