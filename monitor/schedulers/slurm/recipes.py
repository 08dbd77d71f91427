"""Works out how a job was submitted: from our own record of that, or else from what Slurm has kept."""

import posixpath
import re
from shlex import join

from msgspec import Struct
from msgspec.structs import replace

from monitor.model.control import FullDescription, JobDescription, with_defaults
from monitor.model.records import Job
from monitor.model.reruns import Origin
from monitor.schedulers import scripts
from monitor.schedulers.scripts import BatchScript, in_units
from monitor.schedulers.slurm import sbatch, sbatch_line, sbatch_options, values
from monitor.schedulers.slurm.past_jobs import PastJob
from monitor.schedulers.slurm.records import ToolRow
from monitor.schedulers.submitted_files import CannotReproduce

WRAP_HEAD = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\n"
# The options that were for the first submit alone: they would keep a rerun from starting, or sbatch from answering.
_ONE_TIME = ("--hold", "-H", "--wait", "-W", "--quiet", "-Q", "--parsable", "--begin", "--deadline", "--dependency")
_OUR_MARK = re.compile(r" ?\bjobtrail:[A-Za-z0-9-]+")
# For each option, the field of squeue that has its value.
_QUEUE_OPTIONS = {
    "--qos": "QOS",
    "--reservation": "Reservation",
    "--constraint": "Feature",
    "--licenses": "Licenses",
    "--nodelist": "ReqNodes",
    "--exclude": "ExcNodes",
    "--comment": "Comment",
    "--input": "StdIn",
}


class Recipe(Struct, frozen=True, kw_only=True):
    """A call of sbatch, which the tasks of one array share. A rerun leaves its own in its folder, for the next."""

    # The number and the submit time of the first try, or of its array.
    first_try: str
    # The folder that sbatch ran in. None if it had --chdir, and nothing shows where it was called.
    submit_dir: str | None
    options: tuple[str, ...]
    # Only of a job that is not ours.
    arguments: tuple[str, ...] = ()
    # Where the user's script was, if it was a file and that place is known.
    path: str | None = None
    # All the tasks of the first array, as --array takes them. It is empty if there was none, or if they are not known.
    array: str = ""


def description_of(origin: Origin | None, arguments: tuple[str, ...], *, is_script: bool) -> FullDescription:
    """Returns the description with which `Submission` writes a job's script as it was at first."""
    if origin is None:
        return with_defaults(JobDescription(arguments=list(arguments)), JobDescription())
    given = replace(origin.description, max_running=None)
    if is_script:
        # A line of shell can only have been a default, which is for commands alone.
        given.extra = [line for line in scripts.extra_lines(given) if line.strip().startswith(("-", sbatch.DIRECTIVE))]
    return with_defaults(given, JobDescription())


def of_our_job(job: Job, origin: Origin, past: PastJob, script: str | None) -> Recipe:
    """Returns the recipe of a job that `submit` made. `script` is the text of the user's own, if it had one."""
    description = description_of(origin, (), is_script=script is not None)
    own = own_options(script)
    options = sbatch.command_options(description) if script is None else _script_options(description, own, past.line)
    options += sbatch.thread_options(own + options, description)
    if isinstance(description.nodes, str) and f"--nodes={description.nodes}" in options:
        sizes = [f"--nodes={job.layout.nodes or 1}"]
        if sbatch_options.last_name(own, "--ntasks", "-n") and job.layout.tasks:
            sizes.append(f"--ntasks={job.layout.tasks}")
        options = [word for word in options if word != f"--nodes={description.nodes}"] + sizes
    if awaited := origin.description.after_ok:
        waits = [sbatch_options.last_setting(own + options, "--dependency"), ":".join(["afterok", *awaited])]
        options.append(f"--dependency={','.join(filter(None, waits))}")
    # Only the line has the size of a table, and of each array of a split request.
    submitted = re.search(r" --array=([\d,:-]+)", past.line)
    array = submitted[1] if submitted else sbatch_options.last_setting(own + options, "--array")
    limit = origin.description.max_running or sbatch_options.last_setting(own + options, "--array").partition("%")[2]
    return Recipe(
        first_try=_first_try(job, past),
        submit_dir=origin.context.workdir,
        options=tuple(options),
        path=origin.command[0] if script else None,
        array=array.partition("%")[0] + (f"%{limit}" if limit else ""),
    )


def call_of(job: Job, past: PastJob, script: str | None) -> sbatch_line.SbatchCall:
    """Returns how sbatch was called for a job that is not ours. `script` is its text, if Slurm has that."""
    program = posixpath.basename(past.line.partition(" ")[0])
    if "+" in job.job:
        raise CannotReproduce("it is part of a heterogeneous job")
    if (program and "sbatch" not in program) or (past.queued and past.queued["BatchFlag"] == "0"):
        raise CannotReproduce(f"it was started by {program or 'srun or salloc'}, and has no batch script")
    if "jobtrail-array:" in past.line:
        raise CannotReproduce("it is of a table that jobtrail submitted, and this daemon has no record of that")
    path = (values.text(past.queued["Command"]) or "") if past.queued else None
    if not past.line:
        if not (past.queued and script):
            raise CannotReproduce("neither Slurm's controller nor its accounting has a record of how it was submitted")
        if path and sbatch_line.may_read_arguments(script):
            raise CannotReproduce("its script may read arguments, which only Slurm's accounting would have kept")
        return sbatch_line.SbatchCall(_queue_options(past.queued, job), path or None, [], None)
    known = {"--comment": (past.queued or past.accounted or {})["Comment"]}
    if script and script.startswith(WRAP_HEAD):
        known["--wrap"], path = script.removeprefix(WRAP_HEAD).removesuffix("\n"), ""
    return sbatch_line.read_call(past.line, job, known, path)


