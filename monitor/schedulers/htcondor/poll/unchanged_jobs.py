"""Leave out of a poll the jobs that have only waited since the last one, which are most of a large queue.

No attribute dates every change to an ad, so the time of a job's status is not trusted alone. The schedd also counts
the jobs that it leaves out, and sends those that do not look like most others. Each ad is sent in its turn regardless.
"""

import math
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from monitor.schedulers.htcondor.ads import Ad
from monitor.schedulers.htcondor.classads import number, text, timestamp

# How many waiting jobs each poll takes in turn. A queue with no more than this is always read whole.
ADS_IN_TURN = 1000
# With the names that `condor_q -totals` counts them under. It counts the scheduler universe apart.
_STATUSES = {1: "Idle", 4: "Completed", 5: "Held"}
_SCHEDULER_UNIVERSE = 7
# A change is dated a moment before it shows in the queue.
_LAG_SECONDS = 5
# What people change with condor_qedit. A request can be an expression, so it is compared as it is written.
_REQUESTS, _LABELS = ("RequestCpus", "RequestGPUs", "RequestMemory", "RequestDisk"), ("JobBatchName", "AcctGroup")
_LOOK = ',"|",'.join(["JobStatus", *(f"unparse({name})" for name in _REQUESTS), *(f'{name}?:""' for name in _LABELS)])
_MOST_LOOKS, _LEAST_ALIKE = 32, 50


class _Job(NamedTuple):
    turn: int
    status: int
    look: str | None


class WaitingJobs(NamedTuple):
    """What a poll leaves for the next: the watched owners' jobs that have waited since before a time."""

    before: int = 0
    jobs: dict[str, _Job] = {}  # noqa: RUF012
    polls: int = 0

    def constraint(self) -> str:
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
        self._turns = max(1, math.ceil(min(self._counted.total(), len(last.jobs)) / ADS_IN_TURN))
        self._turn = last.polls % self._turns
        looks = Counter(job.look for job in last.jobs.values())
        usual = [look for look, count in looks.most_common(_MOST_LOOKS) if look and count >= _LEAST_ALIKE]
        # Where jobs are too unlike to compare, an edit shows in the job's turn.
        self._usual = usual if looks.total() - sum(looks[look] for look in usual) <= ADS_IN_TURN else []

    def constraint(self) -> str | None:
        """None if it is nothing."""
        if self._turns == 1:
            return None
        looks = ",".join(f'"{look}"' for look in self._usual)
        is_usual = f" && identicalMember(strcat({_LOOK}), {{{looks}}})" if looks else ""
        return f"{self._last.constraint()} && (ClusterId + ProcId) % {self._turns} != {self._turn}{is_usual}"

    def account_for(self, queue: list[Ad], history: list[Ad], began: int) -> tuple[set[str], WaitingJobs] | None:
        """The jobs that were left out, and what the next poll needs. None if the schedd's count tells otherwise."""
        last, listed, usual = self._last, {_id(ad): ad for ad in (*queue, *history)}, set(self._usual)
        omitted = {
            name: job
            for name, job in last.jobs.items()
            if job.turn % self._turns != self._turn and name not in listed and (not usual or job.look in usual)
        }
        if self._turns > 1:
            known = Counter(job.status for job in (*omitted.values(), *self._waiting(queue, last.before).values()))
            moved = [name for name, ad in listed.items() if (timestamp(ad, "EnteredCurrentStatus") or 0) >= began]
            # These may have been counted just before they moved.
            unsure = Counter(last.jobs[name].status for name in moved if name in last.jobs)
            if not known <= self._counted <= known + unsure:
                return None
        before = max(began - _LAG_SECONDS, 0)
        return set(omitted), WaitingJobs(before, omitted | self._waiting(queue, before), last.polls + 1)

    def _waiting(self, queue: list[Ad], before: int) -> dict[str, _Job]:
        return {
            _id(ad): _Job((number(ad, "ClusterId") or 0) + (number(ad, "ProcId") or 0), status, _look(ad))
            for ad in queue
            if (status := number(ad, "JobStatus") or 0) in _STATUSES
            and (timestamp(ad, "EnteredCurrentStatus") or before) < before
            and (timestamp(ad, "JobMaterializeDate") or 0) < before
            and number(ad, "JobUniverse") != _SCHEDULER_UNIVERSE
            and (self._owners is None or text(ad, "Owner") in self._owners)
        }


def _id(ad: Ad) -> str:
    return f"{ad.get('ClusterId')}.{ad.get('ProcId')}"


def _look(ad: Ad) -> str | None:
    """What the schedd makes of _LOOK, or None where that can't be told or safely quoted."""
    values = tuple(ad.get(name, "") for name in ("JobStatus", *_REQUESTS, *_LABELS))
    return _spelled(values) if all(type(value) in (int, str) for value in values) else None


@lru_cache(maxsize=1024)
def _spelled(values: tuple[int | str, ...]) -> str | None:
    look = "|".join(str(value).removeprefix("/Expr(").removesuffix(")/") for value in values)
    return look if look.isprintable() and len(look) < 1000 and not set(look) & set('"\\\ufffd') else None
