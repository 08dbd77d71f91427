"""Writes the submit file for allocations of a pack, which run with a shared folder or else send back checkpoints."""

import asyncio
import json
import posixpath
import re
from collections.abc import Mapping
from shlex import quote

from msgspec.structs import replace

from monitor.model.allocations import NewAllocations
from monitor.model.control import FullDescription, SubmitContext, SubmitPlan
from monitor.model.errors import UsageError
from monitor.model.row_jobs import template
from monitor.runner.pack_sandbox import CHECKPOINT_FOLDER, RESULTS_NAME
from monitor.schedulers import allocation_jobs, pack_files
from monitor.schedulers.htcondor.control import submit_file, submit_lines, submit_script
from monitor.schedulers.htcondor.control.allocation_results import results_path
from monitor.schedulers.htcondor.control.command_job import MOST_IDLE, CommandJob
from monitor.schedulers.htcondor.control.programs import Program, find_programs
from monitor.schedulers.htcondor.control.quoting import literal, macro, remap
from monitor.schedulers.htcondor.control.submit_result import ITEMS_FILE
from monitor.schedulers.htcondor.schedd import Schedd
from monitor.schedulers.runner_file import runner_file

_SCRIPT_NAME = ".jobtrail-allocation"
_NUMBER = "Allocation"
# They are all in one argument, and Linux takes 128 KiB there.
_MAX_SETTINGS_BYTES = 100_000
_TIME_LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration", *submit_file.SITE_TIME_LIMITS.values())
# What would keep the runner from starting, or its results from coming back.
_OBSTACLES = (
    *("executable", "cmd", "shell", "arguments", "args", "transfer_executable", "initialdir", "iwd"),
    *("output_destination", "transfer_output_remaps", "preserve_relative_paths", "when_to_transfer_output"),
    *("checkpoint_exit_code", "checkpoint_destination", "transfer_checkpoint_files"),
)
# The journal is in the pack's folder after one kind of run, and in the checkpoints after the other.
_SAME_KIND_OF_MACHINE = (
    "(MY.MachineAttrFileSystemDomain0 =?= undefined || "
    "(MY.MachineAttrFileSystemDomain0 == MY.FileSystemDomain) =?= (TARGET.FileSystemDomain == MY.FileSystemDomain))"
)
# It is the runner too: sh reads a file from its start, and Python a zip from its end.
_SCRIPT = """#!/bin/sh
jobtrail_is_shared=true
# HTCondor has copied this script if it runs the job in a sandbox. It would hold the job for a lack of results.
[ "$0" = {path} ] || {{ jobtrail_is_shared=false; true >{results}; }}
{run}"""


async def plan(schedd: Schedd, description: FullDescription, context: SubmitContext, new: NewAllocations) -> SubmitPlan:
    """Plans to submit a job for each of these allocations. It changes nothing on the host."""
    submit_script.check_flags(description)
    programs = await find_programs(schedd.tools, description, context, await asyncio.to_thread(_names, description))
    job = _write(description, context, new, programs, schedd.tools.options.get("time_attribute"))
    written = submit_script.plan_written(schedd, description, context, job, [])
    return replace(written, script=f"chmod +x {quote(_script_path(context))} || exit\n{written.script}")


def _names(description: FullDescription) -> list[str]:
    """Returns the programs that the tasks name. A line of `--commands` runs in the node's own shell."""
    if not (description.each and description.table):
        return description.command[:1]
    name = template(description.command[0], description.table.columns)
    if "{" not in description.command[0]:
        return [name()]
    return sorted({name(*row) for row in description.table.rows()})


def _write(
    description: FullDescription,
    context: SubmitContext,
    new: NewAllocations,
    programs: Mapping[str, Program],
    time_attribute: str | None,
) -> CommandJob:
    jobs = allocation_jobs.for_scheduler(description, keeps_image=True)
    added = submit_lines.of(submit_file.with_path(jobs), context, time_attribute)
    own = submit_lines.settings("\n".join([*added.defaults, *added.flags]))
    _check_settings(own)
    mode = _transfer_mode(description, own)
    is_large = len(new.numbers) > MOST_IDLE and not description.options.get("spool")
    lines = [
        f"executable = {literal(_script_path(context), 'a folder')}",
        f"arguments = $({_NUMBER})",
        *submit_file.output_lines(jobs, context),
        *([f"max_idle = {MOST_IDLE}"] if is_large else []),
        *added.defaults,
        *added.flags,
        f"should_transfer_files = {mode}",
    ]
    sent = [name for name, program in programs.items() if program.is_sent and mode != "NO"]
    outputs = None if mode == "NO" else _listed_outputs(own)
    if mode != "NO":
        lines += _transfer_lines([*description.sent, *sent], outputs, own, context, new)
    if mode == "IF_NEEDED":
        lines.append(f"job_machine_attrs = {own.get('jobmachineattrs', '')} FileSystemDomain")
        lines.append(f"requirements = ({own.get('requirements') or 'true'}) && {_SAME_KIND_OF_MACHINE}")
    items_path = literal(posixpath.relpath(f"{context.folder}/{ITEMS_FILE}", context.workdir), "a folder")
    lines.append(f"queue {_NUMBER} from {items_path}")
    settings = {
        "folder": new.folder,
        "programs": {name: program.path for name, program in programs.items() if program.path},
        "sent_programs": sent,
        "outputs": outputs,
        "has_post_run": bool(description.post_run),
        "time_limits": sorted({*_TIME_LIMITS, time_attribute or _TIME_LIMITS[0]}),
    }
    items = "".join(f"{number}\n" for number in new.numbers).encode()
    files = {_SCRIPT_NAME: _script(context, json.dumps(settings)), ITEMS_FILE: items}
    return CommandJob("".join(f"{line}\n" for line in lines), files)


