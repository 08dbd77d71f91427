"""The report's jobs as CSV, a row for each."""

import csv
import sys
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from operator import attrgetter

from monitor.cli.render.formatting import format_command
from monitor.cli.render.streams import as_string
from monitor.model import run_times
from monitor.model.ids import split_id
from monitor.model.records import Job, Request, Usage
from monitor.rules.advice.groups import heading_of
from monitor.rules.advice.report.causes import last_host
from monitor.rules.advice.report.incidents import EVICTIONS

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
    # In quotes, so that a spreadsheet that splits at semicolons finds no formula after one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    count = 0
    async for job in jobs:
        if not count:
            print(",".join(columns))
        writer.writerow([_cell(read(job)) for read in columns.values()])
        count += 1
    return count


def _cell(value: object) -> object:
    if isinstance(value, str):
        text = as_string(value)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return int(value) if isinstance(value, float) and value.is_integer() else value
