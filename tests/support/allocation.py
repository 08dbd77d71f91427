"""An allocation of a pack that a test runs by itself, with no scheduler and no daemon."""

import asyncio
import contextlib
import os
import subprocess
import time
from shlex import quote

from monitor.hosts.shell import Shell
from monitor.model.pack_journal import TaskEnded, TaskRemoved
from monitor.model.row_jobs import RowJob
from monitor.runner.orphans import kill_all
from monitor.runner.processes import read_processes, with_descendants
from monitor.schedulers import pack_files
from monitor.schedulers.pack_files import ListedTask, TaskSettings
from monitor.schedulers.pack_output import TaskFiles, find_pieces, read_each
from monitor.schedulers.runner_file import RUNNER_NAME, runner_file

DEADLINE_SECONDS = 120
# The first column of a row, in a text of a marked job.
VALUE = "\0" + "0\0"


def until(condition):
    """Waits until the condition holds, and returns what it then gave."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.03)
    return result


class Allocation:
    """Its tasks work in `work`, and its files are in `pack`. It kills what it started when it is left."""

    def __init__(self, folder, python, number=0):
        self.work, self.pack, self.number, self._python = folder, folder / "pack's files", number, python
        self.pack.mkdir(exist_ok=True)
        self.runner = self.pack / RUNNER_NAME
        self.runner.write_bytes(runner_file())
        self.files = pack_files.allocation_files(number, str(self.pack))
        self.env = {"PATH": os.environ["PATH"]}
        self.processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                kill_all(lambda pid=process.pid: tree_of(pid))
            process.wait()

    def list_lines(self, *lines, blockers=None, first_row=0, env=None, stdout=None, stderr=None, **settings):
        """Lists one task for each line of shell. `blockers` gives rows, or pairs of a row and its allocation."""
        tasks = []
        for row, line in enumerate(lines, first_row):
            named = (blockers or {}).get(row, ())
            tasks.append(
                ListedTask(row, [line], [(each, self.number) if type(each) is int else each for each in named])
            )
        self.list_tasks(RowJob(["/bin/sh", "-c", VALUE], env or {}, stdout, stderr), tasks, **settings)

    def list_tasks(self, job, tasks, concurrency=2, **settings):
        with open(self.files.tasks, "wb") as file:
            settings = TaskSettings(pack="p3", job=job, concurrency=concurrency, **settings)
            file.write(pack_files.task_list(settings, tasks))

    def start(self, seconds_left=0, checkpoint_seconds=0, under="", **options):
        """Starts the runner, as the arguments of the shell words `under`, and returns its process."""
        arguments = [self.runner, "pack", self.pack, self.number, checkpoint_seconds, seconds_left]
        command = " ".join(quote(str(each)) for each in [self._python, "-I", "-S", *arguments])
        script = f"exec {under} {command}"
        self.processes.append(subprocess.Popen(["sh", "-c", script], cwd=self.work, env=self.env, **options))
        return self.processes[-1]

    def run(self, **options):
        """Runs it, and returns its exit code."""
        return self.start(**options).wait(DEADLINE_SECONDS)

    def lines(self, kind=object):
        with contextlib.suppress(FileNotFoundError), open(self.files.journal, "rb") as file:
            return [line for line in map(pack_files.parse_line, file) if line and isinstance(line, kind)]
        return []

    def rows(self, kind):
        return sorted(line.row for line in self.lines(kind))

    def ends(self):
        """The end of each task that has one, by its row. None may have two."""
        ends = self.lines(TaskEnded | TaskRemoved)
        assert len(ends) == len({end.row for end in ends})
        return {end.row: end for end in ends}

    def output(self, row, stream="stdout", *range_):
        """Returns a task's output as the daemon reads it, or None if it has been cut short."""

        async def read():
            shell, task = Shell(), TaskFiles(str(self.pack), self.number, row)
            pieces = (await find_pieces(shell, [task], stream)).get(task)
            return (await read_each(shell, [pieces.ranges(*range_)]))[0] if pieces else b""

        return asyncio.run(read())

    def ask_runner(self, *arguments):
        return subprocess.run([self._python, self.runner, "output", *arguments], capture_output=True, cwd="/")

    def remove(self, rows, reason):
        with open(self.pack / pack_files.REMOVALS_NAME, "ab") as file:
            file.write(pack_files.removal_line(rows, reason))


def tree_of(pid):
    """A process and all that are below it, parents first."""
    return with_descendants(read_processes([pid]), read_processes())


def wait_for_file(name):
    """A line of shell that waits until a file exists."""
    return f"until [ -e {name} ]; do sleep 0.05; done"


def pid_in(path):
    """Waits until a task has written its pid to a file, and returns that."""
    return int(until(lambda: path.exists() and path.read_text().endswith("\n") and path.read_text()))


def is_gone(pid):
    return all(process.state == "Z" for process in read_processes([pid]))
