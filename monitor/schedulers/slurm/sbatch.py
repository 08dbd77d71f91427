"""Turns a job description into a call of sbatch."""

import itertools
import posixpath
from shlex import join, quote

from monitor.model.control import JobDescription, SubmitContext, SubmitOption, SubmitPlan
from monitor.model.errors import UsageError
from monitor.schedulers import scripts
from monitor.schedulers.scripts import BatchScript, in_units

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
_CLUSTER_NAME = '"$(scontrol show config | sed -n "s/^ClusterName *= //p")"'


def plan_command(command: list[str], description: JobDescription, context: SubmitContext) -> SubmitPlan:
    """Plans to submit a command in a script of our own, whose path has the key in it and is shown by squeue."""
    extra_options, setup_lines = scripts.split_extra(description, _DIRECTIVE)
    # Relative, as sbatch has no way to write a folder with a backslash in a pattern.
    folder = posixpath.relpath(context.folder, context.workdir).replace("%", "%%")
    stem = f"{folder}/{'%A_%a' if description.count else '%j'}"
    program = posixpath.basename(command[0])
    defaults = [f"--output={stem}.out", f"--error={stem}.err"]
    if not description.batch:
        defaults.append(f"--job-name={program}")
    has_tasks = (description.nodes or 1) > 1 or "tasks_per_node" in description.options
    if has_tasks and program not in _LAUNCHERS:
        command = ["srun", *command]
    text, path = scripts.command_script(command, description.env, setup_lines), scripts.script_path(context)
    call = join(["sbatch", "--parsable", *defaults, *_options(description), *extra_options, path])
    script = f"{_guard(extra_options)}{scripts.write_file_command(path, text)} && {call}"
    return SubmitPlan(description=f"{text}\n# {call}\n", script=script)


def plan_script(script: BatchScript, description: JobDescription, context: SubmitContext) -> SubmitPlan:
    """Plans to submit a user's script, with the key in the job's comment. Flags override the script's own options."""
    extra_options, setup_lines = scripts.split_extra(description, _DIRECTIVE)
    if setup_lines:
        raise UsageError(f'With a batch script, --extra takes options of sbatch, and "{setup_lines[0][:80]}" is none.')
    # The directives after a `hetjob` line are of another part of the job.
    first_part = itertools.takewhile(lambda words: words != ["hetjob"], scripts.directives(script.head, _DIRECTIVE))
    given = [*itertools.chain.from_iterable(first_part), *extra_options]
    comment = " ".join([*_option_values(given, "--comment")[-1:], f"jobtrail:{context.key}"])
    options = _options(description)
    if description.env:
        options.append("--export=ALL")
    words = join(["--parsable", *options, *extra_options, f"--comment={comment}", script.path, *description.arguments])
    variables = join(f"{variable}={value}" for variable, value in description.env.items())
    # PATH may be one of the variables.
    call = f'env {variables} "$(command -v sbatch)" {words}' if variables else f"sbatch {words}"
    return SubmitPlan(description=f"{call}\n", script=_guard(given) + call)


def _guard(options: list[str]) -> str:
    """Returns the shell lines that make sure that sbatch replies at once, with an id of the cluster that is polled."""
    if {"--wait", "-W"}.intersection(options):
        raise UsageError(
            "With its option --wait, sbatch does not return. Leave that out, and use `jobtrail submit --wait`."
        )
    script = "unset SLURM_CLUSTERS SBATCH_CLUSTERS SBATCH_WAIT\n"
    for name in _option_values(options, "--clusters", "--cluster", "-M")[-1:]:
        problem = quote(f"It is for the cluster {name}, which is not this source's")
        script += f"[ {quote(name)} = {_CLUSTER_NAME} ] || {{ printf '%s\\n' {problem} >&2; exit 1; }}\n"
    return script


def _options(description: JobDescription) -> list[str]:
    """Returns the options of sbatch for the flags that the user gave."""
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


def _option_values(words: list[str], *names: str) -> list[str]:
    """Returns each value that an option is given, as `--name value`, `--name=value`, `-n value` or `-nvalue`."""
    values = []
    for previous, word in itertools.pairwise(["", *words]):
        name, has_value, value = word.partition("=")
        if previous in names:
            values.append(word)
        elif word.startswith("--") and has_value and name in names:
            values.append(value)
        elif word[:2] in names and word[2:]:
            values.append(word[2:])
    return values
