"""Plans one request's calls of sbatch, with the script that its jobs run and the files that go with it."""

import posixpath
from shlex import join, quote

from monitor.model.control import FullDescription, SubmitContext, SubmitPlan, flag_name
from monitor.model.errors import UsageError
from monitor.model.row_jobs import INDEX_VARIABLE
from monitor.schedulers import around_command, placement, row_scripts, scripts, split_submit, wrapped_scripts
from monitor.schedulers.around_command import STARTER_NAME
from monitor.schedulers.placement import TASKS_VARIABLE
from monitor.schedulers.row_scripts import ROWS_NAME, has_marks
from monitor.schedulers.runner_file import RUNNER_NAME, runner_file
from monitor.schedulers.scripts import BatchScript
from monitor.schedulers.slurm import job_script, sbatch, sbatch_options, split_arrays
from monitor.schedulers.slurm.job_script import is_moved

# What a plan's script can write in the request's folder, besides the job's script.
OTHER_FILES = (job_script.COPY_NAME, split_submit.RECORD_NAME, split_submit.ERRORS_NAME)
# sbatch sets its own variable only if it was told a number of tasks, and srun then starts one on each node.
_EXPORT_TASKS = f"export {TASKS_VARIABLE}=${{SLURM_NTASKS:-$((SLURM_JOB_NUM_NODES * ${{SLURM_NTASKS_PER_NODE:-1}}))}}"
_ARRAYS_SHOWN = 3


