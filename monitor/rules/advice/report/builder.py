"""Builds a report from a stream of transitions and then of jobs, keeping totals rather than records."""

import copy
from collections import Counter, defaultdict
from collections.abc import Container, Sequence

from msgspec import UNSET

from monitor.model import run_times
from monitor.model.packs import is_allocation, is_task
from monitor.model.records import Event, Job, Problem
from monitor.model.report import BatchReport, Report
from monitor.model.status import JobStatus
from monitor.rules.advice.report import incidents, resources
from monitor.rules.advice.report.causes import CauseTotals, ProblemTotals
from monitor.rules.advice.report.commands import CommandTotals
from monitor.rules.advice.report.plot_data import PlotDataBuilder
from monitor.rules.advice.report.timeline import TimelineBuilder
from monitor.rules.advice.report.transitions import TransitionIndex

# A batch's name, and the pack if the jobs are tasks.
_BatchKey = tuple[str | None, str | None]


class ReportBuilder:
    """Takes every transition, then every job, and then gives the report.

    The transitions may be of other jobs too, about `expected_jobs` in all, and some may be lacking, as after pruning.
    """

    def __init__(self, expected_jobs: int, named_packs: Container[object] = ()) -> None:
        """An allocation of one of `named_packs` is counted, but its time and use are left to its tasks."""
        self._named_packs = named_packs
        # By pack: how many tasks there were, and how long they have run in all.
        self.task_counts: Counter[str] = Counter()
        self.task_seconds: defaultdict[str, float] = defaultdict(float)
        # By a rerun's pack: the pack that its tasks came from, with which it gets one request for next time.
        self.first_packs: dict[str | None, str] = {}
        # `add_job` adds the holds. The caller adds the rest, as they depend on other jobs and on stderr.
        self.problems = ProblemTotals()
        self._transitions = TransitionIndex(expected_jobs)
        self._counts: Counter[str] = Counter()
        self._sources: set[str] = set()
        self._dag_statuses: dict[tuple[str, str], JobStatus] = {}
        self._failed_starts = CauseTotals()
        self._commands = CommandTotals()
        self._hosts = incidents.HostTotals()
        self._lost_time = incidents.LostTimeTotals()
        self._queue_seconds: resources.ValueCounts = {}
        self._running_seconds: resources.ValueCounts = {}
        self._slot_seconds: float = 0
        self._resources = resources.ResourceTotals()
        self._batch_resources: dict[_BatchKey, resources.ResourceTotals] = {}
        self._batch_counts: defaultdict[_BatchKey, Counter[str]] = defaultdict(Counter)
        self._timeline = TimelineBuilder()
        self._plots = PlotDataBuilder()

    def add_transition(self, event: Event) -> None:
        """Takes in one transition, before any job."""
        self._transitions.add(event)

    def add_job(self, job: Job, now: float, is_dag: bool) -> None:
        """Takes in one job, which counts up to `now` if it is running. `is_dag` says that it is a DAG's own job."""
        transitions = self._transitions.of_job(job)
        self._counts[job.status.value] += 1
        self._sources.add(job.source)
        self._timeline.add(job, [(time, change.status) for time, change in transitions])
        if run_times.running_seconds(job, now):
            self._timeline.extend_to(int(now))
        if holds := incidents.holds_of(job, transitions):
            self.problems.holds.add(job, holds)
            self._hosts.add_holds(holds)
        if job.failed_start_count:
            self._failed_starts.add(job, incidents.failed_starts_of(job))
        if is_dag:
            # It only waits for its nodes, so its host, times and use say nothing of theirs.
            self._dag_statuses[job.source, job.job] = job.status
        elif not (job.pack in self._named_packs and is_allocation(job)):
            self._add_work(job, now, [hold.problem for hold in holds if not hold.is_current])

    def add_earlier_try(self, job: Job) -> None:
        """Takes in a job whose rerun is counted in its place. Only its time and its hosts are added."""
        self._lost_time.add_earlier_try(job, self._add_slot_time(job, now=0))
        self._hosts.add_attempts(job)

    def name_of(self, job: Job) -> str:
        """Returns a job's id as the report writes it, once all jobs are in: with its source if they have several."""
        return f"{job.source}/{job.job}" if len(self._sources) > 1 else job.job

    def _add_work(self, job: Job, now: float, earlier_problems: Sequence[Problem]) -> None:
        self._hosts.add_attempts(job)
        self._lost_time.add(job)
        self._commands.add(job)
        resources.count_value(self._queue_seconds, run_times.queue_seconds(job))
        resources.count_value(self._running_seconds, run_times.running_seconds(job, now))
        self._add_slot_time(job, now)
        pack = self.first_packs.get(job.pack, job.pack) if is_task(job) else None
        self._add_use(job, (job.batch, pack), earlier_problems)
        self._batch_counts[job.batch, pack][job.status.value] += 1
        self._plots.add(job)

    def _add_slot_time(self, job: Job, now: float) -> float:
        seconds = run_times.slot_seconds(job, now)
        self._slot_seconds += seconds
        if job.pack and is_task(job):
            self.task_counts[job.pack] += 1
            self.task_seconds[job.pack] += seconds
        return seconds

    def _add_use(self, job: Job, batch: _BatchKey, earlier_problems: Sequence[Problem]) -> None:
        """Most reports are of one batch. Its totals are the overall ones, until a job of another batch comes."""
        if not self._batch_resources:
            self._batch_resources[batch] = self._resources
        elif batch not in self._batch_resources:
            if len(self._batch_resources) == 1:
                self._resources = copy.deepcopy(self._resources)
            self._batch_resources[batch] = resources.ResourceTotals()
        self._batch_resources[batch].add(job, earlier_problems)
        if len(self._batch_resources) > 1:
            self._resources.add(job, earlier_problems)

    def report(self, unmade: int, with_plots: bool) -> Report:
        """Returns the report. `unmade` is how many more jobs the selected job factories have yet to make."""
        with_source = len(self._sources) > 1
        counts = self._counts + Counter({JobStatus.UNMATERIALIZED.value: unmade})
        timeline, overall = self._timeline.timeline(), self._resources.resources()
        batches = [
            BatchReport(
                name=name,
                pack=pack,
                total=each.total(),
                counts=dict(each),
                resources=self._batch_resources[name, pack].resources(),
            )
            for (name, pack), each in self._batch_counts.items()
        ]
        return Report(
            total=counts.total(),
            counts=dict(counts),
            began_at=timeline.times[0] if timeline.times else None,
            changed_at=timeline.times[-1] if timeline.times else None,
            dags={
                f"{source}/{job}" if with_source else job: status
                for (source, job), status in self._dag_statuses.items()
            },
            failures=self.problems.failures.summaries(with_source),
            holds=self.problems.holds.summaries(with_source),
            removals=self.problems.removals.summaries(with_source),
            hosts=self._hosts.summaries(),
            queue_seconds=resources.distribution(self._queue_seconds),
            run_seconds=overall.wall_seconds.used,
            slot_seconds=self._slot_seconds,
            lost=self._lost_time.summaries(),
            resources=overall,
            batches=sorted(batches, key=lambda batch: -batch.total),
            timeline=timeline,
            waiting=self.problems.waiting.summaries(with_source),
            failed_starts=self._failed_starts.summaries(with_source),
            running_seconds=resources.distribution(self._running_seconds),
            commands=self._commands.summaries(),
            plots=self._plots.plot_data() if with_plots else UNSET,
        )
