"""Reads what only a DAG's files tell: its rescue file, and which nodes depend on those that failed.

A node whose PRE script failed, or that was never reached, has no job, so no log or ad names it.
"""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from monitor.hosts.files import ByteRange, Files
from monitor.model.dags import MAX_FAILURES_TRACED, DagFiles
from monitor.model.records import Job
from monitor.model.status import JobStatus
from monitor.rules.jobs.dags import DAG_JOB_LOG

# The default of DAGMAN_MAX_RESCUE_NUM.
_RESCUE_NUMBERS = range(1, 101)
_HEADER_BYTES = 8192
# With more than this to read, in all or in included files and splices, the dependents stay unknown.
MAX_BYTES = 32 * 1024 * 1024
MAX_FILES = 200
# How long after the time of its end DAGMan may write the rescue file. A poll shows a removal before DAGMan has exited.
_LATE_SECONDS = 2
_LATE_SECONDS_IF_REMOVED = 60

_CREATED = re.compile(rb"^# Created (\d+/\d+/\d+ \d+:\d+:\d+) UTC", re.M)
_FAILED = re.compile(r"^#\s+(.*)<ENDLIST>", re.M)
_DONE = re.compile(r"^DONE (\S+)", re.M)


async def read_dag(files: Files, job: Job, known_failed: Collection[str]) -> DagFiles:
    """Returns what the files beside the log of this DAGMan job say. A rescue file overrules `known_failed`."""
    if not (job.log and job.log.endswith(DAG_JOB_LOG)):
        return DagFiles()
    dag_file = job.log.removesuffix(DAG_JOB_LOG)
    rescue_file = await find_rescue_file(files, dag_file, job)
    [rescue] = await _read_texts(files, [rescue_file], MAX_BYTES) if rescue_file else [None]
    listed = _FAILED.search(rescue or "")
    failed = [name for name in listed[1].split(",") if name] if listed else None
    roots = known_failed if failed is None else failed
    graph = await _read_graph(files, dag_file, job.workdir or os.path.dirname(dag_file)) if roots else _Graph()
    # Otherwise the file has been edited since, or is one of several that were submitted together.
    if graph is None or not graph.nodes.keys() >= set(roots):
        return DagFiles(rescue_file, failed)
    done = set(_DONE.findall(rescue or ""))

    def blocked_by(names: Collection[str]) -> list[str]:
        return [name for name in graph.dependents(names) if name not in done]

    each = await asyncio.to_thread(lambda: {name: blocked_by([name]) for name in list(roots)[:MAX_FAILURES_TRACED]})
    return DagFiles(rescue_file, failed, blocked_by(roots), each)


async def find_rescue_file(files: Files, dag_file: str, job: Job) -> str | None:
    """Returns the rescue file that this run wrote. Earlier and later runs of the DAG leave theirs beside it."""
    names = [f"{dag_file}{several}.rescue{number:03}" for several in ("", "_multi") for number in _RESCUE_NUMBERS]
    paths = [path for path, found in (await files.stat(names)).items() if found.is_file]
    began, ended = (job.started_at or job.submitted_at or job.since).timestamp(), job.since.timestamp()
    late = _LATE_SECONDS_IF_REMOVED if job.status is JobStatus.REMOVED else _LATE_SECONDS
    distances = {}
    for path, header in zip(
        paths, await files.read([ByteRange(path, 0, _HEADER_BYTES) for path in paths]), strict=True
    ):
        created = _creation_time(header) if isinstance(header, bytes) else None
        if created is not None and int(began) <= created <= ended + late:
            distances[path] = abs(created - ended)
    return min(distances, key=distances.__getitem__, default=None)


def _creation_time(header: bytes) -> float | None:
    match = _CREATED.search(header)
    try:
        return datetime.strptime(match[1].decode() + " +0000", "%m/%d/%Y %H:%M:%S %z").timestamp() if match else None
    except ValueError:
        return None


async def _read_texts(files: Files, paths: list[str], room: int) -> list[str | None]:
    """Returns each file's text, or None for one that can't be read. All are None if they have over `room` bytes."""
    sizes = {path: found.size for path, found in (await files.stat(paths)).items() if found.is_file}
    if sum(sizes.get(path, 0) for path in paths) > room:
        return [None] * len(paths)
    contents = await files.read([ByteRange(path, 0, size) for path, size in sizes.items()])
    texts = {
        path: data.decode(errors="replace")
        for path, data in zip(sizes, contents, strict=True)
        if isinstance(data, bytes)
    }
    return [texts.get(path) for path in paths]


