"""Finds and reads the output of many tasks at once, in the files that their allocations share among them."""

import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from shlex import quote
from typing import NamedTuple

from monitor.hosts.files import ByteRange, ShellFiles
from monitor.hosts.programs import first_line
from monitor.hosts.shell import Shell
from monitor.model.control import OutputStream
from monitor.model.errors import SourceError
from monitor.model.pacing import let_other_tasks_run
from monitor.runner.pack_folder import STREAMS, allocation_files

_FIND_SECONDS = 600
_LINES_AT_ONCE = 2000
# One command reads about this much. Ranges that are nearer than the gap are read as one, since each costs a process.
_READ_BYTES = 4 * 1024 * 1024
_RANGES_PER_READ = 4000
_GAP_BYTES = 1024
# Takes rows on stdin. For each piece of theirs it prints the row, the offset in the stream, the place and the length.
_FIND = """pieces() {{
  [ -e "$1" ] || {{ echo absent; return; }}
  echo present
  LC_ALL=C awk -F '[:,}}]' 'NR == FNR {{ wanted[$1]; next }}
    $2 == "\\"printed\\"" && NF == 13 && $6 == {stream} && ($4 in wanted) {{ print $4, $8, $10, $12 }}' - "$1"
}}
"""


class TaskFiles(NamedTuple):
    """Says whose output is meant: that of one row, in one allocation of the pack with this folder."""

    folder: str
    allocation: int
    row: int


class Pieces(NamedTuple):
    """Where a task's stream is in a shared file, as the place and the length of each piece."""

    path: str
    spans: list[tuple[int, int]]

    @property
    def size(self) -> int:
        """The length of the stream."""
        return sum(length for _, length in self.spans)

    def ranges(self, start: int = 0, length: int | None = None) -> list[ByteRange]:
        """Returns the ranges of the file that hold the stream from `start` on, or up to `length` bytes of that."""
        ranges, offset, end = list[ByteRange](), 0, self.size if length is None else start + length
        for place, count in self.spans:
            first, last = max(start, offset), min(end, offset + count)
            ranges += (
                ByteRange(self.path, place + at - offset, min(last - at, _READ_BYTES))
                for at in range(first, last, _READ_BYTES)
            )
            offset += count
        return ranges


async def find_pieces(shell: Shell, tasks: Iterable[TaskFiles], stream: OutputStream) -> dict[TaskFiles, Pieces]:
    """Finds the stream of each task's last run, in one command. It leaves out a task whose allocation has no index."""
    rows = defaultdict(list)
    for task in tasks:
        rows[task.folder, task.allocation].append(task.row)
    if not rows:
        return {}
    script = _FIND.format(stream=STREAMS[stream])
    for (folder, number), wanted in rows.items():
        index = quote(allocation_files(number, folder).index_file)
        script += f"printf '%s\\n' {' '.join(map(str, wanted))} | pieces {index} || exit\n"
    result = await shell.run(script, doing="the search for tasks' output", timeout=_FIND_SECONDS)
    if result.code:
        raise SourceError(f"Can't find the tasks' output: {first_line(result.errors) or f'exit {result.code}'}")
    found: dict[TaskFiles, Pieces] = {}
    allocations, by_row = iter(rows.items()), dict[int, Pieces]()
    for count, line in enumerate(result.output.splitlines(), 1):
        if line in (b"absent", b"present"):
            (folder, number), wanted = next(allocations)
            path = allocation_files(number, folder).output
            by_row = {row: Pieces(path, []) for row in wanted if line == b"present"}
            found |= {TaskFiles(folder, number, row): pieces for row, pieces in by_row.items()}
        elif len(words := line.split()) == 4 and all(map(bytes.isdigit, words)):
            row, offset, place, length = map(int, words)
            # A piece at the start of the stream begins a new run of the task.
            if not offset:
                by_row[row].spans.clear()
            by_row[row].spans.append((place, length))
        if count % _LINES_AT_ONCE == 0:
            await let_other_tasks_run()
    return found


async def read_ranges(shell: Shell, ranges: Sequence[ByteRange]) -> AsyncIterator[bytes | None]:
    """Yields the content of each range, or None for one that can't be read whole. It holds a few MB at a time."""
    for batch in _in_batches(ranges):
        merged: list[ByteRange] = []
        merged_into = {}
        for each in sorted(batch):
            last = merged[-1] if merged else None
            if last and last.path == each.path and each.offset <= last.offset + last.length + _GAP_BYTES:
                merged[-1] = last._replace(length=max(last.length, each.offset + each.length - last.offset))
            else:
                merged.append(each)
            merged_into[each] = len(merged) - 1
        contents = await ShellFiles(shell).read(merged)
        for each in batch:
            content, start = contents[merged_into[each]], each.offset - merged[merged_into[each]].offset
            data = content[start : start + each.length] if isinstance(content, bytes) else b""
            yield data if len(data) == each.length else None


async def read_each(shell: Shell, parts: Sequence[Sequence[ByteRange]]) -> list[bytes | None]:
    """Returns the content of each list of ranges, joined, or None for one that can't be read whole."""
    contents = iter([data async for data in read_ranges(shell, list(itertools.chain(*parts)))])
    each_part = (list(itertools.islice(contents, len(ranges))) for ranges in parts)
    return [None if None in pieces else b"".join(filter(None, pieces)) for pieces in each_part]


def _in_batches(ranges: Sequence[ByteRange]) -> Iterator[Sequence[ByteRange]]:
    start = size = 0
    for index, each in enumerate(ranges):
        if size >= _READ_BYTES or index - start == _RANGES_PER_READ:
            yield ranges[start:index]
            start, size = index, 0
        size += each.length
    if ranges:
        yield ranges[start:]
