"""Holds the transitions of many jobs in a few bytes each, until the report comes to each one's job."""

from array import array
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.records import Event, Job, Problem
from monitor.model.status import JobStatus
from monitor.rules.jobs.table import ON_A_SLOT

_NO_TRANSITION = -1


class Change(NamedTuple):
    """What a report needs of a transition, other than its job and its time. Only a hold has more than a status."""

    status: JobStatus
    was_on_a_slot: bool = False
    # Without its advice, which names the job, so that many holds share one record.
    problem: Problem | None = None


class TransitionIndex:
    """A hash table from a job to its transitions. It is made of arrays, as a dict of lists takes six times the room.

    Transitions are numbered as they come. Each bucket has the number of its latest, which leads to the one before.
    """

    def __init__(self, expected_jobs: int) -> None:
        self._latest_in_bucket = array("i", [_NO_TRANSITION]) * max(expected_jobs, 1024)
        self._earlier_in_bucket = array("i")
        self._job_hashes = array("q")
        self._times = array("d")
        self._change_numbers = array("i")
        # Each distinct change is kept once.
        self._changes: list[Change] = []
        self._number_of_change: dict[Change, int] = {}

    def add(self, event: Event) -> None:
        """Takes in one transition. A job's must come in the order that they happened."""
        assert event.to
        change = Change(event.to)
        if event.to is JobStatus.HELD:
            problem = event.problem and replace(event.problem, advice=None, advice_command=None)
            change = Change(event.to, event.from_ in ON_A_SLOT, problem)
        if change not in self._number_of_change:
            self._number_of_change[change] = len(self._changes)
            self._changes.append(change)
        job_hash = hash((event.source, event.job, event.submission))
        bucket = job_hash % len(self._latest_in_bucket)
        self._earlier_in_bucket.append(self._latest_in_bucket[bucket])
        self._latest_in_bucket[bucket] = len(self._times)
        self._job_hashes.append(job_hash)
        self._times.append(event.time.timestamp())
        self._change_numbers.append(self._number_of_change[change])

    def of_job(self, job: Job) -> list[tuple[float, Change]]:
        """Returns the time and the change of each of a job's transitions, oldest first."""
        job_hash = hash((job.source, job.job, job.submission))
        number = self._latest_in_bucket[job_hash % len(self._latest_in_bucket)]
        found = []
        while number != _NO_TRANSITION:
            if self._job_hashes[number] == job_hash:
                found.append((self._times[number], self._changes[self._change_numbers[number]]))
            number = self._earlier_in_bucket[number]
        return found[::-1]