class _Part(NamedTuple):
    """One file of a DAG's description."""

    path: str
    # What its paths are relative to.
    folder: str
    # What DAGMan puts before its nodes' names: "outer+inner+" inside two splices.
    prefix: str = ""


class _Graph:
    """A DAG's nodes and their order. In a PARENT line, the name of a splice stands for all of its nodes."""

    def __init__(self) -> None:
        self.nodes: dict[str, None] = {}
        # For each name, the children of each PARENT line that has it. Those lists are shared, as they can be long.
        self._children: defaultdict[str, list[list[str]]] = defaultdict(list)
        self._members: defaultdict[str, list[str]] = defaultdict(list)
        self._splice_around: dict[str, str] = {}

    def add_file(self, part: _Part, text: str) -> list[_Part]:
        """Adds what one file declares, and returns the files that it includes or splices in."""
        further = []
        for keyword, words in _statements(text):
            name = part.prefix + words[0]
            if keyword in ("JOB", "NODE", "FINAL"):
                self._add_node(name, part)
            elif keyword == "SUBDAG" and len(words) > 1:
                self._add_node(part.prefix + words[1], part)
            elif keyword == "INCLUDE":
                further.append(part._replace(path=os.path.join(part.folder, words[0])))
            elif keyword == "SPLICE" and len(words) > 1:
                self._add_member(name, part)
                folder = os.path.join(part.folder, words[3]) if len(words) > 3 else part.folder
                further.append(_Part(os.path.join(folder, words[1]), folder, f"{name}+"))
            elif keyword == "PARENT" and "CHILD" in (upper := [word.upper() for word in words]):
                names, middle = [part.prefix + word for word in words], upper.index("CHILD")
                children = names[middle + 1 :]
                for parent in names[:middle]:
                    self._children[parent].append(children)
        return further

    def dependents(self, failed: Collection[str]) -> list[str]:
        """Returns the nodes that can't start unless one of these succeeds, in the order of their declaration."""
        cannot_start: set[str] = set()
        cannot_finish: set[str] = set()
        lines_seen: set[int] = set()
        # Each with whether it can't even start. A splice with one failed node can start, though not finish.
        pending = [(name, False) for name in failed]
        while pending:
            name, is_blocked = pending.pop()
            if is_blocked and name not in cannot_start:
                cannot_start.add(name)
                pending += [(member, True) for member in self._members.get(name, ())]
            if name not in cannot_finish:
                cannot_finish.add(name)
                if name in self._splice_around:
                    pending.append((self._splice_around[name], False))
                for children in self._children.get(name, ()):
                    if id(children) not in lines_seen:
                        lines_seen.add(id(children))
                        pending += [(child, True) for child in children]
        cannot_start.difference_update(failed)
        return [name for name in self.nodes if name in cannot_start]

    def _add_node(self, name: str, part: _Part) -> None:
        self.nodes[name] = None
        self._add_member(name, part)

    def _add_member(self, name: str, part: _Part) -> None:
        if splice := part.prefix.removesuffix("+"):
            self._members[splice].append(name)
            self._splice_around[name] = splice


def _statements(text: str) -> Iterator[tuple[str, list[str]]]:
    """Yields each line's keyword in capitals, and its further words."""
    for line in re.sub(r"\\[ \t\r]*\n", " ", text).splitlines():
        words = line.split()
        if len(words) > 1:
            yield words[0].upper(), words[1:]


async def _read_graph(files: Files, dag_file: str, folder: str) -> _Graph | None:
    """Reads a DAG's description with all that it includes, a level at a time. Returns None unless that is whole."""
    graph, level, file_count, room = _Graph(), [_Part(dag_file, folder)], 0, MAX_BYTES
    while level:
        file_count += len(level)
        if file_count > MAX_FILES:
            return None
        parts, level = level, []
        for part, text in zip(parts, await _read_texts(files, [part.path for part in parts], room), strict=True):
            if text is None:
                return None
            room -= len(text)
            level += await asyncio.to_thread(graph.add_file, part, text)
    return graph
