"""The script that submits a command, a submit file or a DAG."""

import os
import re
from shlex import join, quote

from msgspec.structs import asdict

from monitor.model.control import JobDescription, SubmitContext, SubmitPlan, flag_name
from monitor.model.errors import UsageError
from monitor.schedulers.htcondor.control import description, submit_result
from monitor.schedulers.htcondor.control.tools import CondorTools

_SHOWN_BYTES = 64 * 1024
_PROGRAM = re.compile(rb"#!(?!.*condor_submit)|\x7fELF")
_DAG_LINE = re.compile(rb"^[ \t]*(JOB|NODE|SUBDAG|SPLICE)[ \t]+[^=\s]", re.IGNORECASE | re.MULTILINE)
_FOR_A_DAG = ("batch", "extra")


async def plan(tools: CondorTools, submission: JobDescription, ticket: SubmitContext) -> SubmitPlan:
    name, *words = submission.command or [submission.file or "", *submission.arguments]
    path = os.path.join(ticket.workdir, name)
    script = (
        f"if [ -f {quote(path)} ]; then printf F; head -c {_SHOWN_BYTES} {quote(path)}; else printf P; "
        f'IFS=:; for folder in $PATH; do found=$folder/{quote(name)}; [ -f "$found" -a -x "$found" ] && '
        '{ printf %s "$found"; break; }; done; true; fi'
    )
    result = await tools.run(script, "the search for a file")
    if result.code:
        raise UsageError(f"Can't read {path}: {result.errors.rpartition(': ')[2]}.")
    is_file, found = result.output[:1] == b"F", result.output[1:]
    suffix = os.path.splitext(name)[1].lower()
    if is_file and submission.file and (suffix in (".sub", ".submit", ".dag") or not _PROGRAM.match(found)):
        is_dag = suffix == ".dag" or _DAG_LINE.search(found)
        return (_dag if is_dag else _file)(submission, ticket, name, found.decode(errors="replace"))
    if submission.image and (name.startswith("/") or not is_file):
        # It is the image's program, of which this host knows nothing.
        program, words, send = (name, words, False) if "/" in name else ("/usr/bin/env", [name, *words], False)
    elif is_file:
        program, send = name, True
    elif found and "/" not in name:
        program, send = os.fsdecode(found), False
    else:
        raise UsageError(f"The access point has no file {path}{'' if '/' in name else ', and no such program'}.")
    text = "".join(f"{line}\n" for line in description.of_command(submission, ticket, program, words, send))
    file = f"{ticket.folder}/{submit_result.DESCRIPTION}"
    return SubmitPlan(description=text, script=f"printf %s {quote(text)} >{quote(file)} || exit\n{_submit([file])}")


def _file(submission: JobDescription, ticket: SubmitContext, name: str, text: str) -> SubmitPlan:
    if odd := [word for word in submission.arguments if not re.match(r"[\w.+]+=", word)]:
        raise UsageError(
            f'A submit file takes only NAME=VALUE after it, not "{odd[0][:80]}". For a program, put -- first.'
        )
    # Set before the file is read, and by the weaker of its two names, so that any log of the file's own wins.
    before = [f"UserLog={description.own_log(ticket)}", *submission.arguments]
    # This line is for a file that sets its log to nothing.
    after = ["log = $(log:$(UserLog))", *description.of_flags(submission, ticket)]
    arguments = [*before, *_appended(after), "-file", name]
    if submission.count:
        arguments += ["-queue", str(submission.count)]
    return SubmitPlan(description=f"# {join(['condor_submit', *arguments])}\n{text}", script=_submit(arguments))


def _dag(submission: JobDescription, ticket: SubmitContext, name: str, text: str) -> SubmitPlan:
    blank = asdict(JobDescription())
    for field in sorted(description.FIELDS.difference(_FOR_A_DAG)):
        if getattr(submission, field) != blank[field]:
            raise UsageError(f"{flag_name(field)} does not apply to a DAG. Set it in the submit files of its nodes.")
    name = f"./{name}" if name.startswith("-") else name
    prepare = join(["condor_submit_dag", "-no_submit", *submission.arguments, name])
    arguments = [*_appended(list(description.of_flags(submission, ticket))), "-file", f"{name}.condor.sub"]
    script = (
        f"{submit_result.note_new_dag_files(ticket, name)}\n"
        # It reports errors on stdout.
        f'said=$({prepare} 2>&1) || {{ printf %s "$said" >&2; exit 1; }}\n{_submit(arguments)}'
    )
    return SubmitPlan(description=f"# {prepare}\n# {join(['condor_submit', *arguments])}\n{text}", script=script)


def _appended(lines: list[str]) -> list[str]:
    return [word for line in lines for word in ("-append", line)]


def _submit(arguments: list[str]) -> str:
    """With -verbose it prints each job's ad, which spares a poll. Only the part that we read leaves the host."""
    command = join(["condor_submit", "-verbose", *arguments])
    # Its warning is about our own line, when the file has a log of its own.
    quiet = "grep -av \"the line 'UserLog = .*/job.log' was unused\" >&2"
    return (
        f"{{ code=$({{ {{ {{ {command} 2>&5 3>&- 4>&- 5>&-; echo $? >&4; }} | {submit_result.FILTER} >&3; }} 5>&1 "
        f'| {quiet}; }} 4>&1); }} 3>&1; exit "${{code:-1}}"'
    )
