"""Runs an allocation's tasks side by side, and records how each ends."""

import heapq
import signal
import time
from collections import deque
from typing import Deque, Dict, Iterable, List, Optional, Tuple

from .command import OUT_OF_MEMORY, STOPPED
from .journal import Line, now
from .pack_checkpoints import Checkpoints
from .pack_commands import TaskCommands
from .pack_folder import is_success, pause_to_gather
from .pack_journal import FAILED, REMOVED, SUCCEEDED, PackJournal
from .pack_memory import MemoryGuard
from .pack_tasks import PackTasks, removed_line
from .signals import ENDING, Signals
from .slots import STOP, Message, Slots

_LOST = {"cause": "lost", "error": "the process that looked after it was killed"}
_KILLING = {*ENDING, signal.SIGKILL}
_SHORTEST_PAUSE_SECONDS = 0.02
# How long each line is kept from the journal. A task may catch the signal that ends the allocation and exit with 0.
_RECENT_SECONDS = 0.1


class Ending:
    """Tells whether the allocation must end, because it was signalled or because its time is nearly up."""

    def __init__(self, signals: Signals, seconds: float) -> None:
        self.signals = signals
        self._deadline = time.monotonic() + seconds

    def why(self) -> Optional[str]:
        """Returns "signal", "deadline" or None. Call it at least once a second, so that it can tell a suspension."""
        self._deadline += self.signals.suspended_seconds()
        return "signal" if self.signals.is_ending else "deadline" if time.monotonic() >= self._deadline else None


def doubt_seconds(end: Line) -> float:
    """Returns how long to wait for a signal before a failure is believed.

    A scheduler that ends an allocation signals its processes one by one, so a task may die before the runner is told.
    """
    if end.get("cause") not in (None, "lost") or is_success(end):
        return 0
    was_killed = end.get("cause") or end.get("signal") in _KILLING or end.get("exit_code", 0) - 128 in _KILLING
    return 3 if was_killed else 1


