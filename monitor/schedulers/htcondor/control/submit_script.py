"""Builds the shell script that submits a command, a submit file or a DAG to HTCondor."""

import os
import re
from shlex import join, quote

from msgspec.structs import replace

from monitor.model.control import FullDescription, JobDescription, SubmitContext, SubmitPlan, flag_name
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.control import submit_file, submit_lines, submit_result
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.scripts import extra_lines, write_file_command

_SHOWN_BYTES = 64 * 1024
_PROGRAM = re.compile(rb"#!(?!.*condor_submit)|\x7fELF")
_DAG_LINE = re.compile(rb"^[ \t]*(JOB|NODE|SUBDAG|SPLICE)[ \t]+[^=\s]", re.IGNORECASE | re.MULTILINE)
# DAGMan passes its account on to its nodes.
_FOR_A_DAG = ("account", "batch", "extra")
_QUEUE_LINE = re.compile(r"^[ \t]*queue([ \t]+[^=\s]|\s*$)", re.IGNORECASE | re.MULTILINE)


async def plan(schedd: Schedd, description: FullDescription, context: SubmitContext) -> SubmitPlan:
    """Finds out on the host what kind of file or program the description names, and plans to submit it."""
    name, *words = description.command or [description.file or "", *description.arguments]
    path = os.path.join(context.workdir, name)
    script = (
        f"if [ -f {quote(path)} ]; then printf F; head -c {_SHOWN_BYTES} {quote(path)}; else printf P; "
        f'IFS=:; for folder in $PATH; do found=$folder/{quote(name)}; [ -f "$found" -a -x "$found" ] && '
        '{ printf %s "$found"; break; }; done; true; fi'
    )
    result = await schedd.tools.run(script, "the search for a file")
    if result.code:
        raise UsageError(f"Can't read {path}: {result.errors.rpartition(': ')[2]}.")
    is_file, found = result.output[:1] == b"F", result.output[1:]
    suffix = os.path.splitext(name)[1].lower()
    if is_file and description.file and (suffix in (".sub", ".submit", ".dag") or not _PROGRAM.match(found)):
        is_dag = suffix == ".dag" or _DAG_LINE.search(found)
        plan_for = _plan_dag if is_dag else _plan_submit_file
        return plan_for(schedd, description, context, name, found.decode(errors="replace"))
    if description.image and (name.startswith("/") or not is_file):
        # It is the image's program, of which this host knows nothing.
        program, words, send = (name, words, False) if "/" in name else ("/usr/bin/env", [name, *words], False)
    elif is_file:
        program, send = name, True
    elif found and "/" not in name:
        program, send = os.fsdecode(found), False
    else:
        raise UsageError(f"The access point has no file {path}{'' if '/' in name else ', and no such program'}.")
    lines = submit_lines.of(submit_file.with_path(description), context, _time_attribute(schedd))
    start = submit_file.command_lines(description, context, [program, *words], send)
    text = "".join(f"{line}\n" for line in [*start, *lines.defaults, *lines.flags, f"queue {description.count or 1}"])
    file, spool = f"{context.folder}/{submit_result.SUBMIT_FILE}", _spool_option(description)
    return SubmitPlan(
        description=f"# condor_submit -spool\n{text}" if spool else text,
        script=f"{write_file_command(file, text)} || exit\n{_submit_command(schedd, [*spool, file])}",
        command=(name, *words),
    )


def _plan_submit_file(
    schedd: Schedd, description: FullDescription, context: SubmitContext, name: str, text: str
) -> SubmitPlan:
    """Plans to submit a user's own submit file, with the flags appended to it."""
    if invalid := [word for word in description.arguments if not re.match(r"[\w.+]+=", word)]:
        raise UsageError(
            f'A submit file takes only NAME=VALUE after it, not "{invalid[0][:80]}". For a program, put -- first.'
        )
    lines = submit_lines.of(description, context, _time_attribute(schedd), "\n".join([*description.arguments, text]))
    assignments, other_defaults = submit_lines.split_assignments(lines.defaults)
    # Set before the file is read, and by the weaker of its two names, so that any log of the file's own wins.
    before = [f"UserLog={submit_file.own_log(context)}", *assignments, *description.arguments]
    # This line is for a file that sets its log to nothing.
    after = ["log = $(log:$(UserLog))", *other_defaults, *lines.flags]
    arguments = [*_spool_option(description), *before, *_appended(after), "-file", name]
    if count := description.given.count if _QUEUE_LINE.search(text) else description.count:
        arguments += ["-queue", str(count)]
    return SubmitPlan(
        description=f"# {join(['condor_submit', *arguments])}\n{text}", script=_submit_command(schedd, arguments)
    )


def _plan_dag(schedd: Schedd, description: FullDescription, context: SubmitContext, name: str, text: str) -> SubmitPlan:
    """Plans to write the submit file of a DAG's DAGMan job, and to submit that."""
    for field in sorted(description.given.given_flags()):
        if field not in _FOR_A_DAG:
            raise UsageError(f"{flag_name(field)} does not apply to a DAG. Set it in the submit files of its nodes.")
    name = f"./{name}" if name.startswith("-") else name
    prepare = join(["condor_submit_dag", "-no_submit", *description.arguments, name])
    # The other defaults are for jobs that do work, and some would keep DAGMan from running.
    attributes = [line for line in extra_lines(description.defaults) if re.match(r"\s*(\+|MY\.)", line, re.IGNORECASE)]
    defaults = JobDescription(account=description.defaults.account, batch=description.defaults.batch, extra=attributes)
    lines = submit_lines.of(replace(description, defaults=defaults), context, None)
    arguments = [*_appended(lines.defaults + lines.flags), "-file", f"{name}.condor.sub"]
    script = (
        f"{submit_result.note_new_dag_files(context, name)}\n"
        # It reports errors on stdout.
        f'said=$({prepare} 2>&1) || {{ printf %s "$said" >&2; exit 1; }}\n{_submit_command(schedd, arguments)}'
    )
    return SubmitPlan(description=f"# {prepare}\n# {join(['condor_submit', *arguments])}\n{text}", script=script)


def _time_attribute(schedd: Schedd) -> str | None:
    return schedd.tools.options.get("time_attribute")


def _spool_option(description: JobDescription) -> list[str]:
    return ["-spool"] if description.options.get("spool") else []


def _appended(lines: list[str]) -> list[str]:
    return [word for line in lines for word in ("-append", line)]


def _submit_command(schedd: Schedd, arguments: list[str]) -> str:
    """Returns the shell line that runs condor_submit, filters its stdout and stderr, and exits with its code.

    With -verbose it prints each job's ad, which spares a poll. Only the part that we read leaves the host.
    """
    command = schedd.command("condor_submit", "-verbose", *arguments)
    # Its warning is about our own line, when the file has a log of its own.
    quiet = "grep -av \"the line 'UserLog = .*/job.log' was unused\" >&2"
    # sh has no pipefail, so descriptor 4 carries the exit code past the filters. 3 is stdout, and 5 is stderr.
    submit = f"{{ {command} 2>&5 3>&- 4>&- 5>&-; echo $? >&4; }}"
    filtered = f"{{ {submit} | {submit_result.OUTPUT_FILTER} >&3; }} 5>&1 | {quiet}"
    return f'{{ code=$({{ {filtered}; }} 4>&1); }} 3>&1; exit "${{code:-1}}"'
