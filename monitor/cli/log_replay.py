"""Reads log files once, from start to end, by the daemon's own parser and rules."""

import copy
import gzip
import itertools
import os
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import BinaryIO

from monitor.model.errors import UsageError
from monitor.model.ids import id_order
from monitor.model.observations import Factory, LogOrigin, Observation, ParseState
from monitor.model.records import Event, Job
from monitor.model.text import valid_utf8
from monitor.rules.advice.commands import FILE_SOURCE, with_bare_command
from monitor.rules.jobs.public_records import to_event, to_job
from monitor.rules.jobs.source_jobs import SourceJobs
from monitor.schedulers import registry
from monitor.schedulers.backend import LogFormat
from monitor.schedulers.scheduler import parse_log
from monitor.tail.read_plan import CHUNK_BYTES

# What ends an event in a user log.
_TERMINATOR = b"\n...\n"
_IDS_NAMED = 10
# Enough for some whole events.
_END_BYTES = 16_384


def read_logs(
    paths: Sequence[Path], zone: tzinfo, warn: Callable[[str], None], advance: Callable[[int], None]
) -> Iterator[tuple[LogOrigin, list[Observation | Factory]]]:
    """Yields what each chunk of the files says, with the file that it is from. A file may be gzipped, or a pipe.

    `advance` is told how many more bytes have been read. Raises UsageError for a file that is no log.
    """
    for number, path in enumerate(paths):
        origin = LogOrigin(file=number, path=valid_utf8(os.path.abspath(path)), backfill_before=float("inf"))
        try:
            for evidence in _read_log(path, zone, warn, advance):
                yield origin, evidence
        except (OSError, EOFError, zlib.error) as error:
            raise UsageError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _read_log(
    path: Path, zone: tzinfo, warn: Callable[[str], None], advance: Callable[[int], None]
) -> Iterator[list[Observation | Factory]]:
    formats = registry.load_backend(registry.DEFAULT_SCHEDULER).log_formats
    state, unparsed, counted = ParseState(), b"", 0
    with path.open("rb") as raw:
        modified = os.fstat(raw.fileno()).st_mtime
        file = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
        guessed_end = _guessed_end(raw, formats, zone, modified) if file is raw else None
        modified = guessed_end or modified
        while chunk := file.read(CHUNK_BYTES):
            unparsed, start = unparsed + chunk, state.offset
            parsed = parse_log(formats, unparsed, state, zone, modified)
            unparsed = unparsed[state.offset - start :]
            if state.is_given_up:
                break
            for damage in parsed.damage:
                warn(f"{path}, byte {damage.offset}: {damage.problem}.")
            yield parsed.evidence
            if raw.seekable():
                advance(raw.tell() - counted)
                counted = raw.tell()
    # Ending what is left, as a trial, shows whether it is blank, the start of an event, or something else.
    trial, ended = copy.deepcopy(state), unparsed + _TERMINATOR
    is_damaged = bool(parse_log(formats, ended, trial, zone, modified).damage) or trial.is_no_log
    is_one_event = trial.events == state.events + 1 and not is_damaged
    is_cut = is_damaged or trial.events > state.events or trial.offset < state.offset + len(unparsed)
    if state.is_no_log or (is_cut and not state.events and not is_one_event):
        raise UsageError(f"{path} is not an HTCondor user log. Give the file that `log =` names in the submit file.")
    if is_cut:
        warn(f"{path} ends in the middle of an event, which was left out.")
    if state.contradicting_offset is not None:
        warn(f"{path} seems to be in UTC{state.contradicting_offset / 3600:+g}. Name its zone with --timezone.")
    if state.is_year_guessed or guessed_end:
        year = datetime.fromtimestamp(state.last_time, zone).year
        warn(f"The dates in {path} have no year. That it ends in {year} is a guess from the file's own date.")


def _guessed_end(file: BinaryIO, formats: Sequence[LogFormat], zone: tzinfo, modified: float) -> float | None:
    """Returns the time of the last event in a log of several chunks, if its year must be guessed.

    The first chunk must be given a year in which the last one fits too.
    """
    size = os.fstat(file.fileno()).st_size
    if size <= CHUNK_BYTES:
        return None
    state, end = ParseState(), os.pread(file.fileno(), _END_BYTES, size - _END_BYTES)
    parse_log(formats, end.partition(_TERMINATOR)[2], state, zone, modified)
    return state.last_time if state.is_year_guessed else None


def warn_of_ids_without_status(ids: Collection[str], warn: Callable[[str], None]) -> None:
    """Says why these ids, if there are any, are not among the jobs though the logs have events of them."""
    if ids:
        named = ", ".join(sorted(ids, key=id_order)[:_IDS_NAMED]) + (" and more" if len(ids) > _IDS_NAMED else "")
        warn(f"Read events for {named}, but none that gives a status. The rest may be in an earlier part of the log.")


class LogReplay:
    """Works out the events and the jobs of some log files in memory, with no store."""

    def __init__(self, zone: tzinfo, warn: Callable[[str], None], advance: Callable[[int], None]) -> None:
        """The arguments are those of `read_logs`."""
        self._zone = zone
        self._warn = warn
        self._advance = advance
        self._source_jobs = SourceJobs(FILE_SOURCE, problems=registry.load_backend(registry.DEFAULT_SCHEDULER).problems)
        self._seq = itertools.count(1)

    def events(self, paths: Sequence[Path]) -> Iterator[Event]:
        """Reads the files, and yields their transitions."""
        for origin, evidence in read_logs(paths, self._zone, self._warn, self._advance):
            self._source_jobs.apply_log_events(evidence, origin)
            yield from self._take_events()
        for tracked, eviction in self._source_jobs.pending_evictions():
            self._source_jobs.confirm_eviction(tracked, eviction)
        yield from self._take_events()
        warn_of_ids_without_status(self._source_jobs.ids_without_status, self._warn)

    def jobs(self) -> list[Job]:
        """Returns the jobs as they stand after `events`."""
        known = self._source_jobs.jobs
        return [with_bare_command(to_job(tracked)) for job in sorted(known, key=id_order) for tracked in known[job]]

    def _take_events(self) -> Iterator[Event]:
        for event in map(to_event, self._source_jobs.take_changes().transitions):
            event.seq = next(self._seq)
            event.id = f"replay:{event.seq}"
            yield with_bare_command(event)
