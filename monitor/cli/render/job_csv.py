"""The report's jobs as CSV, a row for each."""

import csv
import sys
import tempfile
from collections.abc import AsyncIterator, Callable

from monitor.cli.render.streams import as_string
from monitor.model.job_columns import COLUMN_NAMES, PARAM_PREFIX, job_row
from monitor.model.records import Job
from monitor.render.csv_cells import CsvDialect, csv_cell, param_cell


async def write_csv(jobs: AsyncIterator[Job], present_for: Callable[[Job], float]) -> int:
    """Prints a row for each job, after the headings, and returns how many. With no jobs it prints nothing.

    `present_for` gives the time up to which a running job is counted.
    """
    param_names: dict[str, None] = {}
    count = 0
    # The last job may bring a new parameter, so the rows wait in a file, each after its number of parameters.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as waiting:
        writer = csv.writer(waiting, CsvDialect)
        async for job in jobs:
            params = job.params or {}
            param_names |= dict.fromkeys(params)
            cells = map(csv_cell, job_row(job, present_for(job)).values())
            writer.writerow([len(param_names), *cells, *(param_cell(params.get(name)) for name in param_names)])
            count += 1
        if count:
            print(",".join(COLUMN_NAMES), end="," if param_names else "")
            csv.writer(sys.stdout, CsvDialect).writerow(as_string(PARAM_PREFIX + name) for name in param_names)
        waiting.seek(0)
        for line in waiting:
            written, _, row = line.removesuffix("\n").partition(",")
            print(row + ',""' * (len(param_names) - int(written)))
    return count
