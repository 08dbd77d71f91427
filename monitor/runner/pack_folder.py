"""Names the files in a pack's folder, and reads the lines that they hold."""

import contextlib
import json
import os
from typing import Iterator, NamedTuple

from .journal import Line

LIST_FORMAT = 1
# The file, one for the whole pack, to which the daemon appends the rows that the user removes.
REMOVALS_NAME = "removals"
STREAMS = {"stdout": 1, "stderr": 2}
# The runner exits with these if tasks are left: to be started again at once, or for the daemon to see to.
CHECKPOINT_EXIT_CODE = 85
UNFINISHED_EXIT_CODE = 75


class AllocationFiles(NamedTuple):
    """The files of one allocation. The runner reads the first, and makes and appends to the others."""

    tasks: str
    journal: str
    # What all of its tasks have printed, in pieces.
    output: str
    # Says whose each piece is. It also has each task's end, which is on disk here before the journal shows it.
    index_file: str


def allocation_files(number: object, folder: str = "") -> AllocationFiles:
    """Returns the paths of an allocation's files. `number` may also be a text that stands for one."""
    kinds = "tasks", "journal", "output", "index"
    return AllocationFiles(*(os.path.join(folder, f"a{number}.{kind}") for kind in kinds))


def read_lines(path: str, containing: bytes = b"") -> Iterator[Line]:
    """Yields the lines of a journal or an index, but for those that are damaged. A file that is absent has none."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        for text in file:
            try:
                line = json.loads(text.decode()) if containing in text else None
            except ValueError:
                continue
            if isinstance(line, dict):
                yield line


def pause_to_gather(age: float) -> float:
    """Returns how long to gather what is to be written. It grows with age, so that a short run is seen promptly."""
    return min(max(age / 10, 0.25), 5)


def is_end(line: Line) -> bool:
    """Returns whether the line says that a task will not run again."""
    return line.get("event") in ("ended", "removed")


def is_success(end: Line) -> bool:
    return end["event"] == "ended" and not (end.get("cause") or end.get("exit_code") or end.get("signal"))
