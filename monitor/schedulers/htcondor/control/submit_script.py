"""Builds the shell script that submits a command, a submit file or a DAG to HTCondor."""

import os
import re
from io import BytesIO
from itertools import islice
from shlex import join, quote

from msgspec.structs import replace

from monitor.model.control import FullDescription, JobDescription, SubmitContext, SubmitPlan, flag_name
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.control import command_job, sampled_job, submit_file, submit_lines, submit_result
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.scripts import extra_lines, write_file_command

_SHOWN_BYTES = 64 * 1024
_PROGRAM = re.compile(rb"#!(?!.*condor_submit)|\x7fELF")
_DAG_LINE = re.compile(rb"^[ \t]*(JOB|NODE|SUBDAG|SPLICE)[ \t]+[^=\s]", re.IGNORECASE | re.MULTILINE)
# DAGMan passes its account on to its nodes.
_FOR_A_DAG = ("account", "batch", "extra")
_SHOWN_ITEMS = 5
_SHOWN_ITEM_CHARACTERS = 200


async def plan(schedd: Schedd, description: FullDescription, context: SubmitContext) -> SubmitPlan:
    """Finds out on the host what kind of file or program the description names, and plans to submit it."""
    check_flags(description)
    name = description.file
    if name and (head := await _read_head(schedd, description, os.path.join(context.workdir, name))) is not None:
        suffix = os.path.splitext(name)[1].lower()
        if suffix in (".sub", ".submit", ".dag") or not _PROGRAM.match(head):
            plan_for = _plan_dag if suffix == ".dag" or _DAG_LINE.search(head) else _plan_submit_file
            return plan_for(schedd, description, context, name, head.decode(errors="replace"))
    words = [name, *description.arguments] if name else description.command
    job = await command_job.write(schedd.tools, description, context, words)
    return plan_written(schedd, description, context, job, words)


def check_flags(description: FullDescription) -> None:
    """Raises UsageError for flags that HTCondor can't honour, whatever is submitted."""
    if description.after_ok:
        raise UsageError(
            "HTCondor has no --after-ok. To start jobs when others have succeeded, submit them all as a DAG, "
            "with PARENT and CHILD lines."
        )
    if description.max_running and description.options.get("spool"):
        raise UsageError(
            "--max-running can't be used with --spool: it needs a job factory, which can't be spooled. "
            "Leave out --max-running, or give --no-spool if the schedd can read your work folder."
        )


async def _read_head(schedd: Schedd, description: FullDescription, path: str) -> bytes | None:
    """Returns the start of a file on the host, or None if there is no such file."""
    if description.unsent_head is not None:
        return description.unsent_head
    script = f"if [ -f {quote(path)} ]; then printf F; head -c {_SHOWN_BYTES} {quote(path)}; fi"
    result = await schedd.tools.run(script, "the search for a file")
    if result.code:
        raise UsageError(f"Can't read {path}: {result.errors.rpartition(': ')[2]}.")
    return result.output[1:] if result.output else None


def plan_written(
    schedd: Schedd, description: FullDescription, context: SubmitContext, job: command_job.CommandJob, words: list[str]
) -> SubmitPlan:
    """Plans to submit a submit file of ours, whose jobs run these words."""
    text, files = job
    file, options = f"{context.folder}/{submit_result.SUBMIT_FILE}", _options(description)
    script = f"{write_file_command(file, text)} || exit\n"
    if WRAPPER in files:
        script += f"chmod +x {quote(sampled_job.wrapper_path(context))} || exit\n"
    heading = f"# {join(['condor_submit', *options])}\n" if options else ""
    return SubmitPlan(
        description=heading + text + first_items(files.get(submit_result.ITEMS_FILE, b"")),
        script=script + submit_command(schedd, [*options, "-file", file]),
        command=tuple(words),
        files=files,
    )


def first_items(data: bytes) -> str:
    """Returns comments that show how the item data begins."""
    if not data:
        return ""
    lines = (line.decode(errors="replace").rstrip("\n") for line in islice(BytesIO(data), _SHOWN_ITEMS))
    count = data.count(b"\n")
    shown = [f"That file has a line for each of the {count:,} rows, and begins:", *lines]
    return "".join(f"# {line[:_SHOWN_ITEM_CHARACTERS]}\n" for line in shown)


