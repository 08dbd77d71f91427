"""Adds up jobs' problems by cause, for the report and for the board."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.problems import ProblemKind
from monitor.model.records import Job, Problem
from monitor.model.report import CauseSummary
from monitor.model.run_times import last_host
from monitor.model.selector import Selector
from monitor.model.status import Cause, JobStatus
from monitor.rules.advice.groups import ProblemGroup
from monitor.rules.advice.stderr_lines import TellingLine
from monitor.rules.advice.undecided import POLICY_ADVICE

# Failures with a rarer line of stderr than these are grouped by their exit code alone.
MAX_STDERR_CAUSES = 200


class Incident(NamedTuple):
    """One time that a job had a problem."""

    problem: Problem
    host: str | None
    # Whether the job still has it.
    is_current: bool = True
    # The line of its stderr that says why it exited.
    line: TellingLine | None = None
    # How many jobs had it, where one stands for many that are alike.
    jobs: int = 1


def common_lines(lines: Mapping[str, TellingLine]) -> dict[str, TellingLine]:
    """Returns those of these jobs' lines of stderr that are among the commonest, once numbers and paths are folded."""
    common = dict(Counter(line.folded for line in lines.values()).most_common(MAX_STDERR_CAUSES))
    return {job: line for job, line in lines.items() if line.folded in common}


@dataclass
class CauseTotal:
    """The incidents that have one cause."""

    # The first job that still has the problem, or else the first that had it.
    example: Job
    # The first incident's line of stderr. Its text is the folded one, once two incidents have differed in theirs.
    line: TellingLine | None
    group: ProblemGroup = field(default_factory=ProblemGroup)
    # The source, owner and batch that all the jobs which still have the problem share, as keys of a selector.
    labels: dict[str, str] = field(default_factory=dict)
    # One of `selectors_to_check`, if the store has shown that it means the command's jobs and no others.
    exact_selector: Selector | None = None
    count: int = 0
    jobs: int = 0
    current: int = 0
    hosts: Counter[str] = field(default_factory=Counter)
    # There are several only where jobs wrote one line to stderr and exited with different codes.
    headings: set[str] = field(default_factory=set)

    def add(self, job: Job, incident: Incident) -> None:
        """Takes in one incident of a job."""
        self.count += incident.jobs
        self.headings.add(incident.problem.heading)
        record = job if incident.problem is job.problem else replace(job, problem=incident.problem)
        self.group.add(record, is_current=incident.is_current)
        if incident.jobs > 1 and incident.problem.advice_command:
            self.group.add_unnamed(incident.jobs - 1)
        if self.line and incident.line and incident.line.text != self.line.text:
            self.line = self.line._replace(text=self.line.folded)
        if incident.host:
            self.hosts[incident.host] += 1
        if incident.is_current:
            labels = {"source": job.source, "owner": job.owner, "batch": job.batch}
            if not self.current:
                self.example = job
                # A terminal would not show any other name as it is.
                self.labels = {key: name for key, name in labels.items() if name and name.isprintable()}
            self.labels = {key: name for key, name in self.labels.items() if name == labels[key]}
            self.current += incident.jobs

    def selectors_to_check(self) -> list[Selector]:
        """Returns selectors for the command's jobs, if they are many. Each means all of them, and perhaps others."""
        problem = self.group.problem()
        if not (problem and self.group.has_many_ids):
            return []
        by_labels = Selector.parse(self._label_pairs(problem))
        return [*filter(None, [self.group.selector_to_check()]), by_labels]

    def summary(self, with_source: bool) -> CauseSummary:
        """Returns the public record. `with_source` writes the example's id as source/id."""
        exact = self.exact_selector
        problem = self.group.problem(selector_is_exact=bool(exact and exact.ids))
        assert problem
        cause, command = problem.summary, problem.advice_command
        if exact and not exact.ids:
            words = [word for key, value in self._label_pairs(problem) for word in (f"--{key}", value)]
            command = self.group.command(words, self.group.command_jobs)
        if self.line:
            cause = f"{cause}: {self.line.text}" if len(self.headings) == 1 else self.line.text
        return CauseSummary(
            cause=cause,
            count=self.count,
            jobs=self.jobs,
            current=self.current,
            hosts=dict(self.hosts.most_common()),
            example=f"{self.example.source}/{self.example.job}" if with_source else self.example.job,
            advice=problem.advice,
            kind=problem.kind,
            advice_command=command,
            next_request=problem.next_request,
            stderr_line=self.line.text if self.line else None,
            command=self.example.command,
            node=self.example.node,
        )

    def _label_pairs(self, problem: Problem) -> list[tuple[str, str]]:
        return [*self.labels.items(), ("status", self.group.status.value), ("problem", problem.kind)]


class CauseTotals:
    """Adds up incidents of one sort, such as holds, by their cause."""

    def __init__(self) -> None:
        self._totals: dict[tuple[str, str, bool, bool], CauseTotal] = {}

    def __iter__(self) -> Iterator[CauseTotal]:
        return iter(self._totals.values())

    def add(self, job: Job, incidents: Sequence[Incident]) -> None:
        """Takes in all the incidents of one job."""
        jobs_by_key = {}
        for incident in incidents:
            problem, line = incident.problem, incident.line
            key = (
                problem.kind,
                line.folded if line else problem.heading,
                line is not None,
                problem.advice == POLICY_ADVICE,
            )
            if key not in self._totals:
                self._totals[key] = CauseTotal(job, line)
            self._totals[key].add(job, incident)
            jobs_by_key[key] = incident.jobs
        for key, jobs in jobs_by_key.items():
            self._totals[key].jobs += jobs

    def summaries(self, with_source: bool) -> list[CauseSummary]:
        """Returns a summary of each cause, the commonest first."""
        return [total.summary(with_source) for total in sorted(self, key=lambda total: -total.count)]


class ProblemTotals:
    """Adds up the problems of some jobs, apart for those that failed, are held, were removed, or wait to start."""

    def __init__(self) -> None:
        self.failures = CauseTotals()
        self.holds = CauseTotals()
        self.removals = CauseTotals()
        self.waiting = CauseTotals()

    def add_unless_held(self, job: Job, line: TellingLine | None) -> None:
        """Takes in the problem that a job has now. `line` is from its stderr. Holds are added to `holds` directly."""
        problem = job.problem
        if problem is None or job.status is JobStatus.HELD:
            return
        if job.status is JobStatus.REMOVED:
            was_on_a_slot = job.attempts and job.attempts[-1].cause == Cause.REMOVED
            self.removals.add(job, [Incident(problem, last_host(job) if was_on_a_slot else None)])
        elif job.status in (JobStatus.FAILED, JobStatus.COMPLETED):
            telling = line if problem.kind == ProblemKind.EXIT_CODE else None
            self.failures.add(job, [Incident(problem, last_host(job), line=telling)])
        else:
            self.waiting.add(job, [Incident(problem, None)])
