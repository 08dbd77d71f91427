"""Plans one request's calls of qsub, with the script that its jobs run and the files that go with it."""

import posixpath
import re
import urllib.parse
from collections.abc import Sequence
from shlex import join, quote

from msgspec import Struct, json

from monitor.model.control import FullDescription, OutputStream, SubmitContext, SubmitPlan
from monitor.model.errors import UsageError
from monitor.model.row_jobs import INDEX_VARIABLE
from monitor.schedulers import around_command, placement, row_scripts, scripts, split_submit, wrapped_scripts
from monitor.schedulers.around_command import STARTER_NAME
from monitor.schedulers.pbs import chunks, dependencies, end_files, job_script, qsub_options
from monitor.schedulers.pbs.output_paths import PATH_VARIABLES
from monitor.schedulers.pbs.qsub_options import DIRECTIVE, RequestSettings, Settings
from monitor.schedulers.pbs.records import CHECK_VARIABLE, SUBMIT_VARIABLE, Attributes
from monitor.schedulers.pbs.tools import SERVER_DOWN, Server
from monitor.schedulers.runner_file import RUNNER_NAME, runner_file
from monitor.schedulers.scripts import BatchScript

NOTE_NAME = "jobs.json"
# What a plan's script can write in the request's folder, besides the job's script.
OTHER_FILES = (NOTE_NAME, job_script.COPY_NAME, split_submit.RECORD_NAME, split_submit.ERRORS_NAME)
_ARRAYS_SHOWN = 3
_OUTPUT_OPTIONS: dict[OutputStream, str] = {"stdout": "-o", "stderr": "-e"}
# With -V, qsub would hand on those of a job that the daemon was started in.
CLEAN_START = f"unset PBS_DPREFIX PBS_ARRAY_INDEX PBS_ARRAY_ID {' '.join(PATH_VARIABLES.values())}; set -f\n"


class SubmitNote(Struct):
    """What a request's jobs are. It is kept in its folder, as they may end with no record before they are listed."""

    # The subjobs of each array as qsub takes them, by its first row. A job that is in no array has empty text.
    subjobs: dict[int, str]
    # What is known of every job's attributes.
    attributes: Attributes