class TaskRun:
    """One attempt's run through the tasks."""

    def __init__(
        self, tasks: PackTasks, commands: TaskCommands, journal: PackJournal, slots: Slots[int], ending: Ending
    ) -> None:
        self._tasks, self._commands, self._journal = tasks, commands, journal
        self._slots, self._ending = slots, ending
        self._concurrency: int = tasks.settings["concurrency"]
        self._memory = MemoryGuard(tasks.settings)
        # The place of each running task, and a heap of the places that have been used and are free.
        self._running: Dict[int, int] = {}
        self._free_places: List[int] = []
        # A heap of the failures that are not believed yet, each after the time at which it will be and its row.
        self._doubted: List[Tuple[float, int, Line]] = []
        # The lines that the journal has yet to get, each after the time at which it will.
        self._recent: Deque[Tuple[float, Line]] = deque()
        # Why each running task that the user removed is being stopped.
        self._removing: Dict[int, str] = {}
        self._why_ending: Optional[str] = None
        self._has_interrupted = False
        # Once the allocation's output has refused a write, each further task that prints would only fail too.
        self._is_output_full = False
        self._began = self._commit_at = time.monotonic()

    def run(self, checkpoint_seconds: float) -> str:
        """Returns, once no task runs, the `why` of the attempt's last line. The caller commits the last lines."""
        checkpoints = Checkpoints(checkpoint_seconds, self._concurrency)
        self._add(self._tasks.read_other_journals())
        while True:
            self._believe_ends()
            self._do_what_is_due()
            if not (self._why_ending or self._is_output_full or checkpoints.holds_back(len(self._running))):
                self._start_tasks()
            if self._running or self._doubted or self._recent:
                self._wait()
                continue
            if not (self._why_ending or self._tasks.has_ready):
                # The other allocations may have got further meanwhile.
                self._add(self._tasks.read_other_journals())
                if self._tasks.has_ready or self._recent:
                    continue
            if not (self._tasks.are_left or self._has_interrupted):
                return "finished"
            if self._is_output_full:
                return "error"
            return self._why_ending or ("checkpoint" if self._tasks.has_ready else "blocked")

    def _add(self, lines: Iterable[Line]) -> None:
        for line in lines:
            self._recent.append((time.monotonic() + _RECENT_SECONDS, line))

    def _believe_ends(self) -> None:
        moment, why = time.monotonic(), self._ending.why()
        while self._doubted and (why == "signal" or self._doubted[0][0] <= moment):
            _, row, end = heapq.heappop(self._doubted)
            if why == "signal":
                self._add([self._interrupted(end)])
            else:
                self._add([end, *self._tasks.settle(row, FAILED)])
        while self._recent and (why == "signal" or self._recent[0][0] <= moment):
            _, line = self._recent.popleft()
            self._journal.add(self._interrupted(line) if why == "signal" and is_success(line) else line)
        if why and why != self._why_ending:
            self._why_ending, self._commit_at = why, 0
            for row in self._running:
                self._slots.tell(row, STOP)

    def _do_what_is_due(self) -> None:
        moment = time.monotonic()
        if moment >= self._memory.due_at:
            for row in self._memory.rows_to_kill(self._slots.busy_pids()):
                self._slots.tell(row, OUT_OF_MEMORY)
        if moment >= self._commit_at:
            lines, to_stop = self._tasks.read_removals(list(self._running))
            self._add(lines)
            self._removing.update(to_stop)
            for row in to_stop:
                self._slots.tell(row, STOP)
            self._journal.commit()
            self._commit_at = time.monotonic() + pause_to_gather(moment - self._began)

    def _start_tasks(self) -> None:
        while len(self._running) < self._concurrency and self._tasks.has_ready and not self._ending.signals.is_ending:
            row, values = self._tasks.take_next()
            place = self._running[row] = heapq.heappop(self._free_places) if self._free_places else len(self._running)
            command = self._commands.command(row, values, place)
            self._slots.start(row, command)
            paths: Line = {name: command[name] for name in ("stdout", "stderr") if name in command}
            self._add([{"event": "started", "time": now(), "row": row, **paths}])

    def _wait(self) -> None:
        due_at = min(
            self._commit_at, self._memory.due_at, *(each[0][0] for each in (self._doubted, self._recent) if each)
        )
        signals = self._ending.signals
        news, is_signalled = self._slots.wait(
            max(due_at - time.monotonic(), _SHORTEST_PAUSE_SECONDS), signals.descriptor
        )
        if is_signalled:
            signals.clear()
        for row, message in news:
            message = dict(_LOST) if message is None else message
            self._add(message.pop("lines", ()))
            if "cause" in message:
                self._take_result(row, message)

    def _take_result(self, row: int, result: Message) -> None:
        heapq.heappush(self._free_places, self._running.pop(row))
        self._journal.add_unsynced(result.pop("unsynced_folders", ()))
        self._is_output_full |= result.pop("is_output_full", False)
        end: Line = {"event": "ended", "time": now(), "row": row}
        for name, value in result.items():
            if value:
                end[name] = round(value, 4) if isinstance(value, float) else value
        was_killed = end.get("signal") == signal.SIGKILL or end.get("exit_code") == 128 + signal.SIGKILL
        if was_killed and not result["cause"] and self._memory.kernel_has_killed():
            end["cause"] = OUT_OF_MEMORY
        reason = self._removing.pop(row, None)
        if result["cause"] == STOPPED and reason is not None:
            self._add([removed_line(row, reason, **_use(end)), *self._tasks.settle(row, REMOVED)])
        elif result["cause"] == STOPPED:
            self._add([self._interrupted(end)])
        elif is_success(end):
            # Its dependants need not wait until it is believed. They end later, so they never are unless it is.
            self._add([end, *self._tasks.settle(row, SUCCEEDED)])
        else:
            heapq.heappush(self._doubted, (time.monotonic() + doubt_seconds(end), row, end))

    def _interrupted(self, end: Line) -> Line:
        self._has_interrupted = True
        return {"event": "interrupted", "time": end["time"], "row": end["row"], **_use(end)}


def _use(end: Line) -> Line:
    return {name: end[name] for name in ("wall_seconds", "cpu_seconds", "memory_bytes") if name in end}
