"""The report's jobs as CSV, a row for each."""

import csv
import sys
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from operator import attrgetter

from monitor.cli.render.streams import as_string
from monitor.model.ids import split_id
from monitor.model.records import Job, Request, Usage
from monitor.model.status import JobStatus
from monitor.rules.advice.causes import cause_of
from monitor.rules.advice.report import incidents, resources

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
    "cause": lambda job: None if job.status is JobStatus.COMPLETED else cause_of(job),
    "host": incidents.last_host,
    "evictions": lambda job: sum(each.cause in incidents.EVICTIONS for each in job.attempts),
    "queue_seconds": resources.queue_seconds,
    "run_seconds": resources.run_seconds,
    **{name: attrgetter(f"usage.{name}") for name in Usage.__struct_fields__},
    **{f"request_{name}": attrgetter(f"request.{name}") for name in Request.__struct_fields__},
}


async def write_csv(jobs: AsyncIterator[Job]) -> int:
    """Prints a row for each job, after the headings, and returns how many. With no jobs it prints nothing."""
    # In quotes, so that a spreadsheet that splits at semicolons finds no formula after one.
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    count = 0
    async for job in jobs:
        if not count:
            print(",".join(_COLUMNS))
        writer.writerow([_cell(read(job)) for read in _COLUMNS.values()])
        count += 1
    return count


def _cell(value: object) -> object:
    if isinstance(value, str):
        text = as_string(value)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return int(value) if isinstance(value, float) and value.is_integer() else value
