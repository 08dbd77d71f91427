"""The report's jobs as CSV, a row for each."""

import csv
import re
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from operator import attrgetter

from monitor.cli.render.streams import as_string
from monitor.model import run_times
from monitor.model.ids import split_id
from monitor.model.records import Job, Request, Usage
from monitor.render.csv_cells import CsvDialect, csv_cell
from monitor.render.formatting import format_command
from monitor.rules.advice.groups import heading_of
from monitor.rules.advice.report.causes import last_host
from monitor.rules.advice.report.incidents import EVICTIONS

_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_FIELDS = (
    "source",
    "job",
    "status",
    "exit_code",
    "signal",
    "reason",
    "hold_code",
    "owner",
    "batch",
    "dag",
    "node",
    "starts",
    "submitted_at",
    "started_at",
    "ended_at",
)
_COLUMNS: dict[str, Callable[[Job], object]] = {
    **{name: attrgetter(name) for name in _FIELDS},
    # A spreadsheet takes the ids 12.1 and 12.10 for one number.
    "cluster": lambda job: split_id(job.job)[0],
    "proc": lambda job: split_id(job.job)[1],
    "cause": heading_of,
    "host": last_host,
    "evictions": lambda job: sum(each.cause in EVICTIONS for each in job.attempts),
    "queue_seconds": run_times.queue_seconds,
    "run_seconds": run_times.run_seconds,
    **{name: attrgetter(f"usage.{name}") for name in Usage.__struct_fields__},
    **{f"request_{name}": attrgetter(f"request.{name}") for name in Request.__struct_fields__},
    "problem": lambda job: job.problem and job.problem.kind,
    "problem_summary": lambda job: job.problem and job.problem.summary,
    "advice": lambda job: job.problem and job.problem.advice,
    "advice_command": lambda job: job.problem and job.problem.advice_command,
    "failed_starts": attrgetter("failed_start_count"),
    "command": lambda job: format_command(job.command),
}


async def write_csv(jobs: AsyncIterator[Job], present_for: Callable[[Job], float]) -> int:
    """Prints a row for each job, after the headings, and returns how many. With no jobs it prints nothing.

    `present_for` gives the time up to which a running job is counted.
    """
    columns = _COLUMNS | {"running_seconds": lambda job: run_times.running_seconds(job, present_for(job))}
    columns |= {name: attrgetter(name) for name in ("pack", "allocation")}
    param_names: dict[str, None] = {}
    count = 0
    # The last job may bring a new parameter, so the rows wait in a file, each after its number of parameters.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        writer = csv.writer(waiting, CsvDialect)
        async for job in jobs:
            params = job.params or {}
            param_names |= dict.fromkeys(params)
            cells = [csv_cell(read(job)) for read in columns.values()]
            writer.writerow([len(param_names), *cells, *(_param_cell(params.get(name)) for name in param_names)])
            count += 1
        if count:
            print(",".join(columns), end="," if param_names else "")
            csv.writer(sys.stdout, CsvDialect).writerow(as_string(f"param_{name}") for name in param_names)
        waiting.seek(0)
        for line in waiting:
            written, _, row = line.removesuffix("\n").partition(",")
            print(row + ',""' * (len(param_names) - int(written)))
    return count


def _param_cell(value: str | None) -> object:
    """A plain number is no formula, so -3 needs no mark in front."""
    return value if value and _SIGNED_NUMBER.fullmatch(value) else csv_cell(value)
