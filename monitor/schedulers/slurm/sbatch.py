"""Turns a job description's flags into options of sbatch."""

import itertools
from shlex import join, quote

from monitor.model.control import FullDescription, JobDescription, SubmitOption
from monitor.model.errors import UsageError
from monitor.schedulers import around_command, scripts
from monitor.schedulers.scripts import BatchScript, in_units
from monitor.schedulers.slurm import sbatch_options
from monitor.schedulers.slurm.tools import LOCAL_CLUSTER

MIB = 1024 * 1024
# The flags of `jobtrail submit` that only Slurm has.
SUBMIT_OPTIONS = (
    SubmitOption("partition", str, "The partition.", "NAME"),
    SubmitOption("reservation", str, "The reservation.", "NAME"),
    SubmitOption("constraint", str, "The features that each node must have.", "FEATURES"),
    SubmitOption("nodelist", str, "The nodes to use.", "NODES"),
    SubmitOption("exclude", str, "The nodes to avoid.", "NODES"),
    SubmitOption("exclusive", bool, "Share the nodes with no other job."),
    SubmitOption("tasks_per_node", int, "Tasks on each node.", "N"),
)
# The fields of a description that can be submitted.
FIELDS = frozenset(
    {"memory_bytes", "disk_bytes", "cpus", "gpus", "wall_seconds", "nodes", "account", "batch", "count", "env", "extra"}
    | {"each", "commands", "max_running", "after_ok", "stdout", "stderr", "sample_seconds"}
    | {"min_nodes", "tasks", "tasks_per_core", "tasks_per_socket", "smt", "launcher", *around_command.FIELDS}
)
NODE_FILTERS = frozenset(
    {"memory_bytes", "disk_bytes", "cpus", "gpus", "wall_seconds", "extra"}
    | {"partition", "reservation", "constraint", "nodelist", "exclude", "tasks_per_node"}
)
# With any of these, sbatch silently ignores --hint.
_AGAINST_HINT = ("--threads-per-core", "--cores-per-socket", "--sockets-per-node", "--extra-node-info", "-B")
DIRECTIVE = "#SBATCH"
# sbatch hands its variables on to the job, whose srun would obey those of an allocation that the daemon was started in.
# The few that are kept say how to reach Slurm, or are the site's own choices.
_LEAVE_ALLOCATION = r"""if [ "${SLURM_JOB_ID:=$SLURM_JOBID}" ]; then
    case $TMPDIR in *"$SLURM_JOB_ID"*) unset TMPDIR ;; esac
    unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK $(env | LC_ALL=C sed -En '
        /^SLURM_(CONF|CONF_SERVER|JWT|SACK_\w*|MPI_TYPE|TIME_FORMAT)=/d
        s/^((SLURMD?_|SRUN_|PMIX?_|SBATCH_(CPU|MEM)_BIND)\w*)=.*/\1/p')
fi
"""


def own_options(script: BatchScript) -> list[str]:
    """Returns the words of a script's own options."""
    # The directives after a `hetjob` line are of another part of the job.
    first_part = itertools.takewhile(lambda words: words != ["hetjob"], scripts.directives(script.head, DIRECTIVE))
    return list(itertools.chain.from_iterable(first_part))


def command_options(description: FullDescription) -> list[str]:
    """Returns the options for a command. Flags override the source's defaults."""
    flags = [*_options(description.given), *scripts.split_extra(description.given, DIRECTIVE)[0]]
    return [*sbatch_options.not_set_by(flags, _default_options(description)), *flags]


def script_options(script: BatchScript, description: FullDescription) -> list[str]:
    """Returns the options for a user's script. Flags override its own, and those override the source's defaults."""
    extra_options, setup_lines = scripts.split_extra(description.given, DIRECTIVE)
    if setup_lines:
        raise UsageError(f'With a batch script, --extra takes options of sbatch, and "{setup_lines[0][:80]}" is none.')
    flags = [*_options(description.given), *(["--export=ALL"] if description.given.env else []), *extra_options]
    defaults = [*(["--export=ALL"] if description.defaults.env else []), *_default_options(description)]
    return [*sbatch_options.not_set_by(own_options(script) + flags, defaults), *flags]


def trial_script(description: FullDescription, cluster: str | None) -> str:
    """Returns a script that asks Slurm whether it would take a job with the description's defaults, and makes none."""
    options = [word for word in _default_options(description) if word not in ("--nodes=idle", "--nodes=all")]
    return guard(options, cluster) + join(["sbatch", "--test-only", *options, *cluster_option(cluster), "--wrap=true"])


def thread_options(options: list[str], description: FullDescription) -> list[str]:
    """Returns what must be added to these options to keep `--no-smt` in force. Raises UsageError if `--smt` is not."""
    hint, other = sbatch_options.last_value(options, "--hint"), sbatch_options.last_name(options, *_AGAINST_HINT)
    if description.given.smt and other:
        raise UsageError(f"--smt can't go with sbatch's option {other}, which would override it.")
    is_ignored = other or sbatch_options.last_name(options, "--ntasks-per-core")
    is_ours = description.smt is False or description.tasks_per_core
    return ["--threads-per-core=1"] if hint == "nomultithread" and is_ignored and is_ours else []


def guard(options: list[str], cluster: str | None) -> str:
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
        ours = quote(cluster) if cluster else LOCAL_CLUSTER
        script += f"[ {quote(name)} = {ours} ] || {{ printf '%s\\n' {problem} >&2; exit 1; }}\n"
    return script


def cluster_option(cluster: str | None) -> list[str]:
    """Returns the option that chooses the source's cluster, if it names one."""
    return [f"--clusters={cluster}"] if cluster else []


def _default_options(description: FullDescription) -> list[str]:
    return [*_options(description.defaults), *scripts.split_extra(description.defaults, DIRECTIVE)[0]]


def _options(description: JobDescription) -> list[str]:
    """Returns the options of sbatch for the flags that are set. `node_count` replaces a word in `--nodes`."""
    values = {
        "cpus-per-task": description.cpus,
        "gpus": description.gpus,
        "nodes": description.nodes,
        "account": description.account,
        "job-name": description.batch,
        "partition": description.options.get("partition"),
        "reservation": description.options.get("reservation"),
        "constraint": description.options.get("constraint"),
        "nodelist": description.options.get("nodelist"),
        "exclude": description.options.get("exclude"),
        "ntasks-per-node": description.options.get("tasks_per_node"),
        "ntasks": description.tasks,
        "ntasks-per-core": description.tasks_per_core,
        "ntasks-per-socket": description.tasks_per_socket,
        "hint": {True: "multithread", False: "nomultithread", None: None}[description.smt],
        "mem": description.memory_bytes and f"{in_units(description.memory_bytes, MIB)}M",
        "tmp": description.disk_bytes and f"{in_units(description.disk_bytes, MIB)}M",
        "time": description.wall_seconds and in_units(description.wall_seconds, 60),
        "array": description.count and f"0-{description.count - 1}",
    }
    options = [f"--{option}={value}" for option, value in values.items() if value]
    if description.options.get("exclusive"):
        options.append("--exclusive")
    return options
