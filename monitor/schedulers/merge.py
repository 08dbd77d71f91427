"""Merges what a scheduler's queue and history list, and what they leave out, into one set of observations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Generic

import structlog
from msgspec import Struct

from monitor.model.observations import Observation
from monitor.model.records import Job
from monitor.model.status import FINAL, JobStatus
from monitor.model.text import printable
from monitor.schedulers.job_records import History, JobRecord, RecordT, submit_time

# A job that has left the queue while the history calls it alive is given this long. Some records never get their end.
RUNAWAY_SECONDS = 300
# A job that was last seen longer ago than this may have run, and had its record purged.
PURGE_SECONDS = 86400


class Listings(Struct, Generic[RecordT], kw_only=True):
    """What the queue and the history listed in one poll, with what was known before it."""

    now: int
    # The time of the last poll that was applied.
    previous_poll: int
    # The jobs that had not ended, by id, and those of them that are no longer in the queue.
    known: Mapping[str, Job]
    absent: list[Job]
    queue: Mapping[str, RecordT]
    history: History[RecordT]
    # Jobs that ended before this time were read by earlier polls.
    read_until: int
    # Whether the history is down, or has not been back for long.
    is_history_behind: bool


class ListingMerger(Generic[RecordT]):
    """Merges the listings of one source, poll after poll. Its two functions are methods of `QueuePoller`."""

    def __init__(
        self,
        observe: Callable[[RecordT, Sequence[RecordT], str, int], Observation | None],
        infer_ends: Callable[[Sequence[Job], Listings[RecordT]], list[Observation]],
    ) -> None:
        self._observe, self._infer_ends = observe, infer_ends
        self._logged_states: set[str] = set()
        # For each absent job, the time of the last poll before it was missed.
        self._last_seen: dict[str, int] = {}
        # Schedulers go on listing an ended job for minutes. These are its records from the last poll, and its time.
        self._ended: dict[str, object] = {}
        self._ended_poll = 0

    def merge(self, listings: Listings[RecordT]) -> tuple[list[Observation], set[str]]:
        """Returns the observations, and the ids of jobs that have none but must not be taken for missing."""
        reported = self._ended if self._ended_poll == listings.previous_poll else {}
        self._ended, self._ended_poll = {}, listings.now
        observations, unchanged = [], set()
        for job in listings.queue.keys() | listings.history.keys():
            known, queued, past = listings.known.get(job), listings.queue.get(job), listings.history.get(job, [])
            if not known and reported.get(job) == (queued, past):
                self._ended[job] = queued, past
                continue
            if known and queued and not past and queued.adds_nothing_to(known):
                unchanged.add(job)
                continue
            for record, runs, via in _records_to_report(listings, job):
                observation = self._observe(record, runs, via, listings.now)
                if observation is None:
                    unchanged.add(job)
                    self._log_state(record)
                    continue
                if known:
                    _fit_to_known(observation, record, known, listings.now)
                observations.append(observation)
                if observation.status in FINAL and record.submitted == (queued or past[-1][-1]).submitted:
                    self._ended[job] = queued, past
        unrecorded, awaited = self._sort_absent(listings)
        return observations + self._infer_ends(unrecorded, listings), unchanged | awaited

    def _log_state(self, record: RecordT) -> None:
        if record.state not in self._logged_states:
            self._logged_states.add(record.state)
            structlog.get_logger().warning("a job has an unknown state", state=printable(record.state), job=record.job)

    def _sort_absent(self, listings: Listings[RecordT]) -> tuple[list[Job], set[str]]:
        """Returns the absent jobs that never ran and have no record, and the ids of those whose end may yet come."""
        self._last_seen = {job.job: self._last_seen.get(job.job, listings.previous_poll) for job in listings.absent}
        unrecorded, awaited = [], set()
        for job in listings.absent:
            runs = next((runs for runs in listings.history.get(job.job, []) if _may_be_of(runs, job)), None)
            if runs and runs[-1].is_over:
                continue
            unseen_seconds = listings.now - self._last_seen[job.job]
            if listings.is_history_behind or (runs and unseen_seconds < RUNAWAY_SECONDS):
                awaited.add(job.job)
            elif not (runs or job.starts) and unseen_seconds < PURGE_SECONDS and job.status is not JobStatus.MISSING:
                unrecorded.append(job)
        return unrecorded, awaited


def _records_to_report(listings: Listings[RecordT], job: str) -> Iterator[tuple[RecordT, list[RecordT], str]]:
    """Yields the latest record of each job with this id, with its runs and with the listing that it is from.

    The queue has the last word on a job that it lists, as a history also shows ends that a requeue has undone.
    """
    known, queued, past = listings.known.get(job), listings.queue.get(job), listings.history.get(job, [])
    if queued:
        yield queued, next((runs for runs in past if _lead_up_to(runs, queued)), []), "queue"
    for runs in past:
        last = runs[-1]
        # One that was submitted during this poll may be in the queue by now.
        has_left = last.submitted < listings.now and not (queued and _lead_up_to(runs, queued))
        is_news = (last.ended or 0) >= listings.read_until or (known and _may_be_of(runs, known))
        if has_left and is_news and (last.is_over or last.status is None):
            yield last, runs, "history"


def _fit_to_known(observation: Observation, record: JobRecord, known: Job, now: int) -> None:
    """Fills in what a record leaves open from the known job: a status that it hides, and the time of a change."""
    if observation.status is JobStatus.RUNNING and known.status is JobStatus.SUSPENDED and record.hides_suspension:
        observation.status = known.status
    if observation.status in FINAL or observation.status is known.status:
        return
    # A record has the times of a submission, a requeue, a start and an end, but of no other change.
    if observation.status is JobStatus.RUNNING:
        is_undated = known.status is JobStatus.SUSPENDED
    else:
        is_undated = observation.status is JobStatus.SUSPENDED or observation.time <= known.since.timestamp()
    if is_undated:
        observation.time = now


def _lead_up_to(runs: list[RecordT], queued: RecordT) -> bool:
    """Returns whether these runs are the queued job's, and not those of an earlier job with its id."""
    return runs[-1].submitted >= queued.submitted or queued.continues(runs[-1])


def _may_be_of(runs: list[RecordT], job: Job) -> bool:
    """Returns False if the runs were over before the job was submitted, or are of a job submitted after it."""
    submitted = submit_time(job)
    return runs[-1].submitted >= submitted and (runs[0].submitted <= submitted or runs[0].restarts != 0)
