"""Leaves out of a poll the jobs that have only waited since the last one, which are most of a large queue.

No attribute dates every change to an ad, so the time of a job's status is not trusted alone. The schedd also counts
the jobs that it leaves out, and sends those whose fingerprint is unlike most others. Besides, the jobs are dealt into
buckets by their ids, and each poll reads one bucket whole.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from monitor.schedulers.htcondor.ads import Ad
from monitor.schedulers.htcondor.classads import number, text, timestamp

# How many waiting jobs each poll reads regardless. A queue with no more than this is always read whole.
ADS_PER_BUCKET = 1000
# With the names that `condor_q -totals` counts them under. It counts the scheduler universe apart.
_STATUSES = {1: "Idle", 4: "Completed", 5: "Held"}
_SCHEDULER_UNIVERSE = 7
# A change is dated a moment before it shows in the queue.
_LAG_SECONDS = 5
# What people change with condor_qedit. A request can be an expression, so it is compared as it is written.
_REQUESTS = ("RequestCpus", "RequestGPUs", "RequestMemory", "RequestDisk")
_LABELS = ("JobBatchName", "AcctGroup")
_WRITTEN_REQUESTS = ',"|",'.join(f"unparse({name})" for name in _REQUESTS)
# The arguments of strcat() that give a job's fingerprint in the schedd. The requests lose their white space, because
# unparse() spreads a list over several lines and JSON does not. HTCondor 25's default RequestDisk holds a list.
_FINGERPRINT = ',"|",'.join(
    ["JobStatus", f'replaceall("[[:space:]]+",strcat({_WRITTEN_REQUESTS}),"")', *(f'{name}?:""' for name in _LABELS)]
)
# A constraint lists up to this many fingerprints, each shared by at least this many jobs.
_MAX_FINGERPRINTS = 32
_MIN_JOBS_ALIKE = 50


class _WaitingJob(NamedTuple):
    # The sum of its cluster and proc, which picks its bucket.
    id_sum: int
    status: int
    fingerprint: str | None


class WaitingJobs(NamedTuple):
    """What a poll leaves for the next: the watched owners' jobs that have waited since before a time."""

    before: int = 0
    jobs: dict[str, _WaitingJob] = {}  # noqa: RUF012
    polls: int = 0

    def constraint(self) -> str:
        """Returns the expression that selects the jobs which have waited since before that time."""
        statuses = " || ".join(f"JobStatus =?= {status}" for status in _STATUSES)
        # A factory's job inherits its cluster's older time.
        return (
            f"({statuses}) && EnteredCurrentStatus < {self.before} && JobUniverse =!= {_SCHEDULER_UNIVERSE}"
            f" && (JobMaterializeDate >= {self.before}) =!= true"
        )


class SkippedJobs:
    """What one poll leaves out. `totals` is the schedd's count of `last.constraint()`, from before the queue's ads."""

    def __init__(self, last: WaitingJobs, totals: Ad, owners: frozenset[str] | None) -> None:
        self._last, self._owners = last, owners
        self._counted = Counter({status: number(totals, name) or 0 for status, name in _STATUSES.items()})
        self._buckets = max(1, math.ceil(min(self._counted.total(), len(last.jobs)) / ADS_PER_BUCKET))
        self._bucket = last.polls % self._buckets
        fingerprints = Counter(job.fingerprint for job in last.jobs.values())
        usual = [
            fingerprint
            for fingerprint, count in fingerprints.most_common(_MAX_FINGERPRINTS)
            if fingerprint and count >= _MIN_JOBS_ALIKE
        ]
        # Where jobs are too unlike to compare, an edit shows when the job's bucket is read.
        unusual_jobs = fingerprints.total() - sum(fingerprints[fingerprint] for fingerprint in usual)
        self._usual = usual if unusual_jobs <= ADS_PER_BUCKET else []

    def constraint(self) -> str | None:
        """Returns the expression that selects the jobs to leave out, or None if this poll leaves out none."""
        if self._buckets == 1:
            return None
        fingerprints = ",".join(f'"{fingerprint}"' for fingerprint in self._usual)
        is_usual = f" && identicalMember(strcat({_FINGERPRINT}), {{{fingerprints}}})" if fingerprints else ""
        return f"{self._last.constraint()} && (ClusterId + ProcId) % {self._buckets} != {self._bucket}{is_usual}"

    def account_for(self, queue: list[Ad], history: list[Ad], began: int) -> tuple[set[str], WaitingJobs] | None:
        """Returns the ids that were left out and what the next poll needs, or None if the schedd's count disagrees."""
        last, listed, usual = self._last, {_id(ad): ad for ad in (*queue, *history)}, set(self._usual)
        omitted = {
            name: job
            for name, job in last.jobs.items()
            if job.id_sum % self._buckets != self._bucket
            and name not in listed
            and (not usual or job.fingerprint in usual)
        }
        if self._buckets > 1:
            known = Counter(job.status for job in (*omitted.values(), *self._waiting(queue, last.before).values()))
            moved = [name for name, ad in listed.items() if (timestamp(ad, "EnteredCurrentStatus") or 0) >= began]
            # These may have been counted just before they moved.
            unsure = Counter(last.jobs[name].status for name in moved if name in last.jobs)
            if not known <= self._counted <= known + unsure:
                return None
        before = max(began - _LAG_SECONDS, 0)
        return set(omitted), WaitingJobs(before, omitted | self._waiting(queue, before), last.polls + 1)

    def _waiting(self, queue: list[Ad], before: int) -> dict[str, _WaitingJob]:
        return {
            _id(ad): _WaitingJob((number(ad, "ClusterId") or 0) + (number(ad, "ProcId") or 0), status, _fingerprint(ad))
            for ad in queue
            if (status := number(ad, "JobStatus") or 0) in _STATUSES
            and (timestamp(ad, "EnteredCurrentStatus") or before) < before
            and (timestamp(ad, "JobMaterializeDate") or 0) < before
            and number(ad, "JobUniverse") != _SCHEDULER_UNIVERSE
            and (self._owners is None or text(ad, "Owner") in self._owners)
        }


def _id(ad: Ad) -> str:
    return f"{ad.get('ClusterId')}.{ad.get('ProcId')}"


def _fingerprint(ad: Ad) -> str | None:
    """Returns the job's fingerprint as the schedd computes it, or None if it can't be told or safely quoted."""
    values = tuple(ad.get(name, "") for name in ("JobStatus", *_REQUESTS, *_LABELS))
    return _join_values(values) if all(type(value) in (int, str) for value in values) else None


@lru_cache(maxsize=1024)
def _join_values(values: tuple[int | str, ...]) -> str | None:
    written = [str(value).removeprefix("/Expr(").removesuffix(")/") for value in values]
    requests, labels = written[: -len(_LABELS)], written[-len(_LABELS) :]
    fingerprint = "|".join([*(request.replace(" ", "") for request in requests), *labels])
    return (
        fingerprint
        if fingerprint.isprintable() and len(fingerprint) < 1000 and not set(fingerprint) & set('"\\\ufffd')
        else None
    )
