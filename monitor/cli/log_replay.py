"""The jobs and events in some log files, by the daemon's own parser and rules, with no daemon and no store."""

import gzip
import itertools
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo
from pathlib import Path

from monitor.model.errors import UsageError
from monitor.model.ids import id_order
from monitor.model.observations import LogOrigin, ParseState
from monitor.model.records import Event, Job
from monitor.model.text import valid_utf8
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers.htcondor.log.framing import is_filler, is_one_text_event
from monitor.schedulers.htcondor.log.parser import parse
from monitor.tail.read_plan import CHUNK_BYTES


class LogReplay:
    def __init__(self, zone: tzinfo, warn: Callable[[str], None], advance: Callable[[int], None]) -> None:
        """`advance` is told how many more bytes of the files have been read."""
        self._zone, self._warn, self._advance = zone, warn, advance
        self._source_jobs = SourceJobs("local")
        self._seq = itertools.count(1)

    def events(self, paths: Sequence[Path]) -> Iterator[Event]:
        for number, path in enumerate(paths):
            try:
                yield from self._read(number, path)
            except (OSError, EOFError, zlib.error) as error:
                raise UsageError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None
        for tracked, eviction in self._source_jobs.unsettled():
            self._source_jobs.settle(tracked, eviction)
        yield from self._take_events()

    def jobs(self) -> list[Job]:
        """As they stand after `events`."""
        known = self._source_jobs.jobs
        return [tracked.job for job in sorted(known, key=id_order) for tracked in known[job]]

    def _read(self, number: int, path: Path) -> Iterator[Event]:
        origin = LogOrigin(file=number, path=valid_utf8(os.path.abspath(path)), backfill_before=float("inf"))
        state, unread, size, counted = ParseState(), b"", 0, 0
        with path.open("rb") as raw:
            modified = os.fstat(raw.fileno()).st_mtime
            file = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
            while chunk := file.read(CHUNK_BYTES):
                unread, size = unread + chunk, size + len(chunk)
                parsed = parse(unread, state, self._zone, modified)
                unread = unread[len(unread) - (size - state.offset) :]
                if state.is_given_up:
                    break
                for damage in parsed.damage:
                    self._warn(f"{path}, byte {damage.offset}: {damage.problem}.")
                self._source_jobs.read(parsed.evidence, origin)
                yield from self._take_events()
                if raw.seekable():
                    self._advance(-counted + (counted := raw.tell()))
        is_cut = not is_filler(unread, 0, len(unread))
        if state.is_no_log or (is_cut and not state.events and not is_one_text_event(unread)):
            raise UsageError(
                f"{path} is not an HTCondor user log. Give the file that `log =` names in the submit file."
            )
        if is_cut:
            self._warn(f"{path} ends in the middle of an event, which was left out.")
        if (offset := state.contradicting_offset) is not None:
            self._warn(f"{path} seems to be in UTC{offset / 3600:+g}. Name its zone with --timezone.")

    def _take_events(self) -> Iterator[Event]:
        for _, event in self._source_jobs.take_changes().events:
            event.seq = next(self._seq)
            event.id = f"replay:{event.seq}"
            yield event