class Submission:
    """A command or a user's batch script, with all that is asked for it.

    A command runs in a script of ours. A user's script goes to qsub as it is, unless its jobs need lines of ours to
    run first. An array's indices are its rows, so those of a request's second array don't start at 0.
    """

    def __init__(
        self,
        work: BatchScript | list[str],
        description: FullDescription,
        context: SubmitContext,
        settings: RequestSettings,
        server: Server,
        row_place: str | None = None,
    ) -> None:
        """A rerun's table has only its own rows. Its `row_place` is shell text for the place of a job's row there."""
        self._row_place = row_place
        self._description, self._context, self._settings, self._server = description, context, settings, server
        self._script = work if isinstance(work, BatchScript) else None
        if isinstance(work, BatchScript):
            if problem := wrapped_scripts.windows_problem(work):
                raise UsageError(f"{posixpath.normpath(work.path)} can't be submitted, as {problem}.")
            self._command = (posixpath.normpath(posixpath.join(context.workdir, work.path)), *description.arguments)
            self._job = row_scripts.marked_job(description, description.arguments)
        else:
            self._command, self._job = tuple(work), row_scripts.marked_job(description, work)
        self._launcher = placement.launcher_words(description, None if self._script else self._job.command, "mpiexec")
        # How many jobs are ours to number. It is 0 for a single job, and for an array that the user spelled out.
        self.count = self._job_count()
        self._paths = self._own_outputs()

    def plan(self, array_size: int, resources: Settings, awaited: Sequence[str]) -> SubmitPlan:
        """Returns the plan for arrays of at most this size, whose jobs have these resources and wait for these ids."""
        description, context = self._description, self._context
        checks = dependencies.check_lines(awaited)
        lines, ours = [*checks, *self._task_lines(resources)], [f"{CHECK_VARIABLE}=1"] * bool(checks)
        is_wrapped = bool(lines) or self._needs_our_script()
        text, writing = self._job_script(lines) if is_wrapped else ("", self._keep_copy())
        after_ok = ":".join(["afterok", *awaited]) if awaited else None
        depend = ",".join(filter(None, [self._settings.all.get("-W depend"), after_ok]))
        parts = list(split_submit.array_parts(self.count, array_size, description.max_running)) if self.count else []
        subjobs = {part.first_row: _subjobs(part) for part in parts} or {0: self._own_subjobs()}
        settings, files = self._qsub_settings(resources), {}
        script = scripts.script_path(context) if is_wrapped or not self._script else self._script.path
        if len(parts) > 1:
            submits = [_submit_line(part, depend) for part in parts]
            call = f'{self._qsub(settings | {"-h": ""}, "$first", ours)} "$@" {quote(script)}'
            release = "true" if "-h" in self._settings.all else "qrls $held"
            whole = CLEAN_START + "held=\n" + split_submit.script(context, call, submits, release, SERVER_DOWN)
            files[split_submit.SCRIPT_NAME] = whole.encode(errors="surrogateescape")
            heading = f"{len(parts):,} arrays of up to {array_size:,} subjobs, each with its first row and options:"
            shown = [call, heading, *submits[:_ARRAYS_SHOWN], *["..."] * (len(submits) > _ARRAYS_SHOWN)]
            submitting = split_submit.run_command(context)
        else:
            varying = {name: value for name, value in (("-J", subjobs[0]), ("-W depend", depend)) if value}
            submitting = f"{self._qsub(settings | varying, '0', ours)} {quote(script)}"
            shown = [submitting]
        if description.table:
            files[row_scripts.ROWS_NAME] = row_scripts.rows_file(description.table, self._job)
        if description.sample_seconds:
            files[RUNNER_NAME] = runner_file()
        if around_command.needed_for(description):
            in_image = [self._copy] if self._script else []
            files[STARTER_NAME] = around_command.starter_file(description, context, in_image, len(self._launcher))
            text += around_command.comment_lines(description)
        steps = [writing, self._write_note(subjobs, settings), submitting]
        if not self._server.history_seconds:
            steps.insert(0, end_files.prepare_command(self._server))
        summary = f"{text}\n" + "".join(f"# {line}\n" for line in shown) if is_wrapped else f"{submitting}\n"
        return SubmitPlan(
            description=summary, script=CLEAN_START + " && ".join(steps), command=self._command, files=files
        )

    @property
    def _copy(self) -> str:
        return f"{self._context.folder}/{job_script.COPY_NAME}"

    def _keep_copy(self) -> str:
        assert self._script
        return wrapped_scripts.keep_copy_command(self._script, self._copy)

    def _job_count(self) -> int:
        description = self._description
        if (description.table or description.given.count) and not self._row_place:
            if "-J" in self._settings.flags:
                raise UsageError("A table or --count makes an array of its own, so --extra can't have -J.")
            count = description.table.row_count if description.table else description.count or 0
            if count == 1 and "-J" in self._settings.own:
                raise UsageError("The script's own -J makes an array, and PBS has none of one job. Take that line out.")
            return count
        return 0 if "-J" in self._settings.all else description.count or 0

    def _own_subjobs(self) -> str:
        """Returns the array that the user spelled out, if there is one, with the limit on its running subjobs."""
        subjobs, limit = self._settings.all.get("-J", ""), self._description.max_running
        return f"{subjobs.partition('%')[0]}%{limit}" if subjobs and limit else subjobs

    def _own_outputs(self) -> dict[OutputStream, str]:
        """Returns the streams that our script writes itself, with their paths. PBS takes care of the others."""
        given, settings = {"stdout": self._job.stdout, "stderr": self._job.stderr}, self._settings.all
        joined = {"oe": "stdout", "eo": "stderr"}.get(settings.get("-j", ""))
        paths = {}
        for stream, option in _OUTPUT_OPTIONS.items():
            path = given[stream] or (joined and given[joined])
            if path or not (self._script or joined or option in settings):
                paths[stream] = path or ""
        return paths

    def _needs_our_script(self) -> bool:
        description, job = self._description, self._job
        has_settings = self._paths or job.command or job.env or description.sample_seconds
        is_array = self.count or "-J" in self._settings.all
        must_note_end = not self._server.history_seconds
        return bool(
            not self._script or has_settings or is_array or must_note_end or around_command.needed_for(description)
        )

    def _task_lines(self, resources: Settings) -> list[str]:
        """Returns the line that tells the job its number of tasks, if the flags or its script ask for that."""
        is_named = self._script and placement.TASKS_VARIABLE in self._script.head
        if not (is_named or placement.has_tasks(self._description) or self._description.tasks):
            return []
        count = chunks.task_count(chunks.parse((self._settings.all | resources).get("-l select", "")))
        # The file has a line for each task, also of an older request such as `-l nodes=2:ppn=4`.
        value = count or '$(($(command -p wc -l <"$PBS_NODEFILE")))'
        return [f"export {placement.TASKS_VARIABLE}={value}"]

    def _job_script(self, lines: list[str]) -> tuple[str, str]:
        """Returns our part of the job's script, with these lines in it, and the command that writes that script."""
        description, context, job = self._description, self._context, self._job
        first, after = job_script.first_lines(job, self._paths, context, self._row_place) + lines, ""
        is_partial = not self._script and bool(self._launcher or placement.has_tasks(description))
        last = wrapped_scripts.sampling_lines(description, context, job_script.JOB_ID, partial=is_partial)
        if not self._server.history_seconds:
            first, after = end_files.first_lines(self._server) + first, end_files.AFTER_COMMAND
            last.append(end_files.BEFORE_COMMAND)
        # dash would drop exported functions, such as `module`.
        starter = ["/bin/bash", "-p", f"{context.folder}/{STARTER_NAME}"] * bool(around_command.needed_for(description))
        if self._script:
            if problem := qsub_options.why_not_wrapped(self._script):
                path = posixpath.normpath(self._script.path)
                raise UsageError(f"{path} needs lines of jobtrail's after its #PBS lines, and {problem}.")
            command = [*starter, *wrapped_scripts.interpreter_words(self._script, self._copy), *job.command]
            text = "\n".join([*first, *scripts.exec_lines(command, job.env, last), after])
            return text, wrapped_scripts.wrap_command(self._script, text, self._copy, context)
        first.append(job_script.change_folder_line(context))
        setup_lines = scripts.split_extra(description, DIRECTIVE)[1]
        command = [*starter, *self._launcher, *job.command]
        text = scripts.command_script(command, job.env, setup_lines, first, last) + after
        return text, scripts.write_file_command(scripts.script_path(context), text)

    def _path_variables(self) -> dict[str, str]:
        announced = {stream: job_script.announced_path(path, self._context) for stream, path in self._paths.items()}
        return {PATH_VARIABLES[stream]: urllib.parse.quote(path) for stream, path in announced.items()}

    def _qsub_settings(self, resources: Settings) -> Settings:
        """Returns the settings that all of the request's calls of qsub have."""
        ours = resources | {_OUTPUT_OPTIONS[stream]: "/dev/null" for stream in self._paths}
        if "-N" not in self._settings.all:
            program = posixpath.basename(self._command[0]) if self._command else "commands"
            ours["-N"] = re.sub(r"[^\w.+-]", "_", program, flags=re.ASCII)[:200] or "job"
        settings = self._settings.for_command_line(ours)
        return {name: value for name, value in settings.items() if name not in ("-J", "-W depend", "-v")}

    def _qsub(self, settings: Settings, first_row: str, more_variables: Sequence[str]) -> str:
        """Returns qsub with its options. `first_row` is shell text for the first row of the jobs that it makes."""
        # This -v replaces any of the user's, so it starts with that one.
        paths = map("=".join, self._path_variables().items())
        variables = filter(None, [self._settings.all.get("-v"), *paths, *more_variables])
        marks = f'"{INDEX_VARIABLE}={first_row},{SUBMIT_VARIABLE}={self._context.key}:{first_row}"'
        start = "".join(f"{each}," for each in variables)
        # Without -f, qsub leaves a process behind to serve later calls.
        return f"qsub -f {join(qsub_options.words(settings))} -v {start and quote(start)}{marks}"

    def _write_note(self, subjobs: dict[int, str], settings: Settings) -> str:
        context, name = self._context, (self._settings.all | settings)["-N"]
        attributes = {"Job_Name": name, "Job_Owner": context.user, "PBS_O_WORKDIR": context.workdir}
        note = json.encode(SubmitNote(subjobs, attributes | self._path_variables())).decode()
        return scripts.write_file_command(f"{context.folder}/{NOTE_NAME}", note)


def _subjobs(part: split_submit.ArrayPart) -> str:
    """Returns an array's subjobs as qsub takes them. PBS has no array of one job, which gives empty text."""
    limit = f"%{part.max_running}" if 0 < part.max_running < part.size else ""
    return f"{part.first_row}-{part.first_row + part.size - 1}{limit}" if part.size > 1 else ""


def _submit_line(part: split_submit.ArrayPart, depend: str) -> str:
    """Returns the line of a split request's script that submits one array, and notes its id."""
    subjobs, lane = _subjobs(part), f"lane{part.lane}"
    waits = [*[quote(depend)] * bool(depend), *[f"afterany${lane}"] * part.must_wait]
    line = f"submit {part.first_row}" + f" -J {subjobs}" * bool(subjobs)
    line += f" -W depend={','.join(waits)}" if waits else ""
    id = "$id[]" if subjobs else "$id"
    return f'{line}; held="$held {id}"' + ("" if part.lane is None else f"; {lane}=${lane}:{id}")