class Submission:
    """A command or a user's batch script, with all that is asked for it.

    A command runs in a script of ours, whose path has the key in it and is shown by squeue. A user's script has the key
    in its job's comment. It goes to sbatch as it is, unless its jobs need lines of ours to run first.
    """

    def __init__(
        self,
        work: BatchScript | list[str],
        description: FullDescription,
        context: SubmitContext,
        cluster: str | None,
        options: list[str] | None = None,
    ) -> None:
        """`options` are used in the place of those that the description's flags would give."""
        self._description, self._context, self._cluster = description, context, cluster
        if isinstance(work, BatchScript):
            self._script: BatchScript | None = work
            self.own_options, self.options = sbatch.own_options(work), sbatch.script_options(work, description)
            self._command = (posixpath.normpath(posixpath.join(context.workdir, work.path)), *description.arguments)
            self._job = row_scripts.marked_job(description, description.arguments)
        else:
            self._script, self.own_options, self.options = None, [], sbatch.command_options(description)
            self._command, self._job = tuple(work), row_scripts.marked_job(description, work)
        self.options += sbatch.thread_options(self.all_options, description)
        if options is not None:
            self.options = options
        self._launcher = placement.launcher_words(description, None if self._script else self._job.command, "srun")
        self._guard = sbatch.guard(self.all_options, cluster)
        # How many jobs are ours to number. It is 0 for a single job, and for an array that the user spelled out.
        self.count = self._job_count()

    @property
    def all_options(self) -> list[str]:
        """The script's own options, followed by those that override them."""
        return self.own_options + self.options

    def plan(self, array_size: int, dependencies: list[str]) -> SubmitPlan:
        """Returns the plan for arrays of at most this size, whose jobs also have these dependencies."""
        description, context, is_split = self._description, self._context, self.count > array_size
        is_wrapped = self._script is None or self._needs_wrapping(self._script, is_split)
        text, writing = self._job_script(is_split) if is_wrapped else ("", self._keep_copy())
        start, files = f"{self._guard}{self._index_line(is_wrapped)}\n", {}
        if is_split:
            waits = self._all_dependencies(dependencies, is_chained=bool(description.max_running))
            submits = split_arrays.submit_lines(self.count, array_size, description.max_running, waits)
            call = self._split_call()
            stays_held = bool({"--hold", "-H"}.intersection(self.all_options))
            whole = start + split_arrays.script(context, call, submits, self._cluster, stays_held=stays_held)
            files[split_submit.SCRIPT_NAME] = whole.encode(errors="surrogateescape")
            script = f"{writing} && {split_submit.run_command(context)}"
            heading = f"{len(submits):,} arrays of up to {array_size:,} tasks, each with its first row and options:"
            shown = [call, heading, *submits[:_ARRAYS_SHOWN], *["..."] * (len(submits) > _ARRAYS_SHOWN)]
        else:
            call = self._single_call(dependencies, is_wrapped)
            script, shown = f"{start}{writing} && {call}", [call]
        if description.table:
            files[ROWS_NAME] = row_scripts.rows_file(description.table, self._job)
        if description.sample_seconds:
            files[RUNNER_NAME] = runner_file()
        if around_command.needed_for(description):
            in_image = [f"{context.folder}/{job_script.COPY_NAME}"] if self._script else []
            files[STARTER_NAME] = around_command.starter_file(description, context, in_image, len(self._launcher))
            text += around_command.comment_lines(description)
        summary = f"{text}\n" + "".join(f"# {line}\n" for line in shown) if is_wrapped else f"{call}\n"
        return SubmitPlan(description=summary, script=script, command=self._command, files=files)

    def _value(self, setting: str) -> str:
        """Returns the value that counts for one of sbatch's settings, or empty text."""
        return sbatch_options.last_setting(self.all_options, setting)

    def _index_line(self, is_wrapped: bool) -> str:
        """Returns the line before sbatch that sets the index of a job which has no script of ours to do that."""
        return f"unset {INDEX_VARIABLE}" if is_wrapped or self._array else f"export {INDEX_VARIABLE}=0"

    def _keep_copy(self) -> str:
        assert self._script
        return wrapped_scripts.keep_copy_command(self._script, f"{self._context.folder}/{job_script.COPY_NAME}")

    def _first_lines(self, is_split: bool) -> list[str]:
        return job_script.first_lines(self._job, self._context, is_split=is_split)

    @property
    def _array(self) -> str:
        """The tasks as `--array` takes them, or empty text for a single job."""
        return f"0-{self.count - 1}" if self.count else self._value("--array")

    def _job_count(self) -> int:
        description = self._description
        if description.table:
            if sbatch_options.values(scripts.split_extra(description.given, sbatch.DIRECTIVE)[0], "--array"):
                raise UsageError("A table makes an array of its own, so --extra can't have --array.")
            return description.table.row_count
        count = description.count or 0
        return count if self._value("--array") == f"0-{count - 1}" else 0

    def _needs_wrapping(self, script: BatchScript, is_split: bool) -> bool:
        """Returns whether a script of ours should start the user's. Raises UsageError if one must, and can't."""
        # sbatch can set a variable only to one value for all tasks, and only if the job gets its variables at all.
        lacks_index = self._array or "ALL" not in (self._value("--export") or "ALL").upper().split(",")
        reasons = {
            "--each": self._description.table,
            flag_name("sample_seconds"): self._description.sample_seconds,
            **dict.fromkeys(around_command.needed_for(self._description), True),
            "a --count above the size of one array": is_split,
            "a backslash in --stdout or --stderr": is_moved(self._job.stdout) or is_moved(self._job.stderr),
            f"the {INDEX_VARIABLE} that it names": lacks_index and INDEX_VARIABLE in script.head,
            f"the {TASKS_VARIABLE} that it names": TASKS_VARIABLE in script.head,
        }
        need, problem = next(filter(reasons.get, reasons), None), job_script.why_not_wrapped(script)
        if need and problem:
            raise UsageError(f"{posixpath.normpath(script.path)} can't be submitted with {need}, as {problem}.")
        return bool(need)

    def _job_script(self, is_split: bool) -> tuple[str, str]:
        """Returns our lines of the job's script, and the shell command that writes that script."""
        description, context, job = self._description, self._context, self._job
        first = self._first_lines(is_split)
        if placement.has_tasks(description) or (self._script and TASKS_VARIABLE in self._script.head):
            first.append(_EXPORT_TASKS)
        # dash would drop exported functions, such as `module`.
        starter = (
            ["/bin/bash", "-p", f"{context.folder}/{STARTER_NAME}"] if around_command.needed_for(description) else []
        )
        if self._script:
            env = {name: value for name, value in job.env.items() if has_marks(value)}
            command = [*starter, *job_script.interpreter_words(self._script, context), *job.command]
            last = job_script.sampling_lines(description, context, partial=False)
            text = "\n".join([*first, *scripts.exec_lines(command, env, last), ""])
            return text, job_script.wrap_command(self._script, text, context)
        last = job_script.sampling_lines(
            description, context, partial=bool(self._launcher) or placement.has_tasks(description)
        )
        setup_lines = scripts.split_extra(description, sbatch.DIRECTIVE)[1]
        command = [*starter, *self._launcher, *job.command]
        text = scripts.command_script(command, job.env, setup_lines, first, last)
        return text, scripts.write_file_command(scripts.script_path(context), text)

    def _single_call(self, dependencies: list[str], is_wrapped: bool) -> str:
        ours, limit = [], self._description.max_running
        if self.count or (self._array and limit):
            ours.append(f"--array={self._array.partition('%')[0]}{f'%{limit}' if limit else ''}")
        if dependencies:
            ours.append(f"--dependency={','.join(self._all_dependencies(dependencies, is_chained=False))}")
        if self._script:
            ours.append(f"--comment={self._comment(f'jobtrail:{self._context.key}')}")
        operands = [self._script.path, *self._job.command] if self._script and not is_wrapped else [self._script_path]
        return f"{self._sbatch(ours, is_wrapped)} {join(operands)}"

    def _split_call(self) -> str:
        comment = quote(f"--comment={self._comment(split_arrays.tag(self._context))}")
        call = self._sbatch(["--hold"], True, replaced=("--array", "--dependency", "--comment"))
        return f'{call} {comment}"$first" "$@" {quote(self._script_path)}'

    @property
    def _script_path(self) -> str:
        return scripts.script_path(self._context)

    def _sbatch(self, ours: list[str], is_wrapped: bool, replaced: tuple[str, ...] = ()) -> str:
        """Returns sbatch with its options, of which `ours` override the user's."""
        names, outputs = self._output_options()
        if is_wrapped:
            program = posixpath.basename(self._command[0]) if self._command else "commands"
            names.append(f"--job-name={program}")
        ours = [*outputs, *sbatch.cluster_option(self._cluster), *ours]
        theirs = sbatch_options.not_set_by([*ours, *replaced], self.options)
        words = join(["--parsable", *sbatch_options.not_set_by(self.all_options + ours, names), *theirs, *ours])
        plain = [f"{name}={value}" for name, value in self._job.env.items() if self._script and not has_marks(value)]
        # PATH may be one of the variables.
        return f'env {join(plain)} "$(command -v sbatch)" {words}' if plain else f"sbatch {words}"

    def _output_options(self) -> tuple[list[str], list[str]]:
        """Returns the options that name a command's output by default, and those for --stdout and --stderr."""
        context, job = self._context, self._job
        # Relative if it can be, as sbatch has no way to write a folder with a backslash in a pattern.
        start = context.workdir if self._value("--chdir") else ""
        folder = posixpath.join(start, posixpath.relpath(context.folder, context.workdir))
        stem = f"{folder.replace('%', '%%')}/{'%A_%a' if self._array else '%j'}"
        defaults, given = [], []
        for option, path, suffix in (("--output", job.stdout, "out"), ("--error", job.stderr, "err")):
            if path and is_moved(path):
                given.append(f"{option}={stem}.{'out' if path == job.stdout else 'err'}")
            elif path:
                # sbatch takes the name "none" for /dev/null.
                name = posixpath.join(start or ("." if path.lower() == "none" else ""), path)
                given.append(f"{option}={name.replace('%', '%%')}")
            elif not self._script:
                defaults.append(f"{option}={stem}.{suffix}")
        return defaults, given

    def _comment(self, word: str) -> str:
        return " ".join(filter(None, [self._value("--comment"), word]))

    def _all_dependencies(self, ours: list[str], *, is_chained: bool) -> list[str]:
        """Returns the user's own dependency and ours, all of which have to be met."""
        own = self._value("--dependency")
        if "?" in own and (ours or is_chained):
            flag = "--after-ok" if ours else "--max-running over several arrays"
            raise UsageError(f'{flag} needs a dependency, and Slurm can\'t join that to one with "?", as {own[:80]}.')
        return [own, *ours] if own else ours
