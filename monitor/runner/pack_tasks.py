"""An allocation's tasks that have not started: which is next, which wait, and which will never run."""

import contextlib
import heapq
import json
import os
from typing import Any, Dict, Iterator, List, Set, Tuple

from .journal import Line, now
from .pack_folder import LIST_FORMAT, REMOVALS_NAME, allocation_files
from .pack_journal import REMOVED, SUCCEEDED, read_outcomes


class BadList(Exception):
    """The list of tasks can't be used."""


class PackTasks:
    """The tasks of one allocation. A method that returns lines has removed the tasks that they are about."""

    def __init__(self, folder: str, number: int) -> None:
        self._folder, self._number = folder, number
        path = allocation_files(number, folder).tasks
        # The rows in the order of the list, and each unstarted one's place in that and its line.
        self._rows: List[int] = []
        self._unstarted: Dict[int, Tuple[int, bytes]] = {}
        # For each blocker without a known end, those that wait for it. For each of them, how many it waits for.
        self._dependants: Dict[int, List[int]] = {}
        self._blocker_counts: Dict[int, int] = {}
        # The blockers that are elsewhere, by their allocations.
        self._elsewhere: Dict[int, Set[int]] = {}
        try:
            with open(path, "rb") as file:
                header = json.loads(file.readline().decode())
                if header["list"] != LIST_FORMAT:
                    raise BadList(f"{path} has a format that this runner does not know")
                for line in file:
                    self._add(line)
        except ValueError:
            raise BadList(f"{path} is damaged") from None
        if len(self._rows) != header["count"]:
            raise BadList(f"{path} has been cut short")
        self.settings: Dict[str, Any] = header["settings"]
        self.columns: List[int] = header["columns"]
        # A heap of the places of those that wait for nothing. Some may have been removed since.
        self._ready = [place for place, row in enumerate(self._rows) if row not in self._blocker_counts]
        self._removals_read = 0

    @property
    def are_left(self) -> bool:
        return bool(self._unstarted)

    @property
    def has_ready(self) -> bool:
        while self._ready and self._rows[self._ready[0]] not in self._unstarted:
            heapq.heappop(self._ready)
        return bool(self._ready)

    def take_next(self) -> Tuple[int, List[str]]:
        """Returns the row and the values of the first task that is ready. There must be one."""
        row = self._rows[heapq.heappop(self._ready)]
        return row, json.loads(self._unstarted.pop(row)[1].decode())[1]

    def take_all(self) -> List[int]:
        """Returns the rows of all that have not started, ready or not."""
        rows, self._unstarted = list(self._unstarted), {}
        return rows

    def resume(self, outcomes: Dict[int, str]) -> List[Line]:
        """Leaves out the tasks that ended in an earlier attempt."""
        for row in outcomes:
            self._unstarted.pop(row, None)
        return [line for row, outcome in outcomes.items() for line in self.settle(row, outcome)]

    def settle(self, row: int, outcome: str) -> List[Line]:
        """Lets the dependants of a task that has ended go ahead, or else removes them and theirs."""
        lines, ended = [], [(row, outcome)]
        for blocker, outcome in ended:
            for dependant in self._dependants.pop(blocker, ()):
                if dependant not in self._unstarted:
                    continue
                self._blocker_counts[dependant] -= 1
                if outcome != SUCCEEDED:
                    del self._unstarted[dependant]
                    reason = "it depends on {}.{}, which {}".format(self.settings["pack"], blocker, outcome)
                    lines.append(removed_line(dependant, reason, blocker=blocker))
                    ended.append((dependant, REMOVED))
                elif not self._blocker_counts[dependant]:
                    heapq.heappush(self._ready, self._unstarted[dependant][0])
        return lines

    def read_other_journals(self) -> List[Line]:
        """Settles the blockers in other allocations whose ends have been recorded."""
        lines = []
        for number, blockers in self._elsewhere.items():
            if not blockers.isdisjoint(self._dependants):
                outcomes: Dict[int, str] = {}
                # What can't be read is left for the daemon to settle.
                with contextlib.suppress(OSError):
                    outcomes = read_outcomes(allocation_files(number, self._folder).journal)
                for row in sorted(blockers.intersection(outcomes)):
                    lines += self.settle(row, outcomes[row])
        return lines

    def read_removals(self, running: List[int]) -> Tuple[List[Line], Dict[int, str]]:
        """Removes the tasks that the user has removed since the last call. Also returns why each of `running` is."""
        lines, to_stop = [], {}
        for ranges, reason in self._new_removals():
            # A pack's ranges are mostly other allocations'.
            lowest, highest = min(self._rows), max(self._rows)
            named = [row for first, last in ranges for row in range(max(first, lowest), min(last, highest) + 1)]
            to_stop.update(dict.fromkeys(set(named).intersection(running), reason))
            skipped = [row for row in named if self._unstarted.pop(row, None)]
            lines += [removed_line(row, reason) for row in skipped]
            lines += [line for row in skipped for line in self.settle(row, REMOVED)]
        return lines, to_stop

    def _add(self, line: bytes) -> None:
        row, _, blockers = json.loads(line.decode())
        self._unstarted[row] = len(self._rows), line
        self._rows.append(row)
        for blocker, number in blockers:
            self._dependants.setdefault(blocker, []).append(row)
            self._blocker_counts[row] = len(blockers)
            if number != self._number:
                self._elsewhere.setdefault(number, set()).add(blocker)

    def _new_removals(self) -> Iterator[Tuple[List[List[int]], str]]:
        data = b""
        with contextlib.suppress(OSError), open(os.path.join(self._folder, REMOVALS_NAME), "rb") as file:
            file.seek(self._removals_read)
            data = file.read()
        whole = data[: data.rfind(b"\n") + 1]
        self._removals_read += len(whole)
        for text in whole.split(b"\n") if self._rows else ():
            with contextlib.suppress(ValueError):
                removal = json.loads(text.decode())
                yield removal["rows"], removal["reason"]


def removed_line(row: int, reason: str, **fields: object) -> Line:
    return {"event": "removed", "time": now(), "row": row, "reason": reason, **fields}
