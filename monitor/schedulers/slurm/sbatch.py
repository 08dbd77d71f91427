"""Turn a submission into a call of sbatch."""

import contextlib
import math
import posixpath
import shlex
from shlex import join, quote

from monitor.model.control import JobDescription, SubmitContext, SubmitPlan
from monitor.model.errors import UsageError

MIB = 1024 * 1024
_OPTIONS = {
    "cpus": "cpus-per-task",
    "gpus": "gpus",
    "nodes": "nodes",
    "account": "account",
    "batch": "job-name",
    "partition": "partition",
    "reservation": "reservation",
    "nodelist": "nodelist",
    "exclude": "exclude",
    "tasks_per_node": "ntasks-per-node",
}
FIELDS = frozenset({*_OPTIONS, "memory_bytes", "disk_bytes", "wall_seconds", "count", "exclusive", "env", "extra"})
_LAUNCHERS = ("srun", "mpirun", "mpiexec")
_CLUSTER_NAME = '"$(scontrol show config | sed -n "s/^ClusterName *= //p")"'


def script_path(ticket: SubmitContext) -> str:
    return f"{ticket.folder}/job.sh"


def for_command(command: list[str], submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
    """The path of the script has the ticket's key in it, and squeue shows that as the job's command."""
    extra_options, lines = _extra(submission)
    # Relative, as sbatch has no way to write a folder with a backslash in a pattern.
    folder = posixpath.relpath(ticket.folder, ticket.workdir).replace("%", "%%")
    name = f"{folder}/{'%A_%a' if submission.count else '%j'}"
    program = posixpath.basename(command[0])
    defaults = [f"--output={name}.out", f"--error={name}.err"] + [f"--job-name={program}"] * (not submission.batch)
    has_tasks = (submission.nodes or 1) > 1 or submission.tasks_per_node
    launcher = ["srun"] if has_tasks and program not in _LAUNCHERS else []
    exports = [f"export {variable}={quote(value)}" for variable, value in submission.env.items()]
    # Extra lines are apt to load modules, and bash is what sites write those for.
    shell = "#!/bin/bash -l" if lines else "#!/bin/sh"
    text = "\n".join([shell, *lines, *exports, f"exec {join([*launcher, *command])}", ""])
    call = join(["sbatch", "--parsable", *defaults, *_options(submission), *extra_options, script_path(ticket)])
    script = f"printf %s {quote(text)} >{quote(script_path(ticket))} && {call}"
    return SubmitPlan(description=f"{text}\n# {call}\n", script=_guard(extra_options) + script)


def for_script(head: str, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
    """`head` is the start of the script. Its own options stand, unless a flag overrides them."""
    assert submission.file
    extra_options, lines = _extra(submission)
    if lines:
        raise UsageError(f'With a batch script, --extra takes options of sbatch, and "{lines[0][:80]}" is none.')
    given = [*_directives(head), *extra_options]
    comment = " ".join([*_values(given, "--comment")[-1:], f"jobtrail:{ticket.key}"])
    options = [*_options(submission), *["--export=ALL"] * bool(submission.env), *extra_options, f"--comment={comment}"]
    words = join(["--parsable", *options, posixpath.join(".", submission.file), *submission.arguments])
    variables = "".join(f"{quote(f'{variable}={value}')} " for variable, value in submission.env.items())
    # PATH may be one of the variables.
    call = f'env {variables}"$(command -v sbatch)" {words}' if variables else f"sbatch {words}"
    return SubmitPlan(description=f"{call}\n", script=_guard(given) + call)


def _guard(options: list[str]) -> str:
    """What must come before sbatch, for its reply to be prompt and its id to be of the cluster that is polled."""
    if {"--wait", "-W"}.intersection(options):
        raise UsageError(
            "With its option --wait, sbatch does not return. Leave that out, and use `jobtrail submit --wait`."
        )
    script = "unset SLURM_CLUSTERS SBATCH_CLUSTERS SBATCH_WAIT\n"
    for name in _values(options, "--clusters", "--cluster", "-M")[-1:]:
        problem = quote(f"It is for the cluster {name}, which is not this source's")
        script += f"[ {quote(name)} = {_CLUSTER_NAME} ] || {{ printf '%s\\n' {problem} >&2; exit 1; }}\n"
    return script


def _options(submission: JobDescription) -> list[str]:
    given = {option: getattr(submission, name) for name, option in _OPTIONS.items()}
    given |= {
        "mem": submission.memory_bytes and f"{math.ceil(submission.memory_bytes / MIB)}M",
        "tmp": submission.disk_bytes and f"{math.ceil(submission.disk_bytes / MIB)}M",
        "time": submission.wall_seconds and math.ceil(submission.wall_seconds / 60),
        "array": submission.count and f"0-{submission.count - 1}",
    }
    return [f"--{option}={value}" for option, value in given.items() if value] + ["--exclusive"] * submission.exclusive


def _extra(submission: JobDescription) -> tuple[list[str], list[str]]:
    """The options among the extra lines, with or without #SBATCH before them, and the other lines."""
    options, lines = [], []
    for line in (line.strip() for text in submission.extra for line in text.splitlines()):
        if line.startswith(("-", "#SBATCH")):
            try:
                options += shlex.split(line.removeprefix("#SBATCH"))
            except ValueError as error:
                raise UsageError(f'Can\'t read --extra "{line[:80]}": {error}.') from None
        elif line:
            lines.append(line)
    return options, lines


def _directives(head: str) -> list[str]:
    """sbatch reads them up to the first command. Those after a `hetjob` line are of another part."""
    words: list[str] = []
    for line in head.splitlines():
        if (line.strip() and not line.lstrip().startswith("#")) or line.split() == ["#SBATCH", "hetjob"]:
            break
        if line.startswith("#SBATCH"):
            with contextlib.suppress(ValueError):
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
    return words


def _values(options: list[str], *names: str) -> list[str]:
    """From `--name value`, `--name=value`, `-n value` and `-nvalue`."""
    found = []
    for before, word in zip(["", *options], options, strict=False):
        if before in names:
            found.append(word)
        elif word.startswith("--"):
            name, has_value, value = word.partition("=")
            found += [value] * bool(has_value and name in names)
        elif word[:2] in names and word[2:]:
            found.append(word[2:])
    return found
