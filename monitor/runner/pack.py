"""Runs one allocation of a pack: `pack FOLDER NUMBER CHECKPOINT_SECONDS [SECONDS_LEFT]`, where 0 seconds is none."""

import contextlib
import os
import resource
import sys
from typing import List, Mapping, Optional

from .command import UNSTARTED, error_text, to_bytes
from .journal import now
from .pack_commands import TaskCommands, own_environment
from .pack_folder import CHECKPOINT_EXIT_CODE, UNFINISHED_EXIT_CODE, allocation_files
from .pack_hooks import describe, run_to_end, run_unless_ending
from .pack_image import prepare_image
from .pack_journal import PackJournal, TakenOver
from .pack_run import Ending, TaskRun
from .pack_slot import TaskSlot
from .pack_tasks import BadList, PackTasks
from .signals import Signals
from .slots import Pipes, Slots

_EXIT_CODES = {"finished": 0, "checkpoint": CHECKPOINT_EXIT_CODE, "error": 1}


def main(arguments: List[str], programs: Optional[Mapping[str, str]] = None) -> int:
    """Runs the tasks that have no recorded end, and returns 0 if none is left.

    `programs` gives what to run for a task's first word, where the scheduler has moved that program.
    """
    folder, number, checkpoint_seconds, *left = arguments
    try:
        allocation = _Allocation(os.path.abspath(folder), int(number), float(left[0] or 0) if left else 0)
        allocation.commands.programs = programs or {}
        return _EXIT_CODES.get(allocation.run(float(checkpoint_seconds)), UNFINISHED_EXIT_CODE)
    except TakenOver:
        _complain("another run of this allocation has taken over")
    except BadList as error:
        _complain(str(error))
    except OSError as error:
        _complain(error_text(error))
    return 1


class _Allocation:
    """One attempt at an allocation."""

    def __init__(self, folder: str, number: int, seconds_left: float) -> None:
        self._tasks = PackTasks(folder, number)
        self._settings = self._tasks.settings
        self._files = allocation_files(number, folder)
        self._file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        # Left at a checkpoint, and not saved with it. So it is there only if the next start is in the same place.
        self._prepared_path = os.path.join(folder, f"a{number}.prepared")
        signals = Signals()
        self._ending = Ending(signals, _seconds_for_tasks(seconds_left, bool(self._settings["post_run"])))
        self._journal = PackJournal(self._files)
        signals.watch_scheduler()
        self.commands = TaskCommands(self._settings, self._tasks.columns, own_environment())

    def run(self, checkpoint_seconds: float) -> str:
        """Returns why the attempt has ended. Raises OSError if its files can't be written."""
        try:
            why = self._run_tasks(checkpoint_seconds)
            self._journal.commit()
        except OSError as error:
            self._journal.give_up(error_text(error))
            self._post_run()
            raise
        if why == "checkpoint":
            os.close(os.open(self._prepared_path, os.O_CREAT, 0o666))
        else:
            self._post_run()
        done = {"event": "done", "time": now(), "why": why}
        if why == "error":
            done["error"] = f"{self._files.output} can't be written"
            _complain(str(done["error"]))
        self._journal.add(done)
        self._journal.commit(durable=True)
        return why

    def _run_tasks(self, checkpoint_seconds: float) -> str:
        for line in self._tasks.resume(self._journal.outcomes) + self._tasks.read_removals([])[0]:
            self._journal.add(line)
        self._fail_all("pre-run failed", self._pre_run())
        with contextlib.ExitStack() as cleanup:
            if self._settings["image"] and self._tasks.are_left and not self._ending.why():
                self._fail_all(UNSTARTED, prepare_image(self._settings["image"], self.commands, self._ending, cleanup))
            # Each slot takes two descriptors, and the usual soft limit is 1,024.
            resource.setrlimit(resource.RLIMIT_NOFILE, (self._file_limits[1], self._file_limits[1]))
            cleanup.callback(resource.setrlimit, resource.RLIMIT_NOFILE, self._file_limits)
            slots: Slots[int] = Slots(self._serve)
            cleanup.callback(slots.close)
            return TaskRun(self._tasks, self.commands, self._journal, slots, self._ending).run(checkpoint_seconds)

    def _fail_all(self, cause: str, error: Optional[str]) -> None:
        """Fails each task that is left, if there is an error."""
        for row in self._tasks.take_all() if error else ():
            self._journal.add({"event": "ended", "time": now(), "row": row, "cause": cause, "error": error})

    def _serve(self, pipes: Pipes) -> None:
        resource.setrlimit(resource.RLIMIT_NOFILE, self._file_limits)
        TaskSlot(pipes, self._settings, self.commands.task_env, self._files.output).serve()

    def _pre_run(self) -> Optional[str]:
        """Returns how `--pre-run` failed, if it did."""
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._prepared_path)
            return None
        line = self._settings["pre_run"]
        end = line and run_unless_ending(_shell(line), self.commands.hook_env, self._ending)
        if not end:
            return None
        self._journal.add({"event": "hook", "time": now(), "hook": "pre-run", **end})
        return describe(end) and f"--pre-run {describe(end)}"

    def _post_run(self) -> None:
        if self._settings["post_run"]:
            end = run_to_end(_shell(self._settings["post_run"]), self.commands.hook_env)
            self._journal.add({"event": "hook", "time": now(), "hook": "post-run", **end})
            if describe(end):
                _say(f"--post-run {describe(end)}")


def _shell(line: str) -> List[bytes]:
    return [b"/bin/sh", b"-c", to_bytes(line)]


def _seconds_for_tasks(seconds_left: float, has_post_run: bool) -> float:
    """Returns how long tasks may run, so that there is time to stop them, and for `--post-run`."""
    if seconds_left <= 0:
        return float("inf")
    margin = min(max(seconds_left / 10, 10), 300) if has_post_run else min(max(seconds_left / 20, 5), 60)
    return max(seconds_left - margin, seconds_left / 2)


def _complain(text: str) -> None:
    _say(f"the allocation can't go on: {text}")


def _say(text: str) -> None:
    # Its stderr may be on the disk that is full.
    with contextlib.suppress(OSError):
        print(f"jobtrail: {text}.", file=sys.stderr, flush=True)
