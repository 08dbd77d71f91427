"""What the queue and accounting say together, by listing jobs and by leaving them out."""

from collections.abc import Iterator, Mapping

import structlog
from msgspec import Struct, field

from monitor.model.ids import split_id
from monitor.model.observations import Observation
from monitor.model.records import Job
from monitor.model.status import FINAL, Cause, JobStatus
from monitor.model.text import printable
from monitor.schedulers.slurm.observations import Runs, adds_nothing, are_of, global_id, observe, submitted_at
from monitor.schedulers.slurm.records import SlurmRecord

# A job that has left the queue while accounting calls it alive is given this long. Some records never get their end.
RUNAWAY_SECONDS = 300
# A task that was last seen longer ago than this may have run, and had its record purged.
PURGE_SECONDS = 86400


class Answer(Struct, kw_only=True):
    now: int
    # The time of the last poll that was applied.
    follows: int
    known: Mapping[str, Job]
    queue: Mapping[str, SlurmRecord]
    # The known jobs that are not in the queue.
    absent: list[Job]
    history: Mapping[str, list[Runs]] = field(default_factory=dict)
    # Jobs that ended before this have been read already.
    since: int
    # Accounting is down, or has not been back for long.
    is_behind: bool = False


class AnswerMerger:
    def __init__(self) -> None:
        self._unknown_states: set[str] = set()
        # For each absent job, the last poll before it was missed.
        self._last_seen: dict[str, int] = {}
        # Both tools go on listing an ended job for minutes. This is what they said of each at the last poll.
        self._ends: dict[str, object] = {}
        self._ends_at = 0

    def read(self, answer: Answer) -> tuple[list[Observation], set[str]]:
        """The ads, and the ids of jobs that are not to be missed though they have none."""
        told = self._ends if self._ends_at == answer.follows else {}
        ads, ends, unchanged = [], dict[str, object](), set()
        for job in answer.queue.keys() | answer.history.keys():
            said = queued, candidates = answer.queue.get(job), answer.history.get(job, [])
            if job not in answer.known and told.get(job) == said:
                ends[job] = said
            elif queued and not candidates and adds_nothing(queued, answer.known.get(job)):
                unchanged.add(job)
            else:
                for record, runs, via in _telling(answer, job):
                    if seen := observe(record, runs, via, answer.known.get(job), answer.now):
                        ads.append(seen)
                        if seen.status in FINAL and record.submitted == _last_submitted(queued, candidates):
                            ends[job] = said
                    else:
                        unchanged.add(job)
                        self._note_state(record)
        self._ends, self._ends_at = ends, answer.now
        cancelled, awaited = self._explain_absences(answer)
        return ads + cancelled, unchanged | awaited

    def _note_state(self, record: SlurmRecord) -> None:
        if not record.meaning and record.state not in self._unknown_states:
            self._unknown_states.add(record.state)
            structlog.get_logger().warning("a job has an unknown state", state=printable(record.state), job=record.job)

    def _explain_absences(self, answer: Answer) -> tuple[list[Observation], set[str]]:
        """The cancelled tasks, and the jobs whose end accounting may yet tell. Others are on their way to `missing`."""
        now, history = answer.now, answer.history
        self._last_seen = {job.job: self._last_seen.get(job.job, answer.follows) for job in answer.absent}
        cancelled, awaited = [], set()
        arrays = {(split_id(job)[0], runs[0].submitted) for job, each in history.items() for runs in each if "_" in job}
        for job in answer.absent:
            runs = next((runs for runs in history.get(job.job, []) if _may_be(job, runs)), None)
            if runs and runs[-1].is_over:
                continue
            unseen = now - self._last_seen[job.job]
            never_ran = not (runs or job.starts) and unseen < PURGE_SECONDS and job.status is not JobStatus.MISSING
            if answer.is_behind or (runs and unseen < RUNAWAY_SECONDS):
                awaited.add(job.job)
            elif never_ran and (split_id(job.job)[0], submitted_at(job)) in arrays:
                cancelled.append(_cancelled(job, now))
        return cancelled, awaited


def _telling(answer: Answer, job: str) -> Iterator[tuple[SlurmRecord, Runs, str]]:
    """The queue has the last word on a job that it lists: accounting also shows ends that a requeue has undone."""
    queued, candidates, known = answer.queue.get(job), answer.history.get(job, []), answer.known.get(job)
    if queued:
        yield queued, next((runs for runs in candidates if are_of(runs, queued)), []), "queue"
    for runs in candidates:
        last = runs[-1]
        # One that was submitted during this poll may be in the queue by now.
        is_gone = last.submitted < answer.now and not (queued and are_of(runs, queued))
        is_news = (last.ended or 0) >= answer.since or (known and _may_be(known, runs))
        if is_gone and is_news and (last.is_over or not last.meaning):
            yield last, runs, "history"


def _last_submitted(queued: SlurmRecord | None, candidates: list[Runs]) -> int:
    return (queued or candidates[-1][-1]).submitted


def _may_be(job: Job, runs: Runs) -> bool:
    """Not if they were over before it was submitted, nor if they are of a job that was submitted after it."""
    submitted = submitted_at(job)
    return runs[-1].submitted >= submitted and (runs[0].submitted <= submitted or runs[0].restarts != 0)


def _cancelled(task: Job, now: int) -> Observation:
    """Slurm takes a waiting task that is cancelled out of its array's record, and gives it none of its own."""
    return Observation(
        job=task.job,
        time=now,
        via="history",
        cause=Cause.OBSERVED,
        status=JobStatus.REMOVED,
        reason="cancelled",
        submitted=submitted_at(task),
        global_id=global_id(task.job, submitted_at(task)),
    )
