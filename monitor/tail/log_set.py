"""Which logs are followed, on whose word, and what is wrong with them."""

import itertools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from monitor.model.positions import LogPosition
from monitor.tail.followed_log import FollowedLog, fresh
from monitor.tail.patterns import PatternMatches
from monitor.tail.rotation import FileAtPath

MAX_LOGS = 100_000


class LogSet:
    def __init__(self, positions: dict[str, LogPosition]) -> None:
        # Every log that has a position, followed or not.
        self.known = {path: FollowedLog(path, position) for path, position in positions.items()}
        self.unsaved: set[FollowedLog] = set()
        self._matches: PatternMatches | None = None
        # By the daemon's own user, so these may speak for anyone's jobs.
        self._asked_for: set[str] = set()
        # The logs that no pattern need match: named by job ads, or rotated away from one that is followed.
        self._found = {
            path for path, found in positions.items() if (found.owners or found.rotated_from) and not found.gone
        }
        self._refused: dict[str, bool] = {}

    @property
    def paths(self) -> set[str]:
        return self._asked_for | self._found

    def follows(self, path: str) -> bool:
        return path in self._asked_for or path in self._found

    def owners(self, log: FollowedLog) -> list[str]:
        """Whose jobs it may speak for. Empty means anyone's."""
        return [] if log.path in self._asked_for else log.position.owners

    def beyond_limit(self, kind: str, paths: Iterable[str]) -> set[str]:
        """Those that there is no room for. It is a problem until the next of this kind all fit."""
        room = max(0, MAX_LOGS - len(self.paths))
        refused = set(itertools.islice((path for path in paths if not self.follows(path)), room, None))
        self._refused[kind] = bool(refused)
        return refused

    def follow_matches(self, matches: PatternMatches, skew: float) -> list[str]:
        if matches is self._matches and self._asked_for == matches.paths.keys():
            return []
        # A file that a glob no longer finds may have been renamed with bytes unread, also while we were down.
        unmatched = (self._asked_for if self._matches else self.known.keys()) - matches.paths.keys()
        vanished = {path for path in unmatched if self.known[path].was_there and matches.covers(path)}
        self._matches, self._asked_for = matches, vanished.union(filter(self.follows, matches.paths))
        refused = self.beyond_limit("patterns", matches.paths)
        new = [path for path in matches.paths if not self.follows(path) and path not in refused]
        for path in new:
            self._admit(path, int(matches.paths[path] + skew))
        self._asked_for.update(new)
        return new

    def follow_named(self, logs: dict[str, set[str]], backfill_before: float) -> None:
        for path in logs.keys() - self.beyond_limit("ads", logs):
            log = self._admit(path, backfill_before)
            if not logs[path].issubset(log.position.owners):
                if self.owners(log):
                    # What it said of the new owner's jobs was passed over.
                    again = fresh(log.position.backfill_before, log.position.modified)
                    log.move_to(replace(again, owners=log.position.owners, rotated_from=log.position.rotated_from))
                log.position.owners = sorted(logs[path].union(log.position.owners))
                self.unsaved.add(log)
            self._found.add(path)

    def follow_part(self, finding: FileAtPath) -> FollowedLog:
        if position := finding.position:
            is_own = self.follows(finding.path)
            position.owners = self.known[finding.path].position.owners if is_own else self.owners(finding.part_of)
            self._admit(finding.path, position.backfill_before).move_to(position)
            self.unsaved.add(self.known[finding.path])
        log = self.known[finding.path]
        if finding.stat and (log.position.rotated_from or not self.follows(log.path)):
            self._found.add(log.path)
        return log

    def note_gone(self, log: FollowedLog) -> None:
        """Its position is kept, as it may come back as it was: files on a network do."""
        log.position.gone = True
        self.unsaved.add(log)
        if log.position.rotated_from:
            self._found.discard(log.path)

    def rest(self, needed_paths: set[str], needed_files: set[int], quiet_before: float) -> None:
        for path in self._found - needed_paths:
            log = self.known[path]
            if log.stat is None or (log.stat.modified < quiet_before and log.position.file not in needed_files):
                self._found.remove(path)

    def present(self) -> Iterator[FollowedLog]:
        return (log for path in self.paths if (log := self.known[path]).stat)

    def problems(self) -> dict[str, str]:
        problems = {}
        if any(self._refused.values()):
            problems["(all logs)"] = f"over {MAX_LOGS:,} logs; the rest are not read"
        problems |= {log.path: f"unreadable: {log.unreadable}" for log in self.present() if log.unreadable}
        named, empty = (self._matches.named, self._matches.empty) if self._matches else (set(), [])
        problems |= dict.fromkeys(empty, "waiting for a log to appear")
        logs = map(self.known.__getitem__, self.paths)
        for log in sorted((log for log in logs if not log.is_in_order), key=lambda log: log.path):
            path = log.path
            # A folder or glob is expected to take in other files too.
            if path in named or (log.position.owners and not log.position.rotated_from):
                if log.stat is None:
                    problems[path] = "waiting for it: it does not exist, or its folder is closed to this login"
                elif not log.stat.is_file:
                    problems[path] = "not a regular file"
                elif log.position.parse.is_no_log:
                    problems.setdefault(path, "not a user log")
            if log.stat and (offset := log.position.parse.contradicting_offset) is not None:
                problems.setdefault(path, f"its times seem to be UTC{offset / 3600:+g}: set `timezone` in the config")
        return problems

    def _admit(self, path: str, backfill_before: float) -> FollowedLog:
        return self.known.get(path) or self.known.setdefault(path, FollowedLog(path, fresh(backfill_before)))