def _plan_submit_file(
    schedd: Schedd, description: FullDescription, context: SubmitContext, name: str, text: str
) -> SubmitPlan:
    """Plans to submit a user's own submit file, with the flags appended to it."""
    if invalid := [word for word in description.arguments if not re.match(r"[\w.+]+=", word)]:
        raise UsageError(
            f'A submit file takes only NAME=VALUE after it, not "{invalid[0][:80]}". For a program, put -- first.'
        )
    if description.each:
        raise UsageError(
            f"--each takes a command, and {name} is a submit file. Give its program after --, and its other lines "
            "with --extra. Or let the file read a table by itself, with `queue ... from`."
        )
    if flags := sampled_job.wrapped_for(description.given):
        raise UsageError(
            f"{flags[0]} takes a command, and {name} is a submit file. Give its program after --, and its other lines "
            "with --extra."
        )
    own_text = "\n".join([*description.arguments, text])
    # What we have not read may set the environment.
    is_whole = len(text.encode()) < _SHOWN_BYTES
    lines = submit_lines.of(description, context, _time_attribute(schedd), own_text, with_index=is_whole)
    own = submit_lines.settings("\n".join([*lines.defaults, own_text, *lines.flags]))
    inputs = [submit_file.list_entry(each, context) for each in description.sent if each != os.path.normpath(name)]
    assignments, other_defaults = submit_lines.split_assignments(lines.defaults)
    # Set before the file is read, and by the weaker of its two names, so that any log of the file's own wins.
    before = [f"UserLog={submit_file.own_log(context)}", *assignments, *description.arguments]
    # This line is for a file that sets its log to nothing.
    after = ["log = $(log:$(UserLog))", *other_defaults, *lines.flags, *submit_file.input_lines(inputs, own)]
    arguments = [*_options(description), *before, *_appended(after), "-file", name]
    if count := description.given.count if submit_lines.QUEUE_LINE.search(text) else description.count:
        arguments += ["-queue", str(count)]
    return SubmitPlan(
        description=f"# {join(['condor_submit', *arguments])}\n{text}", script=submit_command(schedd, arguments)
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
    lines = submit_lines.of(replace(description, defaults=defaults), context, None, with_index=False)
    arguments = [*_appended(lines.defaults + lines.flags), "-file", f"{name}.condor.sub"]
    script = (
        f"{submit_result.note_new_dag_files(context, name)}\n"
        # It reports errors on stdout.
        f'said=$({prepare} 2>&1) || {{ printf %s "$said" >&2; exit 1; }}\n{submit_command(schedd, arguments)}'
    )
    return SubmitPlan(description=f"# {prepare}\n# {join(['condor_submit', *arguments])}\n{text}", script=script)


def _time_attribute(schedd: Schedd) -> str | None:
    return schedd.tools.options.get("time_attribute")


def _options(description: JobDescription) -> list[str]:
    if description.options.get("spool"):
        return ["-spool"]
    # Without it, a schedd that allows no factories would drop the limit in silence.
    return ["-factory"] if description.max_running else []


def _appended(lines: list[str]) -> list[str]:
    return [word for line in lines for word in ("-append", line)]


def submit_command(schedd: Schedd, arguments: list[str]) -> str:
    """Returns the shell line that runs condor_submit, filters its stdout and stderr, and exits with its code.

    With -verbose it prints each job's ad, which spares a poll. Only the part that we read leaves the host.
    """
    command = schedd.command("condor_submit", "-verbose", *arguments)
    # Its warning is about our own line, when the file has a log of its own.
    quiet = "/the line 'UserLog = .*job.log' was unused/d"
    explain = "s/Late materialization is not allowed by this SCHEDD/&, and --max-running needs it/"
    # sh has no pipefail, so descriptor 4 carries the exit code past the filters. 3 is stdout, and 5 is stderr.
    submit = f"{{ {command} 2>&5 3>&- 4>&- 5>&-; echo $? >&4; }}"
    error_filter = f"LC_ALL=C {join(['sed', '-e', quiet, '-e', explain])} >&2"
    filtered = f"{{ {submit} | {submit_result.OUTPUT_FILTER} >&3; }} 5>&1 | {error_filter}"
    return f'{{ code=$({{ {filtered}; }} 4>&1); }} 3>&1; exit "${{code:-1}}"'
