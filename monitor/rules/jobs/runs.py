"""Works out what a job has held and used on each host, and when. Totals of use are added up from these runs."""

from msgspec import Struct
from msgspec.structs import replace

from monitor.model.status import FINAL, Cause, JobStatus
from monitor.rules.jobs.table import ON_A_SLOT
from monitor.rules.jobs.tracked import TrackedAttempt, TrackedJob

# Stands for the start of a job that is still waiting for its first.
NOT_YET = 1e11


class RunFlags:
    """The bits that say what is not known of a job's runs, and what has not ended. They are stored."""

    NO_TIME = 1
    NO_CORES = 2
    NO_CPU_TIME = 4
    NO_MEMORY_REQUEST = 8
    NO_MEMORY_USE = 16
    NO_WAIT = 32
    NEVER_RAN = 64
    WAITING = 128
    RUNNING = 256


class Loss:
    """Why a run was cut short. These are plain numbers, as an enum is slow to store."""

    NONE = 0
    # The job was held, or it exited and the scheduler queued it again.
    FAILURE = 1
    EVICTION = 2


class Run(Struct, gc=False):
    """One attempt of a job on one of its hosts. What is not known is None."""

    host: str | None
    # Only a job's first run has it: when the job began to wait for that.
    queued_at: float | None
    started_at: float
    # None while it lasts.
    ended_at: float | None
    is_last: int = 0
    loss: int = Loss.NONE
    # How long it held its slot by the scheduler's account, which is taken to be spread evenly from start to end.
    seconds: float | None = None
    cores: int | None = None
    gpus: int | None = None
    cpu_seconds: float | None = None
    requested_memory_bytes: int | None = None
    memory_bytes: int | None = None
    # The figures are those of the whole attempt, which had this many hosts.
    host_count: int = 1


_LOSSES: dict[Cause | None, int] = {
    Cause.HELD: Loss.FAILURE,
    # A hold that is released at once is logged only as the release.
    Cause.RELEASED: Loss.FAILURE,
    Cause.RETRIED: Loss.FAILURE,
    Cause.EVICTED: Loss.EVICTION,
    Cause.INTERRUPTED: Loss.EVICTION,
    # A poll saw that it had left its slot, and nothing says why.
    Cause.OBSERVED: Loss.EVICTION,
}
# A running job that took longer to get its input is counted from when it got its slot.
_QUICK_START_SECONDS = 5
_OVER = FINAL | {JobStatus.MISSING}
_NOT_WAITING = _OVER | ON_A_SLOT
# A run, with all of its hosts.
_Stay = tuple[Run, tuple[str, ...]]


def is_plain(job: TrackedJob) -> bool:
    """Returns whether a job has yet to start, or is in its first attempt or ended with it, on one host. Most are plain.

    Of a plain job, `started_at` says whether it has started and `wall_seconds` whether it has ended.
    """
    attempts, started_at = job.attempts, job.started_at
    if job.submitted_at is None or job.accounted_runs:
        return False
    if not attempts:
        return job.status not in _NOT_WAITING and not job.starts and started_at is None and job.wall_seconds is None
    attempt = attempts[0]
    if len(attempts) > 1 or job.starts > 1 or started_at is None or job.hosts != (attempt.host,):
        return False
    if job.wall_seconds is None:
        return job.status in ON_A_SLOT and started_at - attempt.started_at <= _QUICK_START_SECONDS
    return started_at <= job.since == attempt.ended_at and job.status in FINAL and attempt.request is None


