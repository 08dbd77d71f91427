"""Turns a job description into the files and the script that put its jobs in the local queue."""

import asyncio
import os
import re
from collections.abc import Sequence
from shlex import join, quote
from typing import NamedTuple

from msgspec import json
from msgspec.structs import asdict

from monitor.model.control import FullDescription, SubmitContext, SubmitPlan
from monitor.model.errors import UsageError
from monitor.model.ids import ClusterId
from monitor.model.row_jobs import INDEX_VARIABLE, RowJob, row_jobs
from monitor.model.tables import MAX_ROWS
from monitor.runner.command import GRACE_SECONDS
from monitor.schedulers import around_command, scripts
from monitor.schedulers.around_command import STARTER_NAME
from monitor.schedulers.local.queue_commands import SET_FOLDER, client_call, source_cpus
from monitor.schedulers.runner_file import RUNNER_NAME, runner_file
from monitor.schedulers.tools import SchedulerTools

# `account` and `disk_bytes` are only recorded, so that a command that is meant for a cluster can be tried here.
FIELDS = frozenset(
    {"cpus", "memory_bytes", "wall_seconds", "env", "batch", "count", "each", "commands", "max_running", "after_ok"}
    | {"stdout", "stderr", "sample_seconds", "account", "disk_bytes", "nodes", "min_nodes", *around_command.FIELDS}
)
_ROWS_NAME = "rows.jsonl"
# The daemon's own variables can hold the secrets of its sinks, so jobs on its machine get only these.
_SHARED_VARIABLE = re.compile(
    r"HOME|USER|LOGNAME|SHELL|LANG|LANGUAGE|LC_\w+|TZ|TMPDIR|\w*PATH|XDG_\w+_(HOME|DIRS?)|VIRTUAL_ENV|CONDA_PREFIX"
    r"|CONDA_DEFAULT_ENV|PYENV_(ROOT|VERSION)|(JAVA|CUDA|R)_HOME|CUDA_VISIBLE_DEVICES|\w+_NUM_THREADS"
)


class Rerun(NamedTuple):
    """What makes the jobs of a submit new tries of others."""

    # Those jobs' cluster, and the folder of the submit that made it.
    cluster: ClusterId
    folder: str
    # The JOBTRAIL_INDEX of each new job.
    indexes: Sequence[int]


async def plan_submit(
    tools: SchedulerTools,
    description: FullDescription,
    context: SubmitContext,
    *,
    has_post_run: bool,
    rerun: Rerun | None = None,
) -> SubmitPlan:
    """Returns the plan that sends the runner and any rows, and has the runner queue the jobs."""
    table, cpus, most_cpus = description.table, description.cpus or 1, source_cpus(tools)
    count = table.row_count if table else description.count or 1
    if count > MAX_ROWS:
        raise UsageError(f"One submit can make at most {MAX_ROWS:,} jobs, not {count:,}.")
    for flag, nodes in (("--nodes", description.nodes), ("--min-nodes", description.min_nodes)):
        if isinstance(nodes, int) and nodes > 1:
            raise UsageError(f"{flag} asks for {nodes} nodes, but this source has 1, which is its own machine.")
    if most_cpus and cpus > most_cpus:
        raise UsageError(f"A job asks for {cpus} CPUs, but this source has {most_cpus}. Ask for fewer with --cpus.")
    interpreter, words = ([], []) if description.commands else await _command(tools, description, context)
    files, kept_files, start = {RUNNER_NAME: runner_file()}, {}, interpreter
    if around_command.needed_for(description):
        script_path = [os.path.normpath(os.path.join(context.workdir, words[0]))] if interpreter else []
        kept_files[STARTER_NAME] = around_command.starter_file(description, context, script_path)
        start = ["/bin/sh", f"{context.folder}/{STARTER_NAME}", *interpreter]
    has_rows = bool(table or rerun)
    if has_rows:
        files[_ROWS_NAME] = await asyncio.to_thread(_rows_file, description, start, words, rerun)
    request = {name: value for name, value in asdict(description.request).items() if value} | {"cpus": cpus}
    spec = {
        "folder": context.folder,
        "workdir": context.workdir,
        "labels": {"owner": context.user, "batch": description.batch, "account": description.account},
        "count": count,
        "row": None if has_rows else [[*start, *words], {}, description.stdout, description.stderr],
        "env": description.env,
        "request": request,
        "max_running": description.max_running,
        "after_ok": description.after_ok,
        "sample_seconds": description.sample_seconds or 0,
        "grace_seconds": around_command.GRACE_SECONDS if has_post_run else GRACE_SECONDS,
    }
    if rerun:
        spec["rerun_of"] = {"cluster": rerun.cluster, "folder": rerun.folder}
    given = {
        "spec": spec,
        "cpus": most_cpus,
        "rows": f"{context.folder}/{_ROWS_NAME}" if has_rows else None,
        "withheld": [name for name in os.environ if tools.shell.is_local and _is_private(name)],
    }
    script = (
        f"{SET_FOLDER}runner={quote(f'{context.folder}/{RUNNER_NAME}')}\n{client_call(tools, 'submit', given)}\n"
        f"code=$?; rm -f {join(f'{context.folder}/{name}' for name in files)}; exit $code"
    )
    text = _in_words(description, context, [*interpreter, *words], count, request)
    text += around_command.comment_lines(description)
    return SubmitPlan(description=text, script=script, command=tuple(words), files=files | kept_files)


async def _command(
    tools: SchedulerTools, description: FullDescription, context: SubmitContext
) -> tuple[list[str], list[str]]:
    """Returns the words of a script's #! line, as the script need not be executable, and those of the command."""
    work = await scripts.script_or_command(tools, description, context)
    if not isinstance(work, scripts.BatchScript):
        return [], work
    first_line = work.head.partition("\n")[0].partition("#!")[2]
    return first_line.strip().split(maxsplit=1), [work.path, *description.arguments]


def _rows_file(description: FullDescription, start: Sequence[str], words: Sequence[str], rerun: Rerun | None) -> bytes:
    """Returns a line for each row: its command, the variables that are its own, and its stdout and stderr."""
    lines, encoder, common = bytearray(), json.Encoder(), description.env
    alike = [RowJob(list(words), common, description.stdout, description.stderr)] * (description.count or 1)
    for row, (command, env, stdout, stderr) in enumerate(row_jobs(description, words) if description.table else alike):
        own = {name: value for name, value in env.items() if value != common.get(name)}
        if rerun:
            own[INDEX_VARIABLE] = str(rerun.indexes[row])
        encoder.encode_into([[*start, *command], own, stdout, stderr], lines, -1)
        lines += b"\n"
    return bytes(lines)


def _is_private(variable: str) -> bool:
    return variable.isprintable() and not _SHARED_VARIABLE.fullmatch(variable)


def _in_words(
    description: FullDescription, context: SubmitContext, words: Sequence[str], count: int, request: dict[str, int]
) -> str:
    """Returns what a dry run shows."""
    settings = {
        "command": join(words) or "/bin/sh -c LINE",
        "jobs": count,
        "workdir": context.workdir,
        **request,
        "env": join(f"{name}={value}" for name, value in description.env.items()),
        "max_running": description.max_running,
        "after_ok": " ".join(description.after_ok),
        "stdout": description.stdout or f"{context.folder}/ID.out",
        "stderr": description.stderr or f"{context.folder}/ID.err",
        "sample_seconds": description.sample_seconds,
    }
    return "".join(f"{name} = {value}\n" for name, value in settings.items() if value)