def submit_dir_of(job: Job, options: list[str], environment: dict[str, str] | None) -> str | None:
    """Returns the folder in which sbatch was called with these options, if anything shows it."""
    if environment and "SLURM_SUBMIT_DIR" in environment:
        return environment["SLURM_SUBMIT_DIR"]
    workdir = posixpath.normpath(job.workdir or "/")
    chdir = posixpath.normpath(sbatch_options.last_setting(options, "--chdir"))
    if chdir == ".":
        return workdir
    return workdir.removesuffix(f"/{chdir}") or "/" if workdir.endswith(f"/{chdir}") else None


def of_other_job(job: Job, past: PastJob, call: sbatch_line.SbatchCall, script: str, submit_dir: str | None) -> Recipe:
    """Returns the recipe of a job that is not ours."""
    own = own_options(script)
    if any(words == ["hetjob"] for words in scripts.directives(script, sbatch.DIRECTIVE)):
        raise CannotReproduce("it is a heterogeneous job")
    if sbatch_options.last_setting(own + call.options, "--export-file").isdigit():
        raise CannotReproduce("it got its variables through a file descriptor, with --export-file")
    if submit_dir is None and "SLURM_SUBMIT_DIR" in script:
        raise CannotReproduce("its script reads SLURM_SUBMIT_DIR, which Slurm does not keep for a job with --chdir")
    sbatch_line.check_arguments(call.arguments, script)
    options = [_OUR_MARK.sub("", word) if word.startswith("--comment=") else word for word in call.options]
    if sbatch_options.values(own + options, "--chdir"):
        options = sbatch_options.overridden(options, [f"--chdir={job.workdir}"])
    return Recipe(
        first_try=_first_try(job, past),
        submit_dir=submit_dir,
        options=tuple(options),
        arguments=tuple(call.arguments),
        path=script_path(call, past, submit_dir),
        array=sbatch_options.last_setting(own + options, "--array"),
    )


def script_path(call: sbatch_line.SbatchCall, past: PastJob, submit_dir: str | None) -> str | None:
    """Returns the absolute path of the call's script, if it had one and that is known."""
    recorded = past.queued["Command"] if past.queued else ""
    path = call.path and posixpath.join(submit_dir or "", recorded if recorded.startswith("/") else call.path)
    return posixpath.normpath(path) if path and path.startswith("/") else None


def own_options(script: str | None) -> list[str]:
    """Returns the options on a script's #SBATCH lines."""
    return sbatch.own_options(BatchScript("", script or ""))


def lasting_options(options: list[str]) -> list[str]:
    """Returns the options without those that were for the first submit alone."""
    return sbatch_options.not_set_by(_ONE_TIME, options)


def lasting_script(script: str) -> str:
    """Returns a script without such options on its #SBATCH lines, as the command line can't take those back."""
    lines = script.split("\n")
    for number, line in enumerate(lines):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        for words in scripts.directives(line, sbatch.DIRECTIVE):
            if (kept := lasting_options(words)) != words:
                lines[number] = f"{sbatch.DIRECTIVE} {join(kept)}" if kept else "#"
    return "\n".join(lines)


def _script_options(description: FullDescription, own: list[str], line: str) -> list[str]:
    """Returns a script's options. The description does not say which were defaults and gave way, but the line does."""
    options = sbatch.script_options(BatchScript("", ""), description)
    unopposed = sbatch_options.not_set_by(own, options)
    return [word for word in options if word in unopposed or not line or f" {word} " in line]


def _queue_options(row: ToolRow, job: Job) -> list[str]:
    """Returns the options that the controller's record of a job shows, for a cluster with no accounting."""
    given = {option: values.text(row[field]) for option, field in _QUEUE_OPTIONS.items()}
    for option, field in (("--output", "StdOut"), ("--error", "StdErr")):
        path = values.text(row[field]) or ""
        # An older squeue gives the default with the job's number filled in.
        given[option] = None if re.search(r"/slurm-[\d_]+\.out$", path) else path
    if values.whole(row["NumTasks"]) not in (None, 0, 1):
        given |= {"--ntasks": row["NumTasks"], "--ntasks-per-node": row["NTPerNode"].strip("0*") and row["NTPerNode"]}
    if memory := values.size(row["MinMemory"]):
        # squeue does not say which kind it is.
        is_per_cpu = memory * 2 <= (job.layout.memory_per_node_bytes or 0)
        given["--mem-per-cpu" if is_per_cpu else "--mem"] = f"{in_units(memory, sbatch.MIB)}M"
    given["--nodes"] = row["NumNodes"] if row["NumNodes"] != "1" else None
    given["--gres"] = re.sub("gres[/:]", "", values.text(row["tres-per-node"]) or "")
    given["--gpus"] = re.sub("gres[/:]gpu[:=]", "", values.text(row["tres-per-job"]) or "")
    switches = ["--exclusive"] * (row["OverSubscribe"] == "NO") + ["--no-requeue"] * (row["Requeue"] == "0")
    return [f"{option}={value}" for option, value in given.items() if value] + switches


def _first_try(job: Job, past: PastJob) -> str:
    return f"{job.job.partition('_')[0]}@{past.submitted}"