def runs_of(job: TrackedJob) -> tuple[list[Run], int]:
    """Returns a job's runs in their order, and its `RunFlags`. A job that never ran has one run, of no length."""
    flags = RunFlags.NO_WAIT if job.submitted_at is None else 0
    if job.shares_id and job.accounted_runs:
        job = _without_earlier_submissions(job)
    stays = _stays(job)
    if stays:
        runs = [run for run, _ in stays]
        flags |= _add_times(job, runs) | _add_cpu_times(job, runs) | _lacking(runs)
        runs = _by_host(job, stays)
    elif job.status in _OVER:
        # Nothing says when a missing job left the queue.
        flags |= RunFlags.NEVER_RAN | (0 if job.status in FINAL else RunFlags.NO_WAIT)
        runs = [Run(None, None, job.since, job.since, is_last=1)]
    else:
        flags |= RunFlags.NEVER_RAN | RunFlags.WAITING
        runs = [Run(None, None, NOT_YET, NOT_YET)]
    if not flags & RunFlags.NO_WAIT:
        submitted = job.accounted_runs[0].submitted_at if job.accounted_runs else None
        runs[0].queued_at = min(job.first_seen_at, submitted or NOT_YET, runs[0].started_at)
    return runs, flags


def _without_earlier_submissions(job: TrackedJob) -> TrackedJob:
    """A job that is requeued after its end was reported is a new one to us, but its history has the old one's runs."""
    earlier = [run for run in job.accounted_runs if run.started_at < job.first_seen_at >= run.ended_at]
    own = tuple(run for run in job.accounted_runs if run not in earlier)
    left = {host for run in earlier for host in run.hosts}
    left -= {*(host for run in own for host in run.hosts), *(attempt.host for attempt in job.attempts)}
    return replace(
        job,
        accounted_runs=own,
        starts=job.starts - len(earlier),
        hosts=tuple(host for host in job.hosts if host not in left),
        wall_seconds=_less(job.wall_seconds, sum(run.seconds for run in earlier)),
        cpu_seconds=_less(job.cpu_seconds, sum(run.cpu_seconds or 0 for run in earlier)),
    )


def _less(total: int | None, part: float) -> int | None:
    return total if total is None or total < round(part) else total - round(part)


def _stays(job: TrackedJob) -> list[_Stay]:
    """Returns the stays in their order. One whose length is not known has no `seconds`, and perhaps no end."""
    stays = [_of_attempt(job, each) for each in job.attempts]
    for each in job.accounted_runs:
        # The scheduler's own account replaces whatever polls saw of the same run.
        until = max(each.ended_at, each.started_at + 1)
        stays = [stay for stay in stays if not each.started_at <= stay[0].started_at < until]
    for each in job.accounted_runs:
        loss = Loss.EVICTION if each.is_requeued else Loss.NONE
        run = Run(None, None, each.started_at, each.ended_at, 0, loss, each.seconds)
        _set_request(run, job, each.request)
        run.cpu_seconds, run.memory_bytes = each.cpu_seconds, each.memory_bytes or job.memory_bytes or None
        stays.append((run, each.hosts))
    if job.accounted_runs:
        stays.sort(key=lambda stay: stay[0].started_at)
    # One more stay stands for all that nobody saw: between two polls, or before the attempts that are kept.
    if job.starts > len(stays) or (not stays and (job.wall_seconds or job.started_at or job.status in ON_A_SLOT)):
        began = job.since - (job.wall_seconds or 0) if job.started_at is None else job.started_at
        unseen = TrackedAttempt(min(began, stays[0][0].started_at) if stays else began)
        unseen.cause = Cause.OBSERVED if stays else None
        stays.insert(0, _of_attempt(job, unseen))
    if stays and (job.starts <= 1 == len(stays) or (job.requested_nodes or 1) > len(stays[-1][1]) > 0):
        # An attempt names only the first of its hosts.
        earlier = {host for _, hosts in stays[:-1] for host in hosts}
        run, hosts = stays[-1]
        stays[-1] = run, tuple(dict.fromkeys([*hosts, *(host for host in job.hosts if host not in earlier)]))
    return stays


def _of_attempt(job: TrackedJob, attempt: TrackedAttempt) -> _Stay:
    began, ended = attempt.started_at, attempt.ended_at
    loss = _LOSSES.get(attempt.cause, Loss.NONE)
    run = Run(None, None, began, ended, 0, loss, None if ended is None else ended - began)
    _set_request(run, job, attempt.request)
    run.cpu_seconds, run.memory_bytes = attempt.cpu_seconds, attempt.memory_bytes or job.memory_bytes or None
    return run, (attempt.host,) if attempt.host else ()


