"""Sums up jobs that have one problem: what to call it, what to do, and the command that reaches just those jobs."""

from collections.abc import Iterable, Sequence

from msgspec.structs import astuple

from monitor.model.ids import ClusterId, id_parts
from monitor.model.problems import ProblemKind
from monitor.model.records import Event, Job, Problem
from monitor.model.reruns import ENDED_BADLY
from monitor.model.selector import IdPattern, Selector
from monitor.model.status import JobStatus
from monitor.rules.advice.commands import is_rerun_command, job_name, release_command, rerun_command
from monitor.rules.advice.phrases import remedy_sentence

# With more characters of ids than this, a command has a selector in their place if there is an exact one.
SHORT_IDS_LENGTH = 1000
# Linux passes at most 128 KiB in one argument, such as the command after `sh -c`.
MAX_IDS_LENGTH = 100_000

# For jobs whose own advice differs, as each names its own file.
_SHARED_ADVICE: dict[str, str] = {
    ProblemKind.MISSING_INPUT: "Put each job's input files in place, where they can be read",
    ProblemKind.MISSING_OUTPUT: "Check that each job makes its output files, and that they can be transferred",
}


def heading_of(record: Job | Event) -> str:
    """Returns the phrase to group a job or an event by, such as "over memory limit". It is empty for a well job."""
    return record.problem.heading if record.problem else ""


class ProblemGroup:
    """Collects jobs, or their events, that have the same heading. Its size is bounded."""

    def __init__(self, records: Iterable[Job | Event] = ()) -> None:
        # How many of the jobs the command is for.
        self.command_jobs = 0
        # The status of those jobs, and the problem among theirs whose figure is enough for them all.
        self.status = JobStatus.HELD
        self._largest: Problem | None = None
        self._first: Problem | None = None
        self._has_one_summary = True
        # The problem whose advice holds for them all.
        self._leading: Problem | None = None
        self._has_one_advice = True
        self._ids = _ShortList(MAX_IDS_LENGTH)
        self._clusters = _ShortList(SHORT_IDS_LENGTH)
        for record in records:
            self.add(record)

    def add(
        self,
        record: Job | Event,
        *,
        is_current: bool = True,
        jobs: Sequence[str] = (),
        clusters: Sequence[ClusterId] = (),
    ) -> None:
        """Adds a job. Unless it `is_current`, it has moved on since this record, and gets no advice or command.

        To add at once many jobs of one source that have the record's problem, give their ids and their clusters.
        """
        problem = record.problem
        if problem is None:
            return
        self._first = self._first or problem
        self._has_one_summary &= problem.summary == self._first.summary
        if not is_current:
            return
        if self._leading and bool(problem.advice_command) == bool(self._leading.advice_command):
            self._has_one_advice &= problem.advice == self._leading.advice
        if self._leading is None or _rank(problem) > _rank(self._leading):
            self._leading = problem
        if problem.advice_command and record.job:
            self.command_jobs += len(jobs) or 1
            self.status = (record.status if isinstance(record, Job) else record.to) or self.status
            self._largest = max(self._largest or problem, problem, key=_rank)
            self._ids.extend(record.source, jobs or [record.job])
            self._clusters.extend(record.source, clusters or [id_parts(record.job)[0]])

    def add_unnamed(self, count: int) -> None:
        """Adds more jobs like the last one, whose ids are not known. Only a selector can then reach them all."""
        self.command_jobs += count
        self._ids.length += MAX_IDS_LENGTH

    def command(self, selector: Sequence[str], jobs: int) -> str:
        """Returns the command that the advice calls for, for this many jobs that the selector's words mean."""
        make = rerun_command if self.status in ENDED_BADLY else release_command
        return make(selector, self._largest.next_request if self._largest else None, jobs)

    @property
    def has_many_ids(self) -> bool:
        """Whether the jobs that the command is for are so many that a selector would read better than their ids."""
        return self._ids.length > SHORT_IDS_LENGTH

    def selector_to_check(self) -> Selector | None:
        """Returns a selector for the command's jobs if they are many, and if their clusters are not.

        It means all those jobs, and perhaps others. So it is exact if it means `command_jobs` jobs.
        """
        if not (self._leading and self.has_many_ids) or self._clusters.is_too_long:
            return None
        clusters = tuple(IdPattern.of(*name.split("/", 1)) for name in self._clusters.names)
        return Selector(ids=clusters, statuses=(self.status,), problems=(ProblemKind(self._leading.kind),))

    def problem(self, *, selector_is_exact: bool = False) -> Problem | None:
        """Returns the problem of the jobs together, or None if none was added that has one.

        Its figure is enough for each of them. Its command has `selector_to_check` if the caller has found that to be
        exact, and otherwise their ids. If those are too many, there is no command.
        """
        first, leading = self._first, self._leading
        if first is None:
            return None
        return Problem(
            kind=first.kind,
            summary=first.summary if self._has_one_summary else first.heading,
            advice=self._advice(leading) if leading else None,
            advice_command=self._command(leading, selector_is_exact) if leading else None,
            heading=first.heading,
            next_request=leading.next_request if leading else None,
        )

    def _advice(self, leading: Problem) -> str | None:
        if self._has_one_advice or leading.kind not in _SHARED_ADVICE:
            return leading.advice
        needs_release = bool(leading.advice_command) and self.status not in ENDED_BADLY
        return remedy_sentence(_SHARED_ADVICE[leading.kind], needs_release, has_ended=True)

    def _command(self, leading: Problem, selector_is_exact: bool) -> str | None:
        if not self.command_jobs:
            return None
        if selector_is_exact and self.selector_to_check():
            words = [*self._clusters.names, "--status", self.status, "--problem", leading.kind]
        elif not self._ids.is_too_long:
            words = list(self._ids.names)
        else:
            return None
        return self.command(words, self.command_jobs)


class _ShortList:
    """Keeps different names in their order, until they are too long for one command."""

    def __init__(self, max_length: int) -> None:
        self.names: dict[str, None] = {}
        self.length = 0
        self._max_length = max_length

    @property
    def is_too_long(self) -> bool:
        return self.length > self._max_length

    def extend(self, source: str, ids: Iterable[ClusterId]) -> None:
        for id in ids:
            if self.is_too_long:
                return
            if (name := job_name(source, str(id))) not in self.names:
                self.names[name] = None
                self.length += len(name) + 1


def _rank(problem: Problem) -> tuple[bool, float]:
    """Orders problems by whose advice holds for the others. No figure is known to be enough for a job with none."""
    figures = [figure for figure in astuple(problem.next_request) if figure] if problem.next_request else []
    is_release = bool(problem.advice_command and not is_rerun_command(problem.advice_command))
    return is_release, max(figures, default=float("inf"))
