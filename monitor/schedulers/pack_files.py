"""Names, writes and reads the files in a pack's folder, which the runner works from."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from typing import NamedTuple

from msgspec import Struct, json

from monitor.model.pack_journal import PackLine, TaskSample, TimedLine
from monitor.model.row_jobs import RowJob
from monitor.model.samples import Sample
from monitor.rules.samples.journal_lines import decode_line
from monitor.runner.end_signals import NO_PYTHON_SIGNAL
from monitor.runner.pack_folder import (
    CHECKPOINT_EXIT_CODE,
    LIST_FORMAT,
    REMOVALS_NAME,
    UNFINISHED_EXIT_CODE,
    AllocationFiles,
    allocation_files,
)
from monitor.schedulers.row_scripts import used_columns
from monitor.schedulers.sampling import PYTHONS

__all__ = [
    "CHECKPOINT_EXIT_CODE",
    "REMOVALS_NAME",
    "UNFINISHED_EXIT_CODE",
    "AllocationFiles",
    "ListedTask",
    "TaskSettings",
    "allocation_files",
    "exec_runner_lines",
    "parse_line",
    "removal_line",
    "run_lines",
    "task_list",
]

_decode_timed = json.Decoder(TimedLine).decode


class TaskSettings(Struct, kw_only=True):
    """What all the tasks of a pack have in common. A limit of 0 is none."""

    # Its id, for reasons that name a task.
    pack: str
    # From `row_scripts.marked_job`. Its variables are added to those that the allocation has.
    job: RowJob
    # How many tasks run at once.
    concurrency: int
    # These three are the allocation's.
    cpus: int = 0
    memory_bytes: int = 0
    gpus: int = 0
    task_cpus: int = 0
    task_memory_bytes: int = 0
    task_wall_seconds: int = 0
    sample_seconds: int = 0
    # Lines of shell.
    pre_run: str | None = None
    post_run: str | None = None
    # The Apptainer image that the runner starts each task in.
    image: str | None = None


class ListedTask(NamedTuple):
    """One task of an allocation."""

    row: int
    # All of the row's values, in the order of the table's columns.
    values: Sequence[str] = ()
    # The tasks that have yet to succeed first, each as its row and the number of its allocation, which may be this one.
    blockers: Sequence[tuple[int, int]] = ()
    # Its JOBTRAIL_INDEX, if that is not its row. The list has it as a further value.
    first_row: int | None = None


def task_list(settings: TaskSettings, tasks: Iterable[ListedTask]) -> bytes:
    """Returns the content of an allocation's list of tasks. They start in this order, as far as blockers allow."""
    columns, lines, encode = used_columns(settings.job), BytesIO(), json.Encoder().encode
    count = 0
    for row, values, blockers, first_row in tasks:
        index = [] if first_row is None else [str(first_row)]
        lines.write(encode((row, [values[column] for column in columns] + index, blockers)) + b"\n")
        count += 1
    header = {"list": LIST_FORMAT, "count": count, "columns": columns, "settings": settings}
    return b"%b\n%b" % (encode(header), lines.getvalue())


def run_lines(runner: str, folder: str, number: str, *, seconds_left: str = "") -> str:
    """Returns POSIX sh lines that become the runner of an allocation, whose tasks start in the current folder.

    The texts are words that are already quoted for the shell. With `seconds_left`, unless that is empty or 0 when the
    lines run, the runner stops in time for `--post-run` and exits with UNFINISHED_EXIT_CODE.
    """
    return exec_runner_lines(runner, f"pack {folder} {number} 0 {seconds_left}")


def exec_runner_lines(runner: str, arguments: str) -> str:
    """Returns POSIX sh lines that find a Python and become the runner. The texts are already quoted for the shell."""
    # -I keeps out the job's PYTHONPATH and PYTHONHOME, and Python 2 refuses it.
    return f"""\
for jobtrail_python in {" ".join(PYTHONS)}; do
  if $jobtrail_python -I -S -c 'import ctypes, sys; sys.exit(sys.version_info < (3, 6))' </dev/null 2>/dev/null; then
    exec $jobtrail_python -I -S {runner} {arguments}
  fi
done
echo 'jobtrail: a pack needs Python 3.6 or later, and this node has none.' >&2
kill -{NO_PYTHON_SIGNAL} $$
exit 127
"""


def removal_line(rows: Iterable[int], reason: str) -> bytes:
    """Returns what to append to the pack's file REMOVALS_NAME, so that its runners stop or skip these tasks."""
    ranges: list[list[int]] = []
    for row in sorted(rows):
        if ranges and row <= ranges[-1][1] + 1:
            ranges[-1][1] = row
        else:
            ranges.append([row, row])
    # The first newline ends a line that was torn.
    return b"\n%b\n" % json.encode({"rows": ranges, "reason": reason})


class _SampleRow(Struct):
    row: int


def parse_line(line: bytes) -> PackLine | None:
    """Returns what a line of an allocation's journal says, or None if it is blank, damaged or of an unknown kind."""
    try:
        if not line.startswith(b'{"event":"sample"'):
            parsed: PackLine = _decode_timed(line)
            return parsed
        sample = decode_line(line)
        return TaskSample(json.decode(line, type=_SampleRow).row, sample) if isinstance(sample, Sample) else None
    except (ValueError, RecursionError):
        return None
