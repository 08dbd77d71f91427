"""Writes the script that a Slurm job runs, which finds its row, names its output and starts its sampling."""

import re
from shlex import quote

from monitor.model.control import FullDescription, SubmitContext
from monitor.model.row_jobs import INDEX_VARIABLE, RowJob
from monitor.schedulers import row_scripts, wrapped_scripts
from monitor.schedulers.row_scripts import shell_word
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import split_arrays

# The copy of a user's script has the name that Slurm gives its own copy.
COPY_NAME = "slurm_script"
# The job's id as jobtrail spells it: 18, 12_3 or 20+0.
_JOB_ID = '"${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}${SLURM_HET_SIZE:++0}"'
# Takes a descriptor and a path. The file that Slurm opened is moved there, so that it still gets Slurm's own messages,
# or else the descriptor is opened anew. A link stays at the name that Slurm knows. 53 is the signal that Slurm records
# for a job whose output it can't open.
_MOVE_OUTPUT = """\
jobtrail_output() {{
    case $2 in "") return ;; /*) ;; *) set -- "$1" {workdir}/"$2" ;; esac
    set -- "$(command -p readlink /proc/$$/fd/$1)" "$2"
    [ "$1" -ef "$2" ] && return
    command -p mkdir -p "${{2%/*}}/"
    if [ -h "$2" ] || [ "$2" -ef /proc/$$/fd/1 ] || {{ [ -e "$2" ] && [ ! -f "$2" ]; }} ||
        ! command -p ln -fT "$1" "$2" 2>/dev/null; then
        true >"$2" || kill -53 $$
        [ /proc/$$/fd/1 -ef "$1" ] && exec >>"$2"
        [ /proc/$$/fd/2 -ef "$1" ] && exec 2>>"$2"
    fi
    command -p ln -sfT "$2" "$1"
}}"""
_ASKS_OWN_PATH = re.compile(r"^[^#\n]*(scontrol\b.*\bCommand|squeue\b.*(%o|\bCommand))", re.MULTILINE)


def is_moved(path: str | None) -> bool:
    """Returns whether the job has to move its output to this path, as no pattern of sbatch can stand for it."""
    return bool(path and (row_scripts.has_marks(path) or "\\" in path))


def first_lines(job: RowJob, context: SubmitContext, *, is_split: bool) -> list[str]:
    """Returns the lines that set the job's index, read its row and move its output."""
    index = "${SLURM_ARRAY_TASK_ID:-0}"
    lines = split_arrays.first_row_lines(context, "jobtrail_first") if is_split else []
    lines.append(f"export {INDEX_VARIABLE}=" + (f"$((jobtrail_first + {index}))" if is_split else index))
    lines += row_scripts.read_row_lines(f"{context.folder}/{row_scripts.ROWS_NAME}", job)
    paths = enumerate((job.stdout or "", job.stderr or ""), 1)
    if moves := [f"jobtrail_output {descriptor} {shell_word(path)}" for descriptor, path in paths if is_moved(path)]:
        lines += [_MOVE_OUTPUT.format(workdir=quote(context.workdir)), *moves]
    return lines


def sampling_lines(description: FullDescription, context: SubmitContext, *, partial: bool) -> list[str]:
    """Returns the lines that start the job's sampling, if it is sampled."""
    return wrapped_scripts.sampling_lines(description, context, _JOB_ID, partial=partial)


def why_not_wrapped(script: BatchScript) -> str | None:
    """Returns why a user's script would behave otherwise if a script of ours started it, or None if it would not."""
    if _ASKS_OWN_PATH.search(script.head):
        return "it asks Slurm for its own path, which would be that of jobtrail's script. Use $SLURM_SUBMIT_DIR there"
    return wrapped_scripts.windows_problem(script)


def interpreter_words(script: BatchScript, context: SubmitContext) -> list[str]:
    """Returns the command that runs the copy of a user's script."""
    return wrapped_scripts.interpreter_words(script, f"{context.folder}/{COPY_NAME}")


def wrap_command(script: BatchScript, lines: str, context: SubmitContext) -> str:
    """Returns a shell command that copies a user's script, and writes ours with these lines in it."""
    return wrapped_scripts.wrap_command(script, lines, f"{context.folder}/{COPY_NAME}", context)
