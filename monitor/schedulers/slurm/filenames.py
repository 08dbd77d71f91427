"""Works out which files a job's output goes to, from the file name patterns of sbatch, such as `slurm-%j.out`."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from monitor.model.records import Job
from monitor.schedulers.slurm.records import SlurmRecord

_SYMBOL = re.compile(r"%(\d*)(.)", re.ASCII | re.DOTALL)
# What Slurm puts for the task of a job that is in no array.
_NO_TASK = "4294967294"


class _Run(NamedTuple):
    """What the symbols of a pattern stand for, with the names that `SlurmRecord` has for it."""

    job: str
    number: str | None
    labels: Mapping[str, str]
    nodes: Sequence[str]


def outputs(record: SlurmRecord) -> dict[str, str]:
    """Returns the paths of the job's `stdout` and `stderr`, each as soon as its name is settled."""
    # Only the first part of a heterogeneous job runs the script.
    if record.job.partition("+")[2] not in ("", "0"):
        return {}
    stdout = _path(record.stdout, record)
    stderr = _path(record.stderr, record) if record.stderr else stdout
    return {name: path for name, path in (("stdout", stdout), ("stderr", stderr)) if path}


def default_path(job: Job) -> str | None:
    """Returns where the job's stdout is unless it named a file. An older sacct does not say whether it did."""
    return posixpath.join(job.workdir, f"slurm-{job.job}.out") if job.workdir and "+" not in job.job else None


def of_patterns(job: Job, patterns: Iterable[str]) -> list[str]:
    """Returns the paths that these patterns gave an ended job, but for those with a task's own number in them."""
    labels = {name: value for name in ("workdir", "batch", "owner") if (value := getattr(job, name))}
    run = _Run(job.job, None if "_" in job.job else job.job, labels, job.hosts)
    return [path for pattern in patterns if pattern and (path := _path(pattern, run))]


def _path(pattern: str | None, record: SlurmRecord | _Run) -> str | None:
    if pattern in (None, "/dev/null"):
        return None
    array, is_task, _ = record.job.partition("_")
    workdir = record.labels.get("workdir", "")
    # For a task that names no file, squeue of 22.05 gives the name that a plain job with its number would have.
    if is_task and pattern == f"{workdir}/slurm-{record.number or array}.out":
        return posixpath.join(workdir, f"slurm-{record.job}.out")
    try:
        # A backslash turns the symbols off.
        name = pattern.replace("\\", "") if "\\" in pattern else _SYMBOL.sub(lambda at: _fill(at, record), pattern)
    except LookupError:
        return None
    return posixpath.join(workdir, name)


def _fill(symbol: re.Match[str], record: SlurmRecord | _Run) -> str:
    """Returns the value of one symbol of a pattern. Raises LookupError if it is not settled yet."""
    array, _, task = record.job.partition("_")
    match symbol[2]:
        case "%":
            return "%"
        case "x":
            return record.labels["batch"]
        case "u":
            return record.labels["owner"]
        case "N":
            return record.nodes[0]
        case "s":
            return "batch"
        case "A":
            number = array if task else record.number
        case "a":
            number = task or _NO_TASK
        case "b":
            number = (task or _NO_TASK)[-1]
        case "j" | "J":
            number = record.number
        case "n" | "t":
            number = "0"
        case _:
            return symbol[0]
    if number is None:
        raise LookupError("a task gets its number when it starts")
    return number.zfill(min(int(symbol[1][:9] or 0), 10))
