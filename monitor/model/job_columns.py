"""A job as one flat row, for `report --csv` and `Client.rows`."""

import shlex
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from monitor.model import run_times
from monitor.model.ids import split_id
from monitor.model.records import Job, Request, Usage

# In front of the name of each of a job's parameters, so that none can be taken for another column.
PARAM_PREFIX = "param_"


def _fields(*names: str, of: str = "", prefix: str = "") -> dict[str, Callable[[Job], object]]:
    return {prefix + name: attrgetter(of + name) for name in names}


# Programs read these by position too, so a new column goes at the end.
_COLUMNS: dict[str, Callable[[Job], object] | None] = {
    **_fields("source", "job"),
    "status": lambda job: str(job.status),
    **_fields("exit_code", "signal", "reason", "hold_code", "owner", "batch", "dag", "node", "starts"),
    **_fields("submitted_at", "started_at", "ended_at"),
    # A spreadsheet takes the ids 12.1 and 12.10 for one number.
    "cluster": lambda job: split_id(job.job)[0],
    "proc": lambda job: split_id(job.job)[1],
    "cause": lambda job: job.problem and job.problem.heading,
    "host": run_times.last_host,
    "evictions": lambda job: sum(each.cause in run_times.EVICTIONS for each in job.attempts),
    "queue_seconds": run_times.queue_seconds,
    "run_seconds": run_times.run_seconds,
    **_fields(*Usage.__struct_fields__, of="usage."),
    **_fields(*Request.__struct_fields__, of="request.", prefix="request_"),
    "problem": lambda job: job.problem and job.problem.kind,
    "problem_summary": lambda job: job.problem and job.problem.summary,
    "advice": lambda job: job.problem and job.problem.advice,
    "advice_command": lambda job: job.problem and job.problem.advice_command,
    "failed_starts": attrgetter("failed_start_count"),
    "command": lambda job: shlex.join(job.command) if job.command else None,
    # It depends on the time, so `job_row` fills it in.
    "running_seconds": None,
    **_fields("pack", "allocation", "rerun_of", "rerun_as"),
}
COLUMN_NAMES = tuple(_COLUMNS)


def job_row(job: Job, now: float) -> dict[str, Any]:
    """Returns a job's value in each column, without its parameters. A running job is counted up to `now`."""
    row = {name: read and read(job) for name, read in _COLUMNS.items()}
    return row | {"running_seconds": run_times.running_seconds(job, now)}
