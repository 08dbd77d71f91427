"""Writes the script that a PBS job runs, which finds its row, opens its output and starts its sampling."""

import posixpath
from collections.abc import Mapping
from shlex import quote

from monitor.model.control import OutputStream, SubmitContext
from monitor.model.row_jobs import INDEX_VARIABLE, RowJob
from monitor.schedulers import row_scripts
from monitor.schedulers.pbs.output_paths import PATH_VARIABLES, SUFFIXES
from monitor.schedulers.pbs.records import CHECK_VARIABLE, SUBMIT_VARIABLE
from monitor.schedulers.pbs.states import NO_FILES_SIGNAL
from monitor.schedulers.row_scripts import has_marks, shell_word

COPY_NAME = "pbs_script"
# The job's id as jobtrail spells it: 12 or 12[3].
JOB_ID = '"${PBS_JOBID%%.*}"'
_FILE_STEM = '"${PBS_JOBID%%[!0-9]*}${PBS_ARRAY_INDEX:+_$PBS_ARRAY_INDEX}"'
_CANNOT_START = f"kill -{NO_FILES_SIGNAL} $$"
# Takes a path, which may be empty, and the path to use if it is. It makes that file anew, and sets $jobtrail_file.
_MAKE_FILE = """\
jobtrail_make() {{
    case $1 in "") jobtrail_file=$2 ;; /*) jobtrail_file=$1 ;; *) jobtrail_file={workdir}/$1 ;; esac
    command -p mkdir -p "${{jobtrail_file%/*}}/"
    true >"$jobtrail_file" || {cannot_start}
}}"""
_DESCRIPTORS = {"stdout": 1, "stderr": 2}


def first_lines(
    job: RowJob, paths: Mapping[OutputStream, str], context: SubmitContext, row_place: str | None
) -> list[str]:
    """Returns the lines that set the job's index, read its row and send each of these streams to its path.

    An empty path stands for a file in the request's folder.
    """
    # A job that submits others with -V would hand our variables on.
    lines = [f"unset {' '.join([SUBMIT_VARIABLE, CHECK_VARIABLE, *PATH_VARIABLES.values()])}"]
    lines.append(f"export {INDEX_VARIABLE}=${{PBS_ARRAY_INDEX:-${INDEX_VARIABLE}}}")
    reading = row_scripts.read_row_lines(f"{context.folder}/{row_scripts.ROWS_NAME}", job, row_place)
    opening = [_MAKE_FILE.format(workdir=quote(context.workdir), cannot_start=_CANNOT_START)] if paths else []
    for stream, path in paths.items():
        default = f"{quote(context.folder)}/{_FILE_STEM}.{SUFFIXES[stream]}"
        opening.append(f'jobtrail_make {shell_word(path)} {default}; exec {_DESCRIPTORS[stream]}>>"$jobtrail_file"')
    return lines + (reading + opening if any(map(has_marks, paths.values())) else opening + reading)


def change_folder_line(context: SubmitContext) -> str:
    """Returns the line that goes to the work folder, as PBS starts a job in the home folder."""
    return f"cd {quote(context.workdir)} || {_CANNOT_START}"


def announced_path(path: str, context: SubmitContext) -> str:
    """Returns what a job's variable says of a path that `first_lines` was given. A row's own path is known from it."""
    if not path or has_marks(path):
        return f"{context.folder}/"
    return posixpath.normpath(posixpath.join(context.workdir, path))
