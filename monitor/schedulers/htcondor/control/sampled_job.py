"""Wraps a job in a script that starts the sampler, or the runner for `--pre-run` and `--post-run`.

With a shared folder the sampler writes the journal in place. Otherwise it writes in the job's scratch folder.
condor_chirp, where the node has it, then copies each sample as it is taken, and the whole file comes with the output.
"""

import errno
import os
from collections.abc import Mapping
from shlex import quote

from msgspec.structs import replace

from monitor.model.control import FullDescription, JobDescription, SubmitContext, flag_name
from monitor.model.errors import UsageError
from monitor.schedulers import around_command
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.control.quoting import macro, remap
from monitor.schedulers.htcondor.control.submit_file import is_parallel
from monitor.schedulers.runner_file import runner_file
from monitor.schedulers.sampling import journal_path, sampling_lines

# The fields of a description that need the wrapper.
WRAPPED_FOR = ("sample_seconds", "pre_run", "post_run")
_JOB_ID = f"{macro('Cluster')}.{macro('Process')}"
_NODE_JOURNAL = ".jobtrail-journal"
# HTCondor holds a job whose program it can't start. The wrapper has started by then, so it ends itself by one of these
# signals, which programs don't use, and the job's policy makes the hold.
_SIGNAL_FOR_ERRNO = {errno.ENOENT: 61, errno.EACCES: 62, errno.ENOEXEC: 63}
_OBSTACLES = {
    **dict.fromkeys(["executable", "cmd", "shell"], "the program"),
    **dict.fromkeys(["arguments", "args"], "the arguments"),
    "transferexecutable": "transfer_executable",
    "outputdestination": "output_destination",
}

_START = """#!/bin/sh
# Starts a job. Its arguments are the job's id, whether its program was sent, and its command.
if [ "$0" != {wrapper} ] && [ "$2" = true ] && [ -f "./${{3##*/}}" ]; then
  # HTCondor has copied the files to the job's folder, and would have made the program executable.
  jobtrail_program=$PWD/${{3##*/}}
  command -p chmod +x "$jobtrail_program" 2>/dev/null
else
  jobtrail_program=$3
fi
"""
_CHECK_PROGRAM = """(
  PATH=/usr/bin:/bin
  check() {{ [ -e "$1" ] || exit {missing}; [ -f "$1" ] && [ -x "$1" ] || exit {denied}; }}
  check "$jobtrail_program"
  start=$(head -c 256 "$jobtrail_program") || exit 0
  case $start in
    '#!'*) set -f; IFS=' \t\n'; set -- ${{start#??}}; check "$1" ;;
    ?ELF*) ;;
    *) exit {unknown_format} ;;
  esac
) </dev/null 2>/dev/null || case $? in {missing} | {denied} | {unknown_format}) kill -$? $$ ;; esac
"""
_FIND_CHIRP = """jobtrail_chirp=$(
    for chirp in "$_CONDOR_BIN"/../libexec/condor/condor_chirp "$_CONDOR_BIN"/../libexec/condor_chirp condor_chirp; do
      if "$chirp" put -mode wca /dev/null {journal} >/dev/null; then
        # The node's copy will replace the journal, so it must have the earlier attempts too.
        "$chirp" fetch {journal} {node_journal} >/dev/null
        printf %s "$chirp"
        break
      fi
      "$chirp" stat {journal} >/dev/null && printf unwritable && break
    done </dev/null 2>/dev/null
  )"""
_SAMPLE = """if [ "${{_CONDOR_PROCNO:-0}}" != 0 ]; then
  : Only the first node of a parallel job is sampled.
elif [ "$0" = {wrapper} ]; then
{in_place}elif {find_chirp}; [ "$jobtrail_chirp" = unwritable ]; then
  : HTCondor would hold the job for a journal that it could not put in place.
elif [ "$jobtrail_chirp" ]; then
{with_chirp}else
{without_chirp}fi
"""
_AROUND = """set -- "$jobtrail_program" "$@"
{lines}jobtrail_program=$1
shift
"""
# A shell sets some variables, and drops those whose names it can't use, such as bash's exported functions.
_RUN = r"""case $jobtrail_program in *=*) exec "$jobtrail_program" "$@" ;; esac
[ -x /usr/bin/env ] && command -p sed -z d /proc/$$/environ 2>/dev/null || exec "$jobtrail_program" "$@"
eval "exec /usr/bin/env -u PWD -u OLDPWD -u SHLVL -u _ -- $(
  export LC_ALL=C PATH=/usr/bin:/bin
  sed -zE "/^[A-Za-z_]\w*=/{/^(PWD|OLDPWD|SHLVL|_|IFS|OPTIND|PS[124])=/!d}; s/'/'\\\\''/g; s/.*/'&' /" \
    /proc/$$/environ | tr -d '\0'
)" '"$jobtrail_program" "$@"'
exit
"""


def wrapped_for(description: JobDescription) -> list[str]:
    """Returns the flags of a description that need the wrapper."""
    return [flag_name(name) for name in WRAPPED_FOR if getattr(description, name)]


