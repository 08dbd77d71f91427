"""A submission's flags, as lines of a submit description."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.classads import KIB, MIB
from monitor.schedulers.htcondor.control.quoting import literal, words_line

KEY_ATTRIBUTE = "JobtrailKey"
# HTCondor starts a job with no PATH at all, which many programs can't bear.
_PATH = "/usr/local/bin:/usr/bin:/bin"
FIELDS = frozenset(
    {"memory_bytes", "disk_bytes", "cpus", "gpus", "nodes", "requirements", "env", "wall_seconds", "account", "image"}
    | {"batch", "count", "extra"}
)


def of_command(
    submission: JobDescription, ticket: SubmitContext, program: str, arguments: list[str], send: bool
) -> list[str]:
    """`send` says whether the program goes with the job, as opposed to being there already."""
    if not (submission.image or any("getenv" in line.lower() for line in submission.extra)):
        submission = replace(submission, env={"PATH": _PATH} | submission.env)
    stem = f"{literal(ticket.folder, 'a folder')}/$(Cluster).{'$(Node)' if submission.nodes else '$(Process)'}"
    return [
        f"executable = {literal(program, 'a program')}",
        *([] if send else ["transfer_executable = false"]),
        *([words_line("arguments", "Arguments", arguments)] if arguments else []),
        f"output = {stem}.out",
        f"error = {stem}.err",
        f"log = {own_log(ticket)}",
        *of_flags(submission, ticket),
        f"queue {submission.count or 1}",
    ]


def own_log(ticket: SubmitContext) -> str:
    return f"{literal(ticket.folder, 'a folder')}/job.log"


def of_flags(submission: JobDescription, ticket: SubmitContext) -> Iterator[str]:
    values = {
        "request_memory": submission.memory_bytes and whole(submission.memory_bytes, MIB),
        "request_disk": submission.disk_bytes and whole(submission.disk_bytes, KIB),
        "request_cpus": submission.cpus,
        "request_gpus": submission.gpus,
        "universe": submission.nodes and "parallel",
        "machine_count": submission.nodes,
        # allowed_execute_duration is not enforced on a job that transfers no files.
        "allowed_job_duration": submission.wall_seconds,
        # An expression, in which a line break is only a space.
        "requirements": submission.requirements and literal(" ".join(submission.requirements.splitlines()), "a rule"),
        "accounting_group": submission.account and literal(submission.account, "an account"),
        "container_image": submission.image and literal(submission.image, "an image"),
        # One pair of quotes is taken off.
        "batch_name": submission.batch and f'"{literal(submission.batch, "a batch name")}"',
    }
    yield from (f"{name} = {value}" for name, value in values.items() if value is not None)
    if submission.env:
        yield words_line("environment", "Environment", (f"{name}={value}" for name, value in submission.env.items()))
    for line in (line for text in submission.extra for line in text.splitlines() if line.strip()):
        if re.match(r"\s*queue(\s+[^=\s]|\s*$)", line, re.IGNORECASE) or line.rstrip().endswith("\\"):
            raise UsageError(f"An extra line can't be a queue statement or end in a backslash: {line[:80]}")
        yield line
    yield f'MY.{KEY_ATTRIBUTE} = "{ticket.key}"'


def whole(size: int, unit: int) -> int:
    return -(-size // unit)
