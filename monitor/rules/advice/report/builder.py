"""Builds a report from a stream of transitions and then of jobs, keeping totals rather than records."""

import copy
from collections import Counter, defaultdict
from collections.abc import Container

from msgspec import UNSET

from monitor.model.records import Event, Job
from monitor.model.report import BatchReport, Report
from monitor.model.status import JobStatus
from monitor.rules.advice.report import incidents, resources
from monitor.rules.advice.report.plot_data import PlotDataBuilder
from monitor.rules.advice.report.timeline import TimelineBuilder
from monitor.rules.advice.report.transitions import TransitionIndex
from monitor.rules.verdicts.outcome import DAGMAN_LOG


class ReportBuilder:
    """Takes every transition, then every job, and then gives the report.

    `dags` has "source/id" of the DAGMan job of each selected node. The transitions may be of other jobs too, about
    `expected_jobs` in all, and some may be lacking, as after pruning.
    """

    def __init__(self, dags: Container[str], expected_jobs: int) -> None:
        self._dags = dags
        self._transitions = TransitionIndex(expected_jobs)
        self._counts: Counter[str] = Counter()
        self._sources: set[str] = set()
        self._dagman_statuses: dict[tuple[str, str], JobStatus] = {}
        self._failures = incidents.CauseTotals()
        self._dagman_failures = incidents.CauseTotals()
        self._holds = incidents.CauseTotals()
        self._removals = incidents.CauseTotals()
        self._hosts = incidents.HostTotals()
        self._lost_time = incidents.LostTimeTotals()
        self._queue_seconds: resources.ValueCounts = {}
        self._slot_seconds: float = 0
        self._resources = resources.ResourceTotals()
        self._batch_resources: dict[str | None, resources.ResourceTotals] = {}
        self._batch_counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
        self._timeline = TimelineBuilder()
        self._plots = PlotDataBuilder()

    def add_transition(self, event: Event) -> None:
        """Takes in one transition, before any job."""
        self._transitions.add(event)

    def add_job(self, job: Job) -> None:
        """Takes in one job."""
        transitions = self._transitions.of_job(job)
        self._counts[job.status.value] += 1
        self._sources.add(job.source)
        self._timeline.add(job, [(time, change.status) for time, change in transitions])
        if holds := incidents.holds_of(job, transitions):
            self._holds.add(job, holds)
            self._hosts.add_holds(holds)
        if job.status is JobStatus.REMOVED:
            self._removals.add(job, [incidents.current_incident(job, incidents.removal_host(job))])
        if f"{job.source}/{job.job}" in self._dags or (job.log or "").endswith(DAGMAN_LOG):
            self._add_dagman(job)
        else:
            self._add_work(job)

    def _add_dagman(self, job: Job) -> None:
        """A DAGMan job only waits for its nodes, so its exit code, host, times and use say nothing of theirs."""
        self._dagman_statuses[job.source, job.job] = job.status
        if job.status is JobStatus.FAILED:
            self._dagman_failures.add(job, [incidents.current_incident(job, None)])

    def _add_work(self, job: Job) -> None:
        if job.status is JobStatus.FAILED:
            self._failures.add(job, [incidents.current_incident(job, incidents.last_host(job))])
        self._hosts.add_attempts(job)
        self._lost_time.add(job)
        resources.count_value(self._queue_seconds, resources.queue_seconds(job))
        self._slot_seconds += resources.slot_seconds(job)
        self._add_use(job)
        self._batch_counts[job.batch][job.status.value] += 1
        self._plots.add(job)

    def _add_use(self, job: Job) -> None:
        """Most reports are of one batch. Its totals are the overall ones, until a job of another batch comes."""
        if not self._batch_resources:
            self._batch_resources[job.batch] = self._resources
        elif job.batch not in self._batch_resources:
            if len(self._batch_resources) == 1:
                self._resources = copy.deepcopy(self._resources)
            self._batch_resources[job.batch] = resources.ResourceTotals()
        self._batch_resources[job.batch].add(job)
        if len(self._batch_resources) > 1:
            self._resources.add(job)

    def report(self, unmade: int, with_plots: bool) -> Report:
        """Returns the report. `unmade` is how many more jobs the selected job factories have yet to make."""
        with_source = len(self._sources) > 1
        counts = self._counts + Counter({JobStatus.UNMATERIALIZED.value: unmade})
        timeline, overall = self._timeline.timeline(), self._resources.resources()
        batches = [
            BatchReport(
                name=name, total=each.total(), counts=dict(each), resources=self._batch_resources[name].resources()
            )
            for name, each in self._batch_counts.items()
        ]
        return Report(
            total=counts.total(),
            counts=dict(counts),
            began_at=timeline.times[0] if timeline.times else None,
            changed_at=timeline.times[-1] if timeline.times else None,
            dags={
                f"{source}/{job}" if with_source else job: status
                for (source, job), status in self._dagman_statuses.items()
            },
            failures=self._failures.summaries(with_source) + self._dagman_failures.summaries(with_source, "DAGMan: "),
            holds=self._holds.summaries(with_source),
            removals=self._removals.summaries(with_source),
            hosts=self._hosts.summaries(),
            queue_seconds=resources.distribution(self._queue_seconds),
            run_seconds=overall.wall_seconds.used,
            slot_seconds=self._slot_seconds,
            lost=self._lost_time.summaries(),
            resources=overall,
            batches=sorted(batches, key=lambda batch: -batch.total),
            timeline=timeline,
            plots=self._plots.plot_data() if with_plots else UNSET,
        )
