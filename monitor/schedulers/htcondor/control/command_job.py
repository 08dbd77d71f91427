"""Writes the submit file that runs a command: once, several times, or for each row of a table."""

import asyncio
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.control import FullDescription, OutputStream, SubmitContext
from monitor.model.errors import UsageError
from monitor.model.row_jobs import RowJob
from monitor.model.tables import Table
from monitor.schedulers import around_command
from monitor.schedulers.htcondor.arguments import WRAPPER
from monitor.schedulers.htcondor.control import sampled_job, submit_file, submit_lines
from monitor.schedulers.htcondor.control.item_data import ItemData, job_template
from monitor.schedulers.htcondor.control.programs import Program, find_programs
from monitor.schedulers.htcondor.control.quoting import ESCAPED_PREFIX, MACRO, literal, words_line
from monitor.schedulers.htcondor.control.submit_result import ITEMS_FILE
from monitor.schedulers.tools import SchedulerTools

# A larger table becomes a factory, which keeps this many of its jobs waiting. A schedd that allows no factories makes
# all the jobs at once, or refuses them all if that would pass one of its caps.
MOST_IDLE = 1000


class CommandJob(NamedTuple):
    """A submit file, and the files that it needs in the context's folder."""

    text: str
    files: dict[str, bytes]


class _Start(NamedTuple):
    """How the jobs' command begins. Where that differs between rows, a field has a macro."""

    # The program, and the name of the real one if this one only looks for it.
    words: list[str]
    # The value for `executable`.
    executable: str
    # `true` or `false`.
    is_sent: str
    # The program's path for `transfer_input_files`, if any row's is sent.
    input_file: str = ""


async def write(
    tools: SchedulerTools, description: FullDescription, context: SubmitContext, words: Sequence[str]
) -> CommandJob:
    """Returns the submit file for a command's words, which `--commands` has none of. It changes nothing on the host."""
    table = description.table or Table((), b"")
    items = ItemData(table)
    if description.table:
        job = job_template(description, words)
    else:
        job = RowJob(list(words), description.env, description.stdout, description.stderr)
    names = {job.command[0]}
    if MACRO.search(job.command[0]):
        names = await asyncio.to_thread(set, map(items.filler(job.command[0]), table.rows()))
    programs = await find_programs(tools, description, context, sorted(names))
    time_attribute = tools.options.get("time_attribute")
    return await asyncio.to_thread(_write, description, context, job, items, programs, time_attribute)


def _write(
    description: FullDescription,
    context: SubmitContext,
    job: RowJob,
    items: ItemData,
    programs: Mapping[str, Program],
    time_attribute: str | None,
) -> CommandJob:
    start, is_wrapped = (
        _start(job.command[0], items, programs, description, context),
        bool(sampled_job.wrapped_for(description)),
    )
    added = submit_lines.of(
        submit_file.with_path(_with_macros(description, context, job, items)), context, time_attribute
    )
    # A factory's later jobs are made after the files have been spooled, so they would have none.
    is_large = bool(description.table and description.table.row_count > MOST_IDLE)
    is_large = is_large and not description.options.get("spool")
    lines = [
        *_program_lines(start, job.command[1:], items, context, is_wrapped),
        # It lets condor_chirp write on the access point.
        *(["MY.WantIOProxy = true"] if description.sample_seconds else []),
        *submit_file.output_lines(description, context),
        *([f"max_idle = {MOST_IDLE}"] if is_large else []),
        *added.defaults,
        *added.flags,
    ]
    own, files = submit_lines.settings("\n".join(lines)), {}
    if description.table:
        _check_for_table(own)
    inputs = [submit_file.list_entry(name, context) for name in description.sent]
    if is_wrapped:
        sampled_job.check_extra(description, submit_lines.settings("\n".join(description.extra)))
        files[WRAPPER] = sampled_job.wrapper_file(description, context, own)
        inputs += [start.input_file] if start.input_file else []
        lines += sampled_job.hold_lines(own)
        lines += (
            sampled_job.journal_lines(context, own)
            if description.sample_seconds and submit_file.may_transfer(own)
            else []
        )
    lines += submit_file.input_lines(inputs, own)
    if data := items.file(for_factory=is_large or bool(description.max_running)):
        files[ITEMS_FILE] = data
    items_path = literal(os.path.relpath(f"{context.folder}/{ITEMS_FILE}", context.workdir), "a folder")
    lines += items.queue_lines(data, items_path) if description.table else [f"queue {description.count or 1}"]
    comments = around_command.comment_lines(replace(description, image=None))
    return CommandJob("".join(f"{line}\n" for line in lines) + comments, files)


