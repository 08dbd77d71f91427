"""Finds the values of parameters that failures go with: it searches a sample of the jobs, and then counts them all."""

import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from monitor.model.problems import ProblemKind
from monitor.model.records import Job
from monitor.model.report import ParamFailures
from monitor.model.status import JobStatus
from monitor.rules.advice.report.param_search import Conditions, Row, Search, Tally, meets, stands_out
from monitor.rules.advice.stderr_lines import TellingLine

# So many failures are searched, and so many successes, by their first columns and without their long values.
SAMPLE_SIZE = 3000
_MAX_COLUMNS = 30
_LONGEST_VALUE = 300
_CAUSES_SEARCHED = 5
MAX_FINDINGS = 20
_MAY_HAVE_FAILED = (JobStatus.FAILED, JobStatus.HELD, JobStatus.REMOVED)


class Outcome(NamedTuple):
    """What has come of a job with parameters. One that has neither succeeded nor a cause has no result."""

    params: Mapping[str, str]
    has_succeeded: bool
    # Why it failed or is held.
    cause: str | None
    is_held: bool


def outcome_of(job: Job, line: TellingLine | None) -> Outcome:
    """Returns a job's outcome. `line` is from its stderr. A job that a person held or removed has no result."""
    problem, cause = job.problem, None
    if problem and job.status in _MAY_HAVE_FAILED and problem.kind != ProblemKind.BY_USER:
        cause = problem.heading or problem.summary
        if line and problem.kind == ProblemKind.EXIT_CODE:
            cause = f"{cause}: {line.folded}"
    return Outcome(job.params or {}, job.status is JobStatus.COMPLETED, cause, job.status is JobStatus.HELD)


class Suspect(NamedTuple):
    """Conditions that the failures in a sample go with: those of one cause, or all if it is None."""

    conditions: Conditions
    cause: str | None


class _Reservoir:
    """A random sample of outcomes, which is the same whenever the same ones are added."""

    def __init__(self) -> None:
        self.kept: list[Outcome] = []
        self._seen = 0
        self._random = random.Random(0)

    @property
    def weight(self) -> float:
        return max(self._seen / SAMPLE_SIZE, 1)

    def add(self, outcome: Outcome) -> None:
        self._seen += 1
        place = len(self.kept) if self._seen <= SAMPLE_SIZE else self._random.randrange(self._seen)
        if place < SAMPLE_SIZE:
            columns = islice(outcome.params.items(), _MAX_COLUMNS)
            params = {name: value for name, value in columns if len(value) <= _LONGEST_VALUE}
            self.kept[place : place + 1] = [outcome._replace(params=params)]


class OutcomeSample:
    """Keeps a bounded sample of the failures and of the successes, and searches it."""

    def __init__(self) -> None:
        self._failures, self._successes = _Reservoir(), _Reservoir()

    def add(self, outcome: Outcome) -> None:
        """Takes in one job."""
        if outcome.cause:
            self._failures.add(outcome)
        elif outcome.has_succeeded:
            self._successes.add(outcome)

    def suspects(self) -> list[Suspect]:
        """Returns what all failures go with, and then what the rest of those of each common cause go with."""
        failures, successes = self._failures.kept, self._successes.kept
        if not (failures and successes):
            return []
        weight = self._successes.weight / self._failures.weight
        found = Search(weight).find([Row(each.params, not each.has_succeeded) for each in (*failures, *successes)])
        suspects = [Suspect(conditions, None) for conditions in found]
        rest = [each for each in (*failures, *successes) if not any(meets(each.params, one) for one in found)]
        causes = Counter(each.cause for each in rest if each.cause)
        for cause, _ in causes.most_common(_CAUSES_SEARCHED) if len(causes) > 1 else ():
            rows = [Row(each.params, each.cause == cause) for each in rest if each.cause in (cause, None)]
            suspects += [Suspect(conditions, cause) for conditions in Search(weight, len(causes)).find(rows)]
        return suspects[:MAX_FINDINGS]


class SuspectTotals:
    """Counts, over all jobs, those that meet each suspect's conditions and those that meet nobody's."""

    def __init__(self, suspects: Sequence[Suspect]) -> None:
        self._suspects = suspects
        self._columns = list({each.column: None for suspect in suspects for each in suspect.conditions})
        # Jobs repeat their values, so few need to be held against every suspect.
        self._judge = lru_cache(maxsize=4096)(self._judged)
        self._counts: Counter[tuple[tuple[bool | None, ...], bool, str | None, bool]] = Counter()

    def add(self, outcome: Outcome) -> None:
        """Takes in one job."""
        verdicts = self._judge(*map(outcome.params.get, self._columns))
        self._counts[verdicts, outcome.has_succeeded, outcome.cause, outcome.is_held] += 1

    def _judged(self, *values: str | None) -> tuple[bool | None, ...]:
        """Returns whether these values meet each suspect's conditions, or None where they lack one of its columns."""
        params = {name: value for name, value in zip(self._columns, values, strict=True) if value is not None}
        return tuple(
            meets(params, conditions) if all(each.column in params for each in conditions) else None
            for conditions, _ in self._suspects
        )

    def findings(self) -> list[ParamFailures]:
        """Returns the counts of each suspect that they bear out."""
        return [
            each
            for each in map(self._total, range(len(self._suspects)))
            if stands_out(Tally(each.jobs, each.failed), Tally(each.other_jobs, each.other_failed))
        ]

    def _total(self, index: int) -> ParamFailures:
        conditions, only_cause = self._suspects[index]
        total, causes = ParamFailures(conditions=list(conditions), only_cause=only_cause), Counter[str]()
        for (verdicts, has_succeeded, cause, is_held), jobs in self._counts.items():
            has_failed = cause is not None and only_cause in (None, cause)
            if not (has_succeeded or cause):
                total.without_result += jobs if verdicts[index] else 0
            elif verdicts[index]:
                total.jobs += jobs
                if cause and has_failed:
                    causes[cause] += jobs
                    total.held += jobs if is_held else 0
            elif verdicts[index] is not None and not any(verdicts):
                total.other_jobs += jobs
                total.other_failed += jobs if has_failed else 0
        total.failed, total.causes = causes.total(), dict(causes.most_common())
        return total
