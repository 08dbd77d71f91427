"""Puts lines of ours before a user's batch script, so that its jobs can read their rows and be sampled."""

from shlex import quote

from monitor.model.control import FullDescription, SubmitContext
from monitor.schedulers import sampling, scripts
from monitor.schedulers.runner_file import RUNNER_NAME
from monitor.schedulers.scripts import BatchScript

_FIRST_COMMAND = r"/^[[:space:]]*[^#[:space:]]/"


def windows_problem(script: BatchScript) -> str | None:
    """Returns why a script that was saved for Windows can't be run, or None for any other."""
    if script.head.startswith("\ufeff") or "\r\n" in script.head:
        return "it was saved for Windows, with a byte order mark or CRLF line ends. Convert it with dos2unix"
    return None


def interpreter_words(script: BatchScript, copy: str) -> list[str]:
    """Returns the command that runs the copy of a user's script as Linux would, also where no file may be executed."""
    if not script.head.startswith("#!"):
        return ["/bin/bash", "-p", "-c", 'exec "${SHELL:-/bin/sh}" "$0" "$@"', copy]
    return [*script.head.partition("\n")[0].removeprefix("#!").strip().split(None, 1), copy]


def wrap_command(script: BatchScript, lines: str, copy: str, context: SubmitContext) -> str:
    """Returns a shell command that copies a user's script, and writes ours: the same, with these lines put in.

    They go after its directives, and end by running the copy. The rest stays for the site's filters to read.
    """
    copy, sed = quote(copy), "LC_ALL=C sed -n"
    # dash would drop exported functions, such as `module`. With -p, bash hands them on and reads no $BASH_ENV.
    parts = [
        "echo '#!/bin/bash -p'",
        f"{sed} {quote(f'1{{/^#!/d}}; {_FIRST_COMMAND}q; p')} {copy}",
        f"printf '\\n%s' {quote(lines)}",
        f"{sed} {quote(f'{_FIRST_COMMAND},$p')} {copy}",
    ]
    return f"cp -- {quote(script.path)} {copy} && {{ {' && '.join(parts)}; }} >{quote(scripts.script_path(context))}"


def keep_copy_command(script: BatchScript, copy: str) -> str:
    """Returns a shell command that keeps a whole copy of a user's script for a rerun, or else none. It never fails."""
    return f"{{ cp -- {quote(script.path)} {quote(copy)} 2>/dev/null || rm -f {quote(copy)}; }}"


def sampling_lines(description: FullDescription, context: SubmitContext, job_id: str, *, partial: bool) -> list[str]:
    """Returns the lines that start a job's sampling, if it is sampled. `job_id` is a word of shell for its id."""
    if not description.sample_seconds:
        return []
    journal = job_id.join(map(quote, sampling.journal_path(context, "\0").split("\0")))
    runner = quote(f"{context.folder}/{RUNNER_NAME}")
    return [sampling.sampling_lines(runner, journal, description.sample_seconds, partial=partial).rstrip()]
