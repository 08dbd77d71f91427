"""Read what is new in a source's logs, in fair turns."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection

import structlog
from msgspec import Struct, field
from msgspec.structs import replace

from monitor.hosts.files import FileStat, Unreadable
from monitor.hosts.host import Host
from monitor.model.evidence import Factory, Observation, Origin, Parsed, ParseState
from monitor.model.positions import Position
from monitor.model.text import storable
from monitor.tail import anchors, rotation
from monitor.tail.patterns import Matches

MAX_LOGS = 100_000
CHUNK_BYTES = 1024 * 1024
_TURN_BYTES, _TURN_FILES = 2 * CHUNK_BYTES, 500
_DAMAGE_LOGGED_PER_FILE = 100

Parse = Callable[[bytes, ParseState, float], Parsed]


class Turn(Struct):
    """Must be committed as one."""

    evidence: list[tuple[Origin, list[Observation | Factory]]] = field(default_factory=list)
    positions: dict[str, Position] = field(default_factory=dict)


class Follower:
    """`look` and `read` must not overlap. If either raises, no position has moved."""

    def __init__(self, source: str, host: Host, positions: dict[str, Position]) -> None:
        self._log = structlog.get_logger().bind(source=source)
        self._host, self._positions = host, positions
        self._matches = Matches({}, set(), [])
        # The logs that no pattern need match: named by job ads, or rotated away from one that is followed.
        self._found = {path for path, position in positions.items() if position.owners or position.rotated_from}
        self._stats: dict[str, FileStat] = {}
        self._due: set[str] = set()
        self._gone: set[str] = set()
        self._unreadable: dict[str, str] = {}
        self._unsaved: set[str] = set()
        self._too_many = False

    @property
    def paths(self) -> set[str]:
        return self._matches.paths.keys() | self._found

    def follows(self, path: str) -> bool:
        return path in self._matches.paths or path in self._found

    @property
    def is_behind(self) -> bool:
        return bool(self._due or self._gone or self._unsaved)

    def follow_matches(self, matches: Matches, skew: float) -> list[str]:
        """Returns the paths that are new."""
        new = [path for path in matches.paths if not self.follows(path)]
        vanished = self._matches.paths.keys() - matches.paths.keys()
        # A file that a glob no longer matches may have been renamed, with bytes still unread.
        self._found |= {path for path in vanished if self._positions[path].inode}
        for path in new[max(0, MAX_LOGS - len(self.paths)) :]:
            self._too_many = True
            del matches.paths[path]
        for path, added in matches.paths.items():
            if path not in self._positions:
                self._positions[path] = anchors.fresh(int(added + skew))
        self._matches = matches
        return new

    def follow_named(self, logs: dict[str, set[str]], backfill_before: float) -> None:
        room = MAX_LOGS - len(self.paths)
        for path, owners in logs.items():
            if not self.follows(path) and (room := room - 1) < 0:
                self._too_many = True
                continue
            position = self._positions.get(path) or self._positions.setdefault(path, anchors.fresh(backfill_before))
            if not owners.issubset(position.owners):
                position.owners = sorted(owners.union(position.owners))
                if position.parse.offset and not self._is_trusted(path):
                    # What it said of the new owner's jobs was passed over.
                    self._start_over(path)
                self._unsaved.add(path)
            self._found.add(path)

    def rest(self, needed_paths: set[str], needed_files: set[int], quiet_before: float) -> None:
        """Stop looking at found logs that no active job writes to. A job ad that names one brings it back."""
        for path in self._found - needed_paths - self._due - self._gone:
            stat = self._stats.get(path)
            if stat is None or (stat.modified < quiet_before and self._positions[path].file not in needed_files):
                self._found.remove(path)

    async def look(self, only: Collection[str] | None = None) -> None:
        paths = self.paths if only is None else {path for path in only if self.follows(path)}
        stats = await self._host.files.stat(paths) if paths else {}
        if only is None:
            self._stats, self._due = {}, set()
        for path in paths:
            position, stat = self._positions[path], stats.get(path)
            if stat is None:
                self._stats.pop(path, None)
                self._due.discard(path)
                if position.inode:
                    self._gone.add(path)
                continue
            self._stats[path] = stat
            self._gone.discard(path)
            if stat.is_file and stat[:3] != (position.inode, position.size, position.modified):
                self._due.add(path)

    async def read(self, parse: Parse) -> Turn:
        sizes = self._next_turn()
        spans = [anchors.span(path, self._positions[path], size) for path, size in sizes.items()]
        reads = dict(zip(sizes, await self._host.files.read(spans), strict=True)) if spans else {}
        lost = self._gone | {path for path, data in reads.items() if self._is_replaced(path, data)}
        # Their families wait a turn, as what was rotated away must be read first.
        waiting = {rotation.family(path, self._positions[path]) for path in lost}
        if lost:
            await self._chase(lost)
        turn = Turn()
        for (path, data), span in zip(reads.items(), spans, strict=True):
            if isinstance(data, Unreadable):
                self._note_unreadable(path, data.why)
            elif not (waiting and rotation.family(path, self._positions[path]) in waiting):
                turn.evidence.append(self._take(path, data, len(data) < span.length, parse))
        turn.positions = {path: self._positions[path] for path in self._unsaved}
        self._unsaved = set()
        return turn

    def unfinished_files(self) -> set[int]:
        """The files of every family that has bytes unread, or half an event at its end."""
        behind = {rotation.family(path, self._positions[path]) for path in self._stats if self._unread(path)}
        return {found.file for path, found in self._positions.items() if rotation.family(path, found) in behind}

    def count(self) -> int:
        return sum(stat.is_file and not self._positions[path].parse.is_no_log for path, stat in self._stats.items())

    def unread_bytes(self) -> int:
        return sum(self._unread(path) for path in self._due | (self._unreadable.keys() & self._stats.keys()))

    def damaged_events(self) -> int:
        return sum(position.damaged for position in self._positions.values())

    def problems(self) -> dict[str, str]:
        problems = {"(all logs)": f"over {MAX_LOGS:,} logs; the rest are not read"} if self._too_many else {}
        problems |= {path: f"unreadable: {why}" for path, why in self._unreadable.items() if path in self._stats}
        problems |= dict.fromkeys(self._matches.empty, "waiting for a log to appear")
        for path in sorted(self.paths):
            stat, position = self._stats.get(path), self._positions[path]
            # A folder or glob is expected to take in other files too.
            if path in self._matches.named or position.owners:
                if stat is None:
                    problems[path] = "waiting for it: it does not exist, or its folder is closed to this login"
                elif not stat.is_file:
                    problems[path] = "not a regular file"
                elif position.parse.is_no_log:
                    problems[path] = "not a user log"
            if stat and (offset := position.parse.contradicting_offset) is not None:
                problems[path] = f"its times seem to be UTC{offset / 3600:+g}: set `timezone` in the config"
        return problems

    def _unread(self, path: str) -> int:
        stat, state = self._stats[path], self._positions[path].parse
        # The byte allowed for is the line end after a JSON or XML event.
        unread = stat.size - state.offset
        return unread if stat.is_file and unread > 2 and not state.is_no_log else 0

    def _next_turn(self) -> dict[str, int]:
        """How many new bytes to read from which files. Those with least to read go first: they are the live ones."""
        families = defaultdict(list)
        for path in self._due:
            families[rotation.family(path, self._positions[path])].append(path)
        sizes: dict[str, int] = {}
        room = _TURN_BYTES
        for members in sorted(families.values(), key=lambda members: sum(map(self._unread, members))):
            for path in sorted(members, key=lambda path: rotation.age(path, self._stats[path])):
                if room <= 0 or len(sizes) == _TURN_FILES:
                    return sizes
                state = self._positions[path].parse
                unread = 0 if state.is_given_up else max(0, self._stats[path].size - state.offset)
                sizes[path] = min(unread, CHUNK_BYTES)
                room -= sizes[path]
                if unread > CHUNK_BYTES:
                    break
        return sizes

    def _is_replaced(self, path: str, data: bytes | Unreadable) -> bool:
        position = self._positions[path]
        if isinstance(data, Unreadable):
            return False
        if not position.parse.offset:
            return position.inode not in (0, self._stats[path].inode)
        return not anchors.holds(position, data)

    async def _chase(self, paths: set[str]) -> None:
        lost = {path: replace(self._positions[path]) for path in paths}
        successors = await rotation.successors(lost, self._host)
        moved = {successor.lost_path for successor in successors if successor.is_the_lost_file}
        for path in paths:
            if path in self._gone and path not in moved:
                # It may come back as it was, as files on a network do.
                self._positions[path].inode = 0
                self._unsaved.add(path)
            else:
                self._log.info("log was rotated or replaced", file=path)
                self._start_over(path)
        self._gone -= paths
        for path, stat, lost_path, is_the_lost_file in successors:
            old, position = lost[lost_path], self._positions.get(path)
            if position is None or position.inode != stat.inode:
                position = replace(old, damaged=0, size=-1) if is_the_lost_file else anchors.fresh(old.backfill_before)
                position.damaged = self._positions[path].damaged if path in self._positions else 0
            position.rotated_from = old.rotated_from or os.fsencode(lost_path)
            position.owners = [] if self._is_trusted(lost_path) else old.owners
            self._positions[path], self._stats[path] = position, stat
            self._found.add(path)
            self._due.add(path)
            self._unsaved.add(path)

    def _start_over(self, path: str) -> None:
        """Reading a file again is safe: the rules know each event that they have had."""
        old = self._positions[path]
        self._positions[path] = replace(
            anchors.fresh(old.backfill_before), damaged=old.damaged, owners=old.owners, rotated_from=old.rotated_from
        )
        self._unsaved.add(path)

    def _is_trusted(self, path: str) -> bool:
        """Whether the daemon's own user asked for it, and not only some job's owner."""
        return path in self._matches.paths

    def _note_unreadable(self, path: str, why: str) -> None:
        if self._unreadable.get(path) != why:
            self._log.warning("can't read a log", file=path, reason=why)
        self._unreadable[path] = why
        self._due.discard(path)

    def _take(self, path: str, data: bytes, is_short: bool, parse: Parse) -> tuple[Origin, list[Observation | Factory]]:
        position, stat = self._positions[path], self._stats[path]
        start, skip = position.parse.offset, anchors.length(position)
        parsed = parse(data[skip:], position.parse, stat.modified)
        anchors.place(position, data, skip + position.parse.offset - start)
        position.inode, position.modified, position.size = stat.inode, stat.modified, -1
        if is_short or position.parse.is_given_up or start + len(data) - skip >= stat.size:
            position.size = -1 if is_short else stat.size
            self._due.discard(path)
        for damage in parsed.damage:
            position.damaged += 1
            if position.damaged <= _DAMAGE_LOGGED_PER_FILE:
                self._log.warning("damage in a log", file=path, offset=damage.offset, found=damage.problem)
        self._unreadable.pop(path, None)
        self._unsaved.add(path)
        owners = () if self._is_trusted(path) else tuple(position.owners)
        name = storable(os.fsdecode(position.rotated_from or path))
        return Origin(
            file=position.file, path=name, backfill_before=position.backfill_before, owners=owners
        ), parsed.evidence
