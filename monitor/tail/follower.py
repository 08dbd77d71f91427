"""Reads what is new in a source's logs, through rotations, in batches of bounded size."""

from collections.abc import Collection, Iterator

import structlog
from msgspec import Struct, field

from monitor.hosts.files import FileStat
from monitor.hosts.host import Host
from monitor.model.observations import Factory, LogOrigin, Observation
from monitor.model.positions import LogPosition
from monitor.model.text import valid_utf8
from monitor.tail import anchors, rotation
from monitor.tail.followed_log import FollowedLog, Parse
from monitor.tail.log_set import LogSet
from monitor.tail.patterns import PatternMatches
from monitor.tail.read_plan import live_among_backlog, plan_reads


class ReadBatch(Struct):
    """What one read found in the logs, and the positions that it reached. They must be committed together."""

    evidence: list[tuple[LogOrigin, list[Observation | Factory]]] = field(default_factory=list)
    positions: dict[str, LogPosition] = field(default_factory=dict)
    size: int = 0
    # It went ahead of a backlog, and its commit should too.
    is_live: bool = False


class LogFollower:
    """Follows the logs of one source: `check` finds those that have changed, and `read` reads a batch of them.

    Calls of the two must not overlap. If either raises, no position has moved.
    """

    def __init__(self, source: str, host: Host, positions: dict[str, LogPosition]) -> None:
        self._logger = structlog.get_logger().bind(source=source)
        self._host, self._log_set = host, LogSet(positions)
        # As of the last check: the logs that have changed, and those whose file is no longer there.
        self._due: set[FollowedLog] = set()
        self._vanished: set[FollowedLog] = set()
        self._served_live = False

    @property
    def paths(self) -> set[str]:
        return self._log_set.paths

    def logs(self) -> Iterator[FollowedLog]:
        return map(self._log_set.known.__getitem__, self.paths)

    def is_file(self, path: str) -> bool:
        """Returns whether the path is followed, and was a regular file at its last check."""
        return self.follows(path) and self._log_set.known[path].is_file

    def is_new_size(self, path: str, size: int) -> bool:
        """Returns whether the path is followed, and did not have this size at its last check."""
        if not self.follows(path):
            return False
        stat = self._log_set.known[path].stat
        return stat is None or stat.size != size

    def follows(self, path: str) -> bool:
        return self._log_set.follows(path)

    @property
    def is_behind(self) -> bool:
        """Whether `read` has work to do."""
        return bool(self._due or self._vanished or self._log_set.unsaved)

    def is_behind_in(self, paths: Collection[str]) -> bool:
        """Returns whether any of these logs, or of their rotated parts, is yet to be read."""
        families = {self._log_set.known[path].family for path in paths if self.follows(path)}
        return any(log.family in families for log in self._due | self._vanished)

    def follow_matches(self, matches: PatternMatches, skew: float) -> list[str]:
        """Follows the logs that the patterns match now, and returns the paths that are new."""
        return self._log_set.follow_matches(matches, skew)

    def follow_named(self, logs: dict[str, set[str]], backfill_before: float) -> None:
        """Follows the logs that job ads name, each for the jobs of these owners."""
        self._log_set.follow_named(logs, backfill_before)

    def exclude(self, paths: set[str]) -> None:
        """Stops following exactly these paths, even if they have bytes unread."""
        self._log_set.exclude(paths)
        self._due = {log for log in self._due if log.path not in paths}
        self._vanished = {log for log in self._vanished if log.path not in paths}

    def absent(self) -> list[str]:
        """Returns the followed paths that led nowhere at their last check."""
        return [log.path for log in self.logs() if log.stat is None]

    def drop_quiet(self, needed_paths: set[str], needed_files: set[int], quiet_before: float) -> None:
        """Stops following quiet logs that no pattern matches and no active job writes to, until an ad names them."""
        unread = {log.path for log in self._due | self._vanished}
        self._log_set.drop_quiet(needed_paths | unread, needed_files, quiet_before)

    async def check(self, only: Collection[str] | None = None) -> None:
        """Stats these logs, or all, and notes which have changed or vanished."""
        paths = self.paths if only is None else set(filter(self.follows, only))
        stats = await self._host.files.stat(paths) if paths else {}
        if only is None:
            self._due, self._vanished = set(), set()
        for path in paths:
            self._note_stat(self._log_set.known[path], stats.get(path))

    async def read(self, parse: Parse) -> ReadBatch:
        """Reads and parses one batch of the logs that have changed, and moves their positions."""
        # Never twice in a row, so that the backlog moves too.
        live = [] if self._served_live else live_among_backlog(self._due)
        sizes, self._served_live = plan_reads(live or self._due), bool(live)
        ranges = [anchors.range_to_read(log.path, log.position, size) for log, size in sizes.items()]
        reads = dict(zip(sizes, await self._host.files.read(ranges), strict=True))
        readable = {log: data for log, data in reads.items() if isinstance(data, bytes)}
        replaced = {log for log, data in readable.items() if not anchors.matches(log.position, data)}
        # A first read has no anchor to say which file it is from. Asking after the read leaves no gap for a rotation.
        unsure = await rotation.may_have_rotated([log for log in readable if not log.position.parse.offset], self._host)
        waiting = await self._trace(self._vanished.union(replaced, unsure))

        batch = ReadBatch(size=sum(sizes.values()), is_live=bool(live))
        for (log, data), asked in zip(reads.items(), ranges, strict=True):
            if log.family in waiting or log in replaced:
                continue
            if parsed := log.parse_new_bytes(data, parse, self._logger):
                batch.evidence.append((self._origin(log), parsed.evidence))
                self._log_set.unsaved.add(log)
            # A file that gave less than was asked for waits for the next check.
            if log.position.size >= 0 or not isinstance(data, bytes) or len(data) < asked.length:
                self._due.discard(log)
        batch.positions = {log.path: log.position for log in self._log_set.unsaved}
        self._log_set.unsaved.clear()
        return batch

    def unfinished_files(self, checked: Collection[str]) -> set[int]:
        """Returns the ids of the files that end in half an event, or whose family has or may have bytes unread."""
        present = list(self._log_set.present())
        behind = {log.family for log in present if log in self._due or (log.unreadable and log.unread)}
        behind |= {log.family for log in self.logs() if log.path not in checked}
        files_behind = {log.position.file for log in self._log_set.known.values() if log.family in behind}
        cut_short = {log.position.file for log in present if log.unread and not log.position.rotated_from}
        return files_behind | cut_short

    def count(self) -> int:
        """Returns how many of the followed paths are job logs."""
        return sum(1 for log in self.logs() if log.is_file and not log.position.parse.is_no_log)

    def unread_bytes(self) -> int:
        return sum(log.unread for log in self.logs() if log in self._due or log.unreadable)

    def damaged_events(self) -> int:
        return sum(log.position.damaged for log in self._log_set.known.values())

    def problems(self) -> dict[str, str]:
        return self._log_set.problems()

    def _note_stat(self, log: FollowedLog, stat: FileStat | None) -> None:
        log.stat = stat
        self._due.discard(log)
        self._vanished.discard(log)
        if stat and stat.is_file:
            if log.position.gone or not log.is_as_read(stat):
                self._due.add(log)
            # So that it can be found if it is renamed before its first read.
            log.position.inode, log.position.gone = log.position.inode or stat.inode, False
        elif log.was_there:
            self._vanished.add(log)

    async def _trace(self, suspects: set[FollowedLog]) -> set[str]:
        """Follows what the suspects were rotated into. Returns the families that must wait until that is read."""
        if not suspects:
            return set()
        families = {log.family for log in suspects}
        relatives = suspects | {log for log in self._log_set.present() if log.family in families}
        findings = await rotation.trace(suspects, relatives, self._log_set.known, self._host)
        refused = self._log_set.beyond_limit("parts", (found.path for found in findings))
        findings = [found for found in findings if found.path not in refused]
        waiting = {found.part_of.family for found in findings if self._is_news(found)}
        for found in findings:
            if found.part_of.family not in waiting and found.part_of not in self._vanished:
                continue
            if found.position and found.part_of.name == found.path:
                self._logger.info("log was rotated or replaced", file=valid_utf8(found.path))
            log = self._log_set.follow_part(found)
            if found.stat is None:
                self._log_set.note_gone(log)
            self._note_stat(log, found.stat)
            waiting.add(log.family)
        return waiting

    def _is_news(self, found: rotation.FileAtPath) -> bool:
        if found.position or not self.follows(found.path):
            return True
        # A check of only the logs that woke us may have passed it over.
        return found.stat is not None and self._log_set.known[found.path].stat is None

    def _origin(self, log: FollowedLog) -> LogOrigin:
        return LogOrigin(
            file=log.position.file,
            path=valid_utf8(log.name),
            backfill_before=log.position.backfill_before,
            owners=tuple(self._log_set.owners(log)),
            author=log.stat.sole_writer if log.stat else None,
        )
