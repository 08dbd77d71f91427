"""Keeps track of which logs are followed, why each is, and what is wrong with them."""

import itertools
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from monitor.model.positions import LogPosition
from monitor.tail.followed_log import FollowedLog, new_position
from monitor.tail.patterns import PatternMatches
from monitor.tail.rotation import FileAtPath

MAX_LOGS = 100_000


class LogSet:
    """The logs of one source: those that a pattern matches, those that job ads name, and their rotated parts."""

    def __init__(self, positions: dict[str, LogPosition]) -> None:
        # Every log that has a position, followed or not.
        self.known = {path: FollowedLog(path, position) for path, position in positions.items()}
        # The logs whose position has changed since it was last given to the store.
        self.unsaved: set[FollowedLog] = set()
        self._matches: PatternMatches | None = None
        # The logs that a pattern matches. The daemon's own user asked for them, so they may report on anyone's jobs.
        self._asked_for: set[str] = set()
        # The logs that no pattern need match: named by job ads, or rotated away from one that is followed.
        self._found = {
            path for path, found in positions.items() if (found.owners or found.rotated_from) and not found.gone
        }
        # The logs that the user has untracked.
        self._excluded: set[str] = set()
        # For each way of finding logs, whether its last find went past MAX_LOGS.
        self._refused: dict[str, bool] = {}

    @property
    def paths(self) -> set[str]:
        return self._asked_for | self._found

    def follows(self, path: str) -> bool:
        return path in self._asked_for or path in self._found

    def owners(self, log: FollowedLog) -> list[str]:
        """Returns the owners whose jobs the log may report on. Empty means anyone's."""
        return [] if log.path in self._asked_for else log.position.owners

    def exclude(self, paths: set[str]) -> None:
        """Stops following exactly these paths, whatever matches or names them. Their positions are kept."""
        self._excluded = paths
        self._asked_for -= paths
        self._found -= paths

    def beyond_limit(self, kind: str, paths: Iterable[str]) -> set[str]:
        """Returns the paths that there is no room for. That counts as a problem until all of this kind fit again."""
        room = max(0, MAX_LOGS - len(self.paths))
        refused = set(itertools.islice((path for path in paths if not self.follows(path)), room, None))
        self._refused[kind] = bool(refused)
        return refused

    def follow_matches(self, matches: PatternMatches, skew: float) -> list[str]:
        """Follows the logs that the patterns match now, and returns the paths that are new."""
        if matches is self._matches and self._asked_for == matches.paths.keys():
            return []
        # A file that a glob no longer finds may have been renamed with bytes unread, also while we were down.
        unmatched = (self._asked_for if self._matches else self.known.keys() - self._excluded) - matches.paths.keys()
        vanished = {path for path in unmatched if self.known[path].was_there and matches.covers(path)}
        self._matches, self._asked_for = matches, vanished.union(filter(self.follows, matches.paths))
        refused = self.beyond_limit("patterns", matches.paths) | self._excluded
        new = [path for path in matches.paths if not self.follows(path) and path not in refused]
        for path in new:
            self._get_or_add(path, int(matches.paths[path] + skew))
        self._asked_for.update(new)
        return new

    def follow_named(self, logs: dict[str, set[str]], backfill_before: float) -> None:
        """Follows the logs that job ads name, each as a log of its own and for the jobs of these owners."""
        for path in logs.keys() - self.beyond_limit("ads", logs) - self._excluded:
            log = self._get_or_add(path, backfill_before)
            if not logs[path].issubset(log.position.owners):
                if self.owners(log):
                    # What it said of the new owner's jobs was passed over.
                    again = new_position(log.position.backfill_before, log.position.modified)
                    log.move_to(replace(again, owners=log.position.owners))
                log.position.owners = sorted(logs[path].union(log.position.owners))
                self.unsaved.add(log)
            if not log.position.named_by_ad or log.position.rotated_from:
                log.move_to(replace(log.position, named_by_ad=True, rotated_from=None))
                self.unsaved.add(log)
            self._found.add(path)

    def follow_part(self, finding: FileAtPath) -> FollowedLog:
        """Follows a file that a search for rotated parts found, from the position that the search gave it."""
        if position := finding.position:
            is_followed = self.follows(finding.path)
            position.owners = self.known[finding.path].position.owners if is_followed else self.owners(finding.part_of)
            position.named_by_ad = finding.part_of.has_name_from_ad
            self._get_or_add(finding.path, position.backfill_before).move_to(position)
            self.unsaved.add(self.known[finding.path])
        log = self.known[finding.path]
        if finding.stat and (log.position.rotated_from or not self.follows(log.path)):
            self._found.add(log.path)
        return log

    def note_gone(self, log: FollowedLog) -> None:
        """Marks a log as gone. Its position is kept, as it may come back as it was: files on a network do."""
        log.position.gone = True
        self.unsaved.add(log)
        if log.position.rotated_from:
            self._found.discard(log.path)

    def drop_quiet(self, needed_paths: set[str], needed_files: set[int], quiet_before: float) -> None:
        """Stops following the logs that no pattern matches and no job needs, if last written before this time."""
        for path in self._found - needed_paths:
            log = self.known[path]
            if log.stat is None or (log.stat.modified < quiet_before and log.position.file not in needed_files):
                self._found.remove(path)

    def present(self) -> Iterator[FollowedLog]:
        """Returns the followed logs that existed at their latest stat."""
        return (log for path in self.paths if (log := self.known[path]).stat)

    def problems(self) -> dict[str, str]:
        """Returns what is wrong, by path, in words for `jobtrail status`."""
        problems = {}
        if any(self._refused.values()):
            problems["(all logs)"] = f"over {MAX_LOGS:,} logs; the rest are not read"
        problems |= {log.path: f"unreadable: {log.unreadable}" for log in self.present() if log.unreadable}
        named, empty = (self._matches.named, self._matches.empty) if self._matches else (set(), [])
        problems |= dict.fromkeys(empty, "waiting for a log to appear")
        logs = map(self.known.__getitem__, self.paths)
        for log in sorted((log for log in logs if not log.is_healthy), key=lambda log: log.path):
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

    def _get_or_add(self, path: str, backfill_before: float) -> FollowedLog:
        return self.known.get(path) or self.known.setdefault(path, FollowedLog(path, new_position(backfill_before)))
