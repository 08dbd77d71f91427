"""Prints what a task of a pack printed, or lists the tasks, from nothing but the files beside the runner."""

import os
import re
import shutil
import signal
import sys
from typing import Dict, List, Optional, Set, Tuple

from .command import error_text, to_bytes
from .journal import Line
from .pack_folder import STREAMS, AllocationFiles, allocation_files, is_end, is_success, read_lines

_USAGE = """Usage:
  python3 runner.pyz output               lists the tasks, and how each ended
  python3 runner.pyz output ROW           prints a task's stdout
  python3 runner.pyz output ROW stderr    prints its stderr"""


def main(arguments: List[str]) -> int:
    """Prints what was asked for, and returns the exit code."""
    asked = re.fullmatch(r"(?:(?:p\d+\.)?(\d+)(?: (?:--)?(stdout|stderr))?)?", " ".join(arguments))
    if not asked:
        print(_USAGE, file=sys.stderr)
        return 2
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    folder = os.path.dirname(os.path.abspath(sys.argv[0]))
    try:
        names = [re.fullmatch(r"a(\d+)\.(tasks|journal)", name) for name in os.listdir(folder)]
        numbers = sorted({int(name.group(1)) for name in names if name})
        allocations = {number: allocation_files(number, folder) for number in numbers}
        if asked.group(1):
            return _print_output(list(allocations.values()), int(asked.group(1)), asked.group(2) or "stdout")
        _list_tasks(allocations)
    except OSError as error:
        print(error_text(error), file=sys.stderr)
        return 1
    return 0


def _list_tasks(allocations: Dict[int, AllocationFiles]) -> None:
    states: Dict[int, Tuple[int, str]] = {}
    ended: Set[int] = set()
    for number, files in allocations.items():
        found = dict.fromkeys(_listed_rows(files.tasks), "not started")
        ends = {}
        for line in read_lines(files.journal):
            if is_end(line):
                ends[line["row"]] = _describe(line)
            elif line.get("event") in ("started", "interrupted"):
                found[line["row"]] = "started, with no end recorded" if line["event"] == "started" else "cut short"
        states.update((row, (number, state)) for row, state in {**found, **ends}.items() if row not in ended)
        ended.update(ends)
    print("ROW\tALLOCATION\tEND", flush=True)
    for row, (number, state) in sorted(states.items()):
        # A reason is other people's text.
        printable = "".join(each if each.isprintable() else " " for each in state)
        sys.stdout.buffer.write(to_bytes(f"{row}\t{number}\t{printable}\n"))


def _listed_rows(path: str) -> List[int]:
    if not os.path.exists(path):
        return []
    with open(path, "rb") as file:
        return [int(found.group(1)) for found in map(re.compile(rb"\[(\d+),").match, file) if found]


def _describe(end: Line) -> str:
    if end["event"] == "removed":
        return "removed: " + str(end["reason"])
    if is_success(end):
        return "completed"
    if end.get("cause"):
        return "failed: " + ": ".join(filter(None, [end["cause"], end.get("error")]))
    return "failed: " + ("signal {signal}" if end.get("signal") else "exit code {exit_code}").format(**end)


def _print_output(allocations: List[AllocationFiles], row: int, stream: str) -> int:
    """Prints the output of the task's last run."""
    for files in reversed(allocations):
        starts = [line for line in read_lines(files.journal, b'"row":%d' % row) if _is_start(line, row)]
        if not starts:
            continue
        own_path = starts[-1].get(stream)
        if own_path:
            with open(to_bytes(os.path.join(_workdir(files) or "", own_path)), "rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
            return 0
        return _print_pieces(files, row, stream)
    print(f"No allocation here has started a task for row {row}.", file=sys.stderr)
    return 1


def _is_start(line: Line, row: int) -> bool:
    return line.get("event") == "started" and line.get("row") == row


def _workdir(files: AllocationFiles) -> Optional[str]:
    return next((line.get("workdir") for line in read_lines(files.journal, b'"began"')), None)


def _print_pieces(files: AllocationFiles, row: int, stream: str) -> int:
    pieces: List[Tuple[int, int]] = []
    for line in read_lines(files.index_file, b'"printed","row":%d,"stream":%d,' % (row, STREAMS[stream])):
        if not line["offset"]:
            pieces.clear()
        pieces.append((line["at"], line["bytes"]))
    with open(files.output, "rb") as file:
        for place, count in pieces:
            file.seek(place)
            if sys.stdout.buffer.write(file.read(count)) < count:
                print(f"{files.output} has been cut short.", file=sys.stderr)
                return 1
    return 0