def check_extra(description: FullDescription, extra: Mapping[str, str]) -> None:
    """Raises UsageError if the settings of the extra lines would undo the wrapper, or send the journal elsewhere."""
    obstacles = [name for setting, name in _OBSTACLES.items() if setting in extra]
    if extra.get("universe", "").lower() in ("java", "grid", "vm"):
        obstacles.append(f"the {extra['universe']} universe")
    if obstacles:
        raise UsageError(f"{wrapped_for(description)[0]} can't be used with an extra line that sets {obstacles[0]}.")


def wrapper_path(context: SubmitContext) -> str:
    """Returns the path of the wrapper on the access point."""
    return f"{context.folder}/{WRAPPER}"


def wrapper_arguments(is_sent: str, command: list[str]) -> list[str]:
    """Returns the arguments with which the wrapper runs a command. `is_sent` is `true`, `false` or a macro."""
    return [_JOB_ID, is_sent, *command]


def wrapper_file(description: JobDescription, context: SubmitContext, own: Mapping[str, str]) -> bytes:
    """Returns the wrapper, which is the runner too: sh reads a file from its start, and Python a zip from its end."""
    every, partial = description.sample_seconds or 0, is_parallel(own) and own.get("machinecount") != "1"
    wrapper, node_journal = quote(wrapper_path(context)), f'"$_CONDOR_SCRATCH_DIR"/{_NODE_JOURNAL}'
    journal = '"$1"'.join(map(quote, journal_path(context, "\0").split("\0")))
    chirp = ['"$jobtrail_chirp"', "put", "-mode", "wca", "-", journal]
    missing, denied, unknown_format = _SIGNAL_FOR_ERRNO.values()
    # HTCondor itself starts the wrapper in the image.
    around = replace(description, image=None)
    parts = [
        _START.format(wrapper=wrapper),
        ""
        if _runs_in_image(own)
        else _CHECK_PROGRAM.format(missing=missing, denied=denied, unknown_format=unknown_format),
        _SAMPLE.format(
            wrapper=wrapper,
            find_chirp=_FIND_CHIRP.format(journal=journal, node_journal=node_journal),
            in_place=sampling_lines('"$0"', journal, every, partial=partial),
            with_chirp=sampling_lines('"$0"', node_journal, every, partial=partial, copy=chirp),
            without_chirp=sampling_lines('"$0"', node_journal, every, partial=partial),
        )
        if every
        else "",
        "shift 3\n",
        _AROUND.format(lines=around_command.runner_lines(around)) if around_command.needed_for(around) else "",
        _RUN,
    ]
    return "".join(parts).encode() + runner_file()


def hold_lines(own: Mapping[str, str]) -> list[str]:
    """Returns the lines that hold a job whose program can't be started. `own` are the settings that the job has."""
    if _runs_in_image(own):
        return []
    signals = ",".join(map(str, _SIGNAL_FOR_ERRNO.values()))
    failed = f"(ExitBySignal =?= true && member(ExitSignal, {{{signals}}}))"
    texts = ",".join(f"\"(errno={number}: '{os.strerror(number)}')\"" for number in _SIGNAL_FOR_ERRNO)
    why = f"{{{texts}}}[ExitSignal - {min(_SIGNAL_FOR_ERRNO.values())}]"
    program = """regexps("^[^ ]+ [^ ]+ ('([^']|'')*'|[^ ]+).*", Arguments, "\\1", "s")"""
    reason = f'strcat("Failed to execute ", {program}, ": ", {why})'
    return [
        f"on_exit_hold = {failed} || ({own.get('onexithold') or 'false'})",
        f"on_exit_hold_reason = {failed} ? {reason} : ({own.get('onexitholdreason') or 'undefined'})",
    ]


def journal_lines(context: SubmitContext, own: Mapping[str, str]) -> list[str]:
    """Returns the lines that bring the journal back with the output of a job that has these settings."""
    remaps = [remap(_NODE_JOURNAL, journal_path(context, _JOB_ID)), own.get("transferoutputremaps", "").strip('"')]
    lines = [f'transfer_output_remaps = "{";".join(filter(None, remaps))}"']
    # Without a list, HTCondor brings back every new file. A list would hold for a parallel job's other nodes too.
    if "transferoutputfiles" in own and "postcmd" not in own and not is_parallel(own):
        listed = [own["transferoutputfiles"].strip('"'), _NODE_JOURNAL]
        lines += [
            f"transfer_output_files = {', '.join(filter(None, listed))}",
            # A job is held if a listed file is missing, and the job may have deleted this one.
            'MY.PostCmd = "/bin/sh"',
            f"MY.PostArguments = \"-c 'true >>$(DOLLAR)_CONDOR_SCRATCH_DIR/{_NODE_JOURNAL}; exit 0'\"",
        ]
    return lines


def _runs_in_image(own: Mapping[str, str]) -> bool:
    """Returns whether a container's runtime starts the program, so that a failure to start is only an exit code."""
    return bool(own.get("containerimage") or own.get("dockerimage"))
