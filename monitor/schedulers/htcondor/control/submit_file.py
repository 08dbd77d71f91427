"""Writes a job description as the lines of an HTCondor submit file."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from msgspec.structs import replace

from monitor.model.control import FullDescription, JobDescription, OutputStream, SubmitContext, SubmitOption
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.classads import KIB, MIB
from monitor.schedulers.htcondor.constraints import KEY_ATTRIBUTE
from monitor.schedulers.htcondor.control.quoting import literal, words_line
from monitor.schedulers.scripts import extra_lines, in_units

# HTCondor starts a job with no PATH at all, which many programs can't bear.
_PATH = "/usr/local/bin:/usr/bin:/bin"
# The flags of `jobtrail submit` that only HTCondor has.
SUBMIT_OPTIONS = (
    SubmitOption("requirements", str, "What a machine must meet.", "EXPR"),
    SubmitOption("spool", bool, "Send the input files to the schedd, which keeps the output too."),
)
# The attributes by which CERN, DESY and Fermilab limit a job's time, each with the one that sets it in seconds.
SITE_TIME_LIMITS = {
    "JobFlavour": "MaxRuntime",
    "MaxRuntime": "MaxRuntime",
    "RequestRuntime": "RequestRuntime",
    "JOB_EXPECTED_MAX_LIFETIME": "JOB_EXPECTED_MAX_LIFETIME",
}
# The fields of a description that a submit file has a line for, and `after_ok`, whose refusal says what to do instead.
FIELDS = frozenset(
    {"memory_bytes", "disk_bytes", "cpus", "gpus", "nodes", "env", "wall_seconds", "account", "image"}
    | {"batch", "count", "extra", "time_attribute", "pre_run", "post_run"}
    | {"each", "commands", "max_running", "after_ok", "stdout", "stderr", "sample_seconds"}
)


def output_lines(description: JobDescription, context: SubmitContext) -> list[str]:
    """Returns the lines that put a command's output and log in the context's folder, unless flags name other files."""
    return [
        *([] if description.stdout else [f"output = {own_output(description, context, 'stdout')}"]),
        *([] if description.stderr else [f"error = {own_output(description, context, 'stderr')}"]),
        f"log = {own_log(context)}",
    ]


def own_output(description: JobDescription, context: SubmitContext, stream: OutputStream) -> str:
    """Returns the path of the stdout or stderr of a job that names none, as a submit file's value."""
    stem = f"{literal(context.folder, 'a folder')}/$(Cluster).{'$(Node)' if description.nodes else '$(Process)'}"
    return f"{stem}.{stream.removeprefix('std')}"


def with_path(description: FullDescription) -> FullDescription:
    """Gives a command's job a PATH, unless it gets one some other way."""
    if description.image or any("getenv" in line.lower() for line in description.extra):
        return description
    defaults = replace(description.defaults, env={"PATH": _PATH} | description.defaults.env)
    return replace(description, defaults=defaults)


def list_entry(name: str, context: SubmitContext) -> str:
    """Returns a file of the work folder as an entry of `transfer_input_files`, which has no quoting."""
    if "," in name:
        raise UsageError(f"HTCondor can't send {name[:80]!r} with a job, as its name has a comma. Rename it.")
    # The whole path still holds if the job has an initial folder of its own.
    return literal(name if "," in context.workdir else str(PurePosixPath(context.workdir, name)), "a file to send")


def may_transfer(own: Mapping[str, str]) -> bool:
    """Returns whether a job with these settings can be sent files. If it can't, it relies on a shared folder."""
    return own.get("shouldtransferfiles", "").strip('"').lower() not in ("no", "false")


def is_parallel(own: Mapping[str, str]) -> bool:
    """Returns whether a job with these settings runs on several nodes."""
    return own.get("universe", "").lower() == "parallel"


def input_lines(entries: list[str], own: Mapping[str, str]) -> list[str]:
    """Returns the line, if one is needed, that adds these entries to the files that a job is sent."""
    if not (entries and may_transfer(own)):
        return []
    # It has two spellings, and this one wins.
    earlier = ["$(transfer_input_files:$(TransferInputFiles))"] if "transferinputfiles" in own else []
    return [f"transfer_input_files = {', '.join([*earlier, *dict.fromkeys(entries)])}"]


def own_log(context: SubmitContext) -> str:
    """Returns the path of the user log for jobs that name none, as a submit file's value."""
    return f"{literal(context.folder, 'a folder')}/job.log"


def key_line(context: SubmitContext) -> str:
    """Returns the line that makes the jobs carry the request's key."""
    return f'MY.{KEY_ATTRIBUTE} = "{context.key}"'


def flag_lines(description: JobDescription, time_attribute: str | None) -> Iterator[str]:
    """Yields a line for each flag that is set, and then the extra lines."""
    # It is an expression, in which a line break is only a space.
    requirements = " ".join(str(description.options.get("requirements", "")).splitlines())
    values = {
        "request_memory": description.memory_bytes and in_units(description.memory_bytes, MIB),
        "request_disk": description.disk_bytes and in_units(description.disk_bytes, KIB),
        "request_cpus": description.cpus,
        "request_gpus": description.gpus,
        "universe": description.nodes and "parallel",
        "machine_count": description.nodes,
        # allowed_execute_duration is not enforced on a job that transfers no files.
        "allowed_job_duration": description.wall_seconds,
        f"MY.{time_attribute}": time_attribute and description.wall_seconds,
        "requirements": literal(requirements, "a rule") or None,
        "accounting_group": description.account and literal(description.account, "an account"),
        "container_image": description.image and literal(description.image, "an image"),
        "output": description.stdout and literal(description.stdout, "the path for --stdout"),
        "error": description.stderr and literal(description.stderr, "the path for --stderr"),
        # HTCondor limits only how many of a cluster's jobs exist at once, whether they run or not.
        "max_materialize": description.max_running,
        # One pair of quotes is taken off.
        "batch_name": description.batch and f'"{literal(description.batch, "a batch name")}"',
    }
    yield from (f"{name} = {value}" for name, value in values.items() if value is not None)
    if description.env:
        yield words_line("environment", "Environment", (f"{name}={value}" for name, value in description.env.items()))
    for line in extra_lines(description):
        if re.match(r"\s*queue(\s+[^=\s]|\s*$)", line, re.IGNORECASE) or line.rstrip().endswith("\\"):
            raise UsageError(f"An extra line can't be a queue statement or end in a backslash: {line[:80]}")
        yield line
    if description.image:
        # HTCondor 10 ignores the image in any other universe, so no extra line may undo this one.
        yield "universe = container"