def _check_settings(own: Mapping[str, str]) -> None:
    """Raises UsageError if an extra line has given the allocations a setting that they can't work with."""
    # It is the default, and sites' examples have it.
    is_usual = own.get("whentotransferoutput", "").strip('"').upper() == "ON_EXIT"
    found = [name for name in _OBSTACLES if name.replace("_", "") in own.keys() - {is_usual and "whentotransferoutput"}]
    if own.get("universe", "").lower() in ("java", "grid", "vm", "parallel"):
        found.append(f"the {own['universe']} universe")
    if found:
        raise UsageError(f"A pack can't be used with an extra line that sets {found[0]}.")


def _transfer_mode(description: FullDescription, own: Mapping[str, str]) -> str:
    """Returns the value for `should_transfer_files`."""
    if not submit_file.may_transfer(own):
        if description.options.get("spool"):
            raise UsageError("--spool can't be used with should_transfer_files = NO.")
        return "NO"
    # A spooled job that is sent no files works in the spool, and not in the pack's folder.
    asked = own.get("shouldtransferfiles", "").strip('"').upper()
    must_transfer = description.options.get("spool") or asked in ("YES", "TRUE")
    paths = [posixpath.normpath(path) for path in (description.stdout, description.stderr) if path]
    if outside := [path for path in paths if path.startswith(("/", "../")) and path != "/dev/null"]:
        if must_transfer or description.image:
            raise UsageError(
                f"With no shared folder, a task's output can go only to a path in the work folder, such as "
                f"logs/{{name}}.out, and not to {outside[0][:80]}."
            )
        return "NO"
    return "YES" if must_transfer else "IF_NEEDED"


def _listed_outputs(own: Mapping[str, str]) -> list[str] | None:
    """Returns the names in `transfer_output_files`, or None if every new file is to come back."""
    if "transferoutputfiles" not in own:
        return None
    names = list(filter(None, map(str.strip, own["transferoutputfiles"].strip('"').split(","))))
    if unfit := [name for name in names if re.search(r"[/$]", name)]:
        raise UsageError(
            f'In a pack, transfer_output_files takes plain names, with no / or $, and not "{unfit[0][:80]}".'
        )
    return names


def _transfer_lines(
    inputs: list[str], outputs: list[str] | None, own: Mapping[str, str], context: SubmitContext, new: NewAllocations
) -> list[str]:
    """Returns the lines that send an allocation its files, and bring back its results."""
    folder = posixpath.relpath(new.folder, context.workdir)
    paths = [*inputs, pack_files.allocation_files(macro(_NUMBER), folder).tasks, f"{folder}/{pack_files.REMOVALS_NAME}"]
    with_name: dict[str, str] = {}
    for path in (posixpath.normpath(posixpath.join(context.workdir, each)) for each in paths):
        if (other := with_name.setdefault(posixpath.basename(path), path)) != path:
            raise UsageError(f"HTCondor can't send both {other} and {path}, as they have the same name. Rename one.")
    return [
        *submit_file.input_lines([submit_file.list_entry(path, context) for path in paths], own),
        f"checkpoint_exit_code = {pack_files.CHECKPOINT_EXIT_CODE}",
        # With the slash, each part is added to the spool. The folder itself would replace the one before.
        f"transfer_checkpoint_files = {CHECKPOINT_FOLDER}/",
        *([] if outputs is None else [f"transfer_output_files = {', '.join([*outputs, RESULTS_NAME])}"]),
        f'transfer_output_remaps = "{remap(RESULTS_NAME, results_path(new.folder, macro(_NUMBER)))}"',
    ]


def _script_path(context: SubmitContext) -> str:
    return f"{context.folder}/{_SCRIPT_NAME}"


def _script(context: SubmitContext, settings: str) -> bytes:
    if len(settings) > _MAX_SETTINGS_BYTES:
        raise UsageError("The rows name too many programs for a pack on HTCondor. Start them from one script.")
    run = pack_files.exec_runner_lines('"$0"', f'pack_condor {quote(settings)} "$1" $jobtrail_is_shared')
    text = _SCRIPT.format(path=quote(_script_path(context)), results=RESULTS_NAME, run=run)
    return text.encode() + runner_file()
