"""Turns a job description into a call of sbatch."""

import itertools
import posixpath
from shlex import join, quote

from monitor.model.control import FullDescription, JobDescription, SubmitContext, SubmitOption, SubmitPlan
from monitor.model.errors import UsageError
from monitor.schedulers import scripts
from monitor.schedulers.scripts import BatchScript, in_units
from monitor.schedulers.slurm import sbatch_options

MIB = 1024 * 1024
# The flags of `jobtrail submit` that only Slurm has.
SUBMIT_OPTIONS = (
    SubmitOption("partition", str, "The partition.", "NAME"),
    SubmitOption("reservation", str, "The reservation.", "NAME"),
    SubmitOption("nodelist", str, "The nodes to use.", "NODES"),
    SubmitOption("exclude", str, "The nodes to avoid.", "NODES"),
    SubmitOption("exclusive", bool, "Share the nodes with no other job."),
    SubmitOption("tasks_per_node", int, "Tasks on each node.", "N"),
)
# The fields of a description that sbatch has an option for.
FIELDS = frozenset(
    {"memory_bytes", "disk_bytes", "cpus", "gpus", "wall_seconds", "nodes", "account", "batch", "count", "env", "extra"}
)
_DIRECTIVE = "#SBATCH"
_LAUNCHERS = ("srun", "mpirun", "mpiexec")
_LOCAL_CLUSTER = '"$(scontrol show config | sed -n "s/^ClusterName *= //p")"'
# sbatch hands its variables on to the job, whose srun would obey those of an allocation that the daemon was started in.
# The few that are kept say how to reach Slurm, or are the site's own choices.
_LEAVE_ALLOCATION = r"""if [ "${SLURM_JOB_ID:=$SLURM_JOBID}" ]; then
    case $TMPDIR in *"$SLURM_JOB_ID"*) unset TMPDIR ;; esac
    unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK $(env | LC_ALL=C sed -En '
        /^SLURM_(CONF|CONF_SERVER|JWT|SACK_\w*|MPI_TYPE|TIME_FORMAT)=/d
        s/^((SLURMD?_|SRUN_|PMIX?_|SBATCH_(CPU|MEM)_BIND)\w*)=.*/\1/p')
fi
"""


def plan_command(
    command: list[str], description: FullDescription, context: SubmitContext, cluster: str | None
) -> SubmitPlan:
    """Plans to submit a command in a script of our own, whose path has the key in it and is shown by squeue."""
    extra_options, _ = scripts.split_extra(description.given, _DIRECTIVE)
    _, setup_lines = scripts.split_extra(description, _DIRECTIVE)
    # Relative, as sbatch has no way to write a folder with a backslash in a pattern.
    folder = posixpath.relpath(context.folder, context.workdir).replace("%", "%%")
    stem = f"{folder}/{'%A_%a' if description.count else '%j'}"
    program = posixpath.basename(command[0])
    names = [f"--output={stem}.out", f"--error={stem}.err"]
    if not description.batch:
        names.append(f"--job-name={program}")
    has_tasks = (description.nodes or 1) > 1 or "tasks_per_node" in description.options
    launched = ["srun", *command] if has_tasks and program not in _LAUNCHERS else command
    text, path = scripts.command_script(launched, description.env, setup_lines), scripts.script_path(context)
    flags = [*_options(description.given), *extra_options]
    options = [*sbatch_options.not_set_by(flags, _default_options(description)), *flags]
    call = join(["sbatch", "--parsable", *names, *options, *_cluster_option(cluster), path])
    script = f"{_guard(options, cluster)}{scripts.write_file_command(path, text)} && {call}"
    return SubmitPlan(description=f"{text}\n# {call}\n", script=script, command=tuple(command))