def _set_request(run: Run, job: TrackedJob, request: tuple[int | None, int | None, int | None] | None) -> None:
    cores, run.gpus, memory = request or (None, job.requested_gpus, None)
    run.cores = cores or job.requested_cpus or (1 if job.is_task else None)
    run.requested_memory_bytes = memory or job.requested_memory_bytes or None


def _add_times(job: TrackedJob, runs: list[Run]) -> int:
    """Gives each run its end and its length, from the job's total where it has none. Returns the flags."""
    last, flags = runs[-1], 0
    last.is_last = 1
    if job.status in ON_A_SLOT and last.ended_at is None:
        flags, ended = RunFlags.RUNNING, runs[:-1]
    else:
        ended = runs
        if job.status in FINAL and last.loss == Loss.EVICTION and (last.ended_at or 0) >= job.since:
            # What took it off its slot was its end.
            last.loss = Loss.NONE
    for run, latest in zip(ended, [*(run.started_at for run in runs[1:]), job.since], strict=False):
        if run.seconds is None or (run.ended_at or 0) > latest:
            run.started_at, run.ended_at = min(run.started_at, latest), latest
            run.seconds = run.seconds and min(run.seconds, latest - run.started_at)
    measured = sum(run.seconds or 0 for run in ended)
    rest = (job.wall_seconds or 0) - measured
    if unmeasured := [run for run in ended if run.seconds is None]:
        rooms = [(run.ended_at or 0) - run.started_at or 1 for run in unmeasured]
        for run, room in zip(unmeasured, rooms, strict=True):
            run.seconds = max(rest, 0) * room / sum(rooms)
            if rest <= 0:
                run.ended_at = run.started_at
        return flags | (RunFlags.NO_TIME if rest <= 0 else 0)
    # The scheduler's total includes a start that no log shows. With no history it may be of the last run alone.
    is_of_all = len(runs) == 1 or (job.accounted_runs and job.accounted_runs[-1].started_at == last.started_at)
    if not flags and job.wall_seconds is not None and (rest > 0 or (is_of_all and job.status in FINAL)):
        for run in runs:
            run.seconds = job.wall_seconds * ((run.seconds or 0) / measured if measured else 1 / len(runs))
    return flags


def _add_cpu_times(job: TrackedJob, runs: list[Run]) -> int:
    """Shares out the CPU time that the job has and no run accounts for. Returns the flags."""
    unmeasured = [run for run in runs if run.cpu_seconds is None]
    rest = (job.cpu_seconds or 0) - sum(run.cpu_seconds or 0 for run in runs)
    if unmeasured and (job.cpu_seconds is None or (rest <= 0 and len(unmeasured) < len(runs))):
        return RunFlags.NO_CPU_TIME
    takers = unmeasured or runs[-1:]
    lengths = [max(job.last_evidence_at - run.started_at if run.seconds is None else run.seconds, 1) for run in takers]
    for run, length in zip(takers, lengths, strict=True):
        run.cpu_seconds = (run.cpu_seconds or 0) + max(rest, 0) * length / sum(lengths)
    return 0


def _lacking(runs: list[Run]) -> int:
    flags = 0
    for run in runs:
        if run.cores is None:
            flags |= RunFlags.NO_CORES
        if run.requested_memory_bytes is None:
            flags |= RunFlags.NO_MEMORY_REQUEST
        if run.memory_bytes is None:
            flags |= RunFlags.NO_MEMORY_USE
    return flags


def _by_host(job: TrackedJob, stays: list[_Stay]) -> list[Run]:
    """Divides each stay among its hosts. A host of the job that no stay has gets a run of no length."""
    runs, placed = list[Run](), set[str]()
    for run, hosts in stays:
        placed.update(hosts)
        if len(hosts) > 1:
            run.host_count = len(hosts)
            runs += (replace(run, host=host) for host in hosts)
        else:
            run.host = hosts[0] if hosts else None
            runs.append(run)
    began = runs[-1].started_at
    return runs + [Run(host, None, began, began, seconds=0) for host in job.hosts if host not in placed]
