"""Has the runner start an ordinary job's command, for `--pre-run`, `--post-run` and `--image`."""

import json
from collections.abc import Sequence
from shlex import quote

from monitor.model.control import JobDescription, SubmitContext, flag_name
from monitor.model.text import printable
from monitor.runner.end_signals import NO_PYTHON_SIGNAL
from monitor.schedulers.runner_file import runner_file
from monitor.schedulers.sampling import PYTHONS

# The fields of a description that this carries out.
FIELDS = ("pre_run", "post_run", "image")
STARTER_NAME = "start-command"
# How long a job with `--post-run` should have from SIGTERM to SIGKILL, where we have the choice. It is Slurm's default.
GRACE_SECONDS = 30


def needed_for(description: JobDescription) -> list[str]:
    """Returns the flags of a description that need the runner to start the command."""
    return [flag_name(name) for name in FIELDS if getattr(description, name)]


def runner_lines(description: JobDescription, files: Sequence[str] = (), words_outside: int = 0) -> str:
    """Returns POSIX sh lines that put the runner, which the script itself must be, before the command in "$@".

    The command sees `files` in its image. Its first `words_outside` words, such as srun, run outside of that.
    """
    settings = {name: getattr(description, name) or "" for name in FIELDS} | {
        "variables": list(description.env),
        "has_gpus": bool(description.gpus),
        "files": files,
        "words_outside": words_outside,
    }
    problem = f"jobtrail: Python 3.6 or later is needed for {' and '.join(needed_for(description))}, and there is none."
    # -I keeps out the job's PYTHONPATH and PYTHONHOME, and Python 2 refuses it.
    return f"""\
for jobtrail_python in {" ".join(PYTHONS)} ''; do
  [ "$jobtrail_python" ] || {{ echo '{problem}' >&2; kill -{NO_PYTHON_SIGNAL} $$; exit 127; }}
  $jobtrail_python -I -S -c 'import sys; sys.exit(sys.version_info < (3, 6))' </dev/null 2>/dev/null && break
done
set -- $jobtrail_python -I -S "$0" around {quote(json.dumps(settings))} "$@"
"""


def starter_file(
    description: JobDescription, context: SubmitContext, files: Sequence[str] = (), words_outside: int = 0
) -> bytes:
    """Returns a shell script that runs its arguments as the job's command. Python reads it from its end, as a zip."""
    lines = runner_lines(description, [context.workdir, *files], words_outside)
    return f'#!/bin/sh\n{lines}exec "$@"\n'.encode() + runner_file()


def comment_lines(description: JobDescription) -> str:
    """Returns what a dry run shows of the flags, which are in none of the scheduler's own lines."""
    values = {name: getattr(description, name) for name in FIELDS}
    return "".join(f"# {flag_name(name)} {printable(quote(value))}\n" for name, value in values.items() if value)