def plan_script(
    script: BatchScript, description: FullDescription, context: SubmitContext, cluster: str | None
) -> SubmitPlan:
    """Plans to submit a user's script, with the key in the job's comment.

    Flags override the script's own options, and those override the source's defaults.
    """
    extra_options, setup_lines = scripts.split_extra(description.given, _DIRECTIVE)
    if setup_lines:
        raise UsageError(f'With a batch script, --extra takes options of sbatch, and "{setup_lines[0][:80]}" is none.')
    # The directives after a `hetjob` line are of another part of the job.
    first_part = itertools.takewhile(lambda words: words != ["hetjob"], scripts.directives(script.head, _DIRECTIVE))
    own = list(itertools.chain.from_iterable(first_part))
    flags = [*_options(description.given), *(["--export=ALL"] if description.given.env else []), *extra_options]
    defaults = [*(["--export=ALL"] if description.defaults.env else []), *_default_options(description)]
    options = [*sbatch_options.not_set_by(own + flags, defaults), *flags]
    comment = " ".join([*sbatch_options.values(own + options, "--comment")[-1:], f"jobtrail:{context.key}"])
    ours = [*_cluster_option(cluster), f"--comment={comment}"]
    words = join(["--parsable", *options, *ours, script.path, *description.arguments])
    variables = join(f"{variable}={value}" for variable, value in description.env.items())
    # PATH may be one of the variables.
    call = f'env {variables} "$(command -v sbatch)" {words}' if variables else f"sbatch {words}"
    command = (posixpath.normpath(posixpath.join(context.workdir, script.path)), *description.arguments)
    return SubmitPlan(description=f"{call}\n", script=_guard(own + options, cluster) + call, command=command)


def trial_script(description: FullDescription, cluster: str | None) -> str:
    """Returns a script that asks Slurm whether it would take a job with the description's defaults, and makes none."""
    options = _default_options(description)
    return _guard(options, cluster) + join(
        ["sbatch", "--test-only", *options, *_cluster_option(cluster), "--wrap=true"]
    )


def _guard(options: list[str], cluster: str | None) -> str:
    """Returns the shell lines that make sure that sbatch replies at once, with an id of the cluster that is polled."""
    if {"--wait", "-W"}.intersection(options):
        raise UsageError(
            "With its option --wait, sbatch does not return. Leave that out, and use `jobtrail submit --wait`."
        )
    script = f"{_LEAVE_ALLOCATION}unset SLURM_CLUSTERS SBATCH_CLUSTERS SBATCH_WAIT\n"
    for name in sbatch_options.values(options, "--clusters")[-1:]:
        problem = quote(
            f"It is for the cluster {name}, which is not this source's. "
            "Submit it to a source whose `cluster` key names the one cluster that it should run on"
        )
        ours = quote(cluster) if cluster else _LOCAL_CLUSTER
        script += f"[ {quote(name)} = {ours} ] || {{ printf '%s\\n' {problem} >&2; exit 1; }}\n"
    return script


def _cluster_option(cluster: str | None) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _default_options(description: FullDescription) -> list[str]:
    return [*_options(description.defaults), *scripts.split_extra(description.defaults, _DIRECTIVE)[0]]


def _options(description: JobDescription) -> list[str]:
    """Returns the options of sbatch for the flags that are set."""
    values = {
        "cpus-per-task": description.cpus,
        "gpus": description.gpus,
        "nodes": description.nodes,
        "account": description.account,
        "job-name": description.batch,
        "partition": description.options.get("partition"),
        "reservation": description.options.get("reservation"),
        "nodelist": description.options.get("nodelist"),
        "exclude": description.options.get("exclude"),
        "ntasks-per-node": description.options.get("tasks_per_node"),
        "mem": description.memory_bytes and f"{in_units(description.memory_bytes, MIB)}M",
        "tmp": description.disk_bytes and f"{in_units(description.disk_bytes, MIB)}M",
        "time": description.wall_seconds and in_units(description.wall_seconds, 60),
        "array": description.count and f"0-{description.count - 1}",
    }
    options = [f"--{option}={value}" for option, value in values.items() if value]
    if description.options.get("exclusive"):
        options.append("--exclusive")
    return options
