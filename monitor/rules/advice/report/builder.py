"""A report on some jobs, from their records and their events."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from monitor.model.records import TRANSITION, Event, Job
from monitor.model.report import BatchReport, Report
from monitor.model.status import JobStatus
from monitor.rules.advice.report import incidents, resources, timeline
from monitor.rules.verdicts.outcome import DAGMAN_LOG, JobKey, job_key


class ReportBuilder:
    """Events may be of other jobs too, and may be lacking, as after pruning."""

    def __init__(self) -> None:
        self.jobs: list[Job] = []
        self.unmade = 0
        self._steps: defaultdict[JobKey, list[timeline.Step]] = defaultdict(list)
        self._holds: defaultdict[JobKey, list[Event]] = defaultdict(list)

    def note(self, event: Event) -> None:
        if event.type == TRANSITION and event.job and event.submission and event.to:
            job = event.source, event.job, event.submission
            self._steps[job].append((event.time.timestamp(), event.to))
            if event.to is JobStatus.HELD:
                self._holds[job].append(event)

    def dagmen(self) -> list[Job]:
        named = {(job.source, job.dag) for job in self.jobs if job.dag}
        return [job for job in self.jobs if (job.source, job.job) in named or (job.log or "").endswith(DAGMAN_LOG)]

    def work(self) -> list[Job]:
        """A DAGMan job only waits for its nodes, so its exit code, times and use say nothing of theirs."""
        dagmen = set(map(id, self.dagmen()))
        return [job for job in self.jobs if id(job) not in dagmen]

    def report(self) -> Report:
        jobs, work = self.jobs, self.work()
        name = incidents.namer(jobs)
        counts: Mapping[str, int] = Counter[str](job.status for job in jobs) + Counter(unmaterialized=self.unmade)
        holds = [hold for job in jobs for hold in incidents.holds_of(job, self._holds.get(job_key(job), []))]
        over_time = timeline.of((job, self._steps.get(job_key(job), [])) for job in jobs)
        batches = defaultdict(list)
        for job in work:
            batches[job.batch].append(job)
        overall = resources.of(work)
        return Report(
            total=sum(counts.values()),
            counts={str(status): count for status, count in counts.items()},
            began_at=over_time.times[0] if jobs else None,
            changed_at=over_time.times[-1] if jobs else None,
            dags={name(job): job.status for job in self.dagmen()},
            failures=incidents.by_cause(incidents.ends(work, JobStatus.FAILED), name)
            + incidents.failed_dags(self.dagmen(), name),
            holds=incidents.by_cause(holds, name),
            removals=incidents.by_cause(incidents.ends(jobs, JobStatus.REMOVED), name),
            hosts=incidents.by_host(work, holds),
            queue_seconds=resources.spread(map(resources.queue_seconds, work)),
            run_seconds=overall.wall_seconds.used,
            slot_seconds=sum(map(resources.slot_seconds, work)),
            lost=incidents.losses(work),
            resources=overall,
            batches=[
                BatchReport(
                    name=batch,
                    total=len(members),
                    counts=dict(Counter(str(job.status) for job in members)),
                    resources=overall if len(batches) == 1 else resources.of(members),
                )
                for batch, members in sorted(batches.items(), key=lambda pair: -len(pair[1]))
            ],
            timeline=over_time,
        )