def _check_for_table(own: Mapping[str, str]) -> None:
    """Raises UsageError if jobs with these settings would not each be their row's."""
    if submit_file.is_parallel(own):
        raise UsageError("A table can't be used with --nodes, as HTCondor makes one parallel job of a whole cluster.")
    if "getenv" in own and f"$({ESCAPED_PREFIX}" in own.get("environment", ""):
        raise UsageError("HTCondor can't add getenv to an --env with placeholders and a $ or a control character.")


def _start(
    name: str, items: ItemData, programs: Mapping[str, Program], description: FullDescription, context: SubmitContext
) -> _Start:
    """Returns how the commands begin, given the template of their first word and the programs that it names."""
    is_wrapped = bool(sampled_job.wrapped_for(description))
    if not any(program.path for program in programs.values()):
        # The image has them, and this host knows nothing of it.
        words = [name] if "/" in name and not MACRO.search(name) else ["/usr/bin/env", name]
        return _Start(words, literal(words[0], "a program"), "false")
    if not all(program.path for program in programs.values()):
        raise UsageError("With --image, either every row's program must be a file in the work folder, or none.")
    paths = {each: program.path or "" for each, program in programs.items()}
    sent = {each: str(program.is_sent).lower() for each, program in programs.items()}
    inputs = {
        each: submit_file.list_entry(each, context) if is_wrapped and sent[each] == "true" else "" for each in programs
    }
    if not MACRO.search(name):
        executable = literal(name if programs[name].is_sent else paths[name], "a program")
        return _Start([paths[name]], executable, sent[name], inputs[name])
    of_row = items.filler(name)
    word = items.add_text("Program", lambda row: paths[of_row(row)])
    is_sent = items.add_value("ProgramIsSent", lambda row: sent[of_row(row)])
    what = f"a program from {items.column_names(name)}"
    if is_wrapped:
        input_file = items.add_value("ProgramFile", lambda row: inputs[of_row(row)])
        return _Start([word], "", is_sent, literal(input_file, what))
    # A factory puts the work folder before a program that does not plainly begin with a slash.
    path = items.add_value("ProgramPath", lambda row: literal(paths[of_row(row)], what)[1:])
    return _Start([word], literal(f"/{path}", what), is_sent)


def _program_lines(
    start: _Start, arguments: list[str], items: ItemData, context: SubmitContext, is_wrapped: bool
) -> list[str]:
    """Returns the lines that say what the jobs run."""
    if is_wrapped:
        lines = [f"executable = {literal(sampled_job.wrapper_path(context), 'a folder')}", "transfer_executable = true"]
        arguments = sampled_job.wrapper_arguments(start.is_sent, [*start.words, *arguments])
    else:
        lines, is_sent = [f"executable = {start.executable}"], literal(start.is_sent, "a setting")
        lines += [] if is_sent == "true" else [f"transfer_executable = {is_sent}"]
        # Without this, a factory's jobs would all take a `false` from the first.
        lines += [f"MY.TransferExecutable = {is_sent}"] if MACRO.search(start.is_sent) else []
        arguments = [*start.words[1:], *arguments]
    return lines + ([words_line("arguments", "Arguments", items.words(arguments))] if arguments else [])


def _with_macros(description: FullDescription, context: SubmitContext, job: RowJob, items: ItemData) -> FullDescription:
    """Returns the description with macros for what differs between rows in its variables and its output's paths."""

    def path(template: str | None, stream: OutputStream) -> str | None:
        if not template or not MACRO.search(template):
            return template
        of_row, what = items.filler(template), f"the path for --{stream} from {items.column_names(template)}"
        usual = submit_file.own_output(description, context, stream)
        return items.add_value(f"{stream.title()}Path", lambda row: literal(of_row(row), what) or usual)

    env = dict(zip(job.env, items.words(list(job.env.values())), strict=True))
    stdout, stderr, given = path(job.stdout, "stdout"), path(job.stderr, "stderr"), description.given
    return replace(
        description,
        given=replace(
            given,
            env={name: env[name] for name in given.env},
            stdout=given.stdout and stdout,
            stderr=given.stderr and stderr,
        ),
        defaults=replace(
            description.defaults, stdout=None if given.stdout else stdout, stderr=None if given.stderr else stderr
        ),
    )
