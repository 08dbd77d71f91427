"""Counts what policies did to the jobs of one batch, and puts that in sentences."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from monitor.model.problems import ProblemKind
from monitor.model.records import Event, Request
from monitor.model.status import JobStatus
from monitor.rules.advice.sizing import in_words
from monitor.store.digest_conditions import RETRIED

_RAISE = "raise"
# What follows a number of jobs.
_WHAT_HAPPENED: dict[str, str] = {
    ProblemKind.OUT_OF_MEMORY: "ran out of memory",
    ProblemKind.OUT_OF_DISK: "ran out of disk",
    ProblemKind.OUT_OF_TIME: "ran out of time",
    ProblemKind.NODE_FAILURE: "lost a node",
}
_DONE = {"release": "released", "rerun": "run again"}
_UNITS = {"memory_bytes": "", "disk_bytes": " of disk", "wall_seconds": "", "cpus": " CPUs", "gpus": " GPUs"}


@dataclass(slots=True)
class ActionCount:
    """Counts the jobs to which policies did the same, for the same problem and with the same result."""

    first_event: Event
    count: int = 0
    # How many of the jobs the digest also counts under a status.
    repeats: int = 0
    # The jobs by the status that they, or their new tries, have now.
    outcomes: Counter[str | None] = field(default_factory=Counter)
    # The least and the most that was asked for, by the field of `Request`.
    figures: dict[str, tuple[int, int]] = field(default_factory=dict)

    @staticmethod
    def key(event: Event) -> tuple[str | None, ...]:
        """Returns what the events that are counted together have in common."""
        return event.action, event.result, _what_happened(event)

    @property
    def has_failed(self) -> bool:
        """Whether the policy could not carry the action out."""
        return self.first_event.result != "done"

    @property
    def word(self) -> str:
        """What a title calls these jobs."""
        verb = "raised" if self.first_event.action == _RAISE else RETRIED
        return f"not {verb}" if self.has_failed else verb

    def add(self, event: Event, count: int, outcome: str | None, is_repeat: bool) -> None:
        """Counts this many jobs that have a like event."""
        self.count += count
        self.repeats += count * is_repeat
        self.outcomes[outcome] += count
        for name in Request.__struct_fields__:
            if amount := getattr(event.request, name, None):
                least, most = self.figures.get(name, (amount, amount))
                self.figures[name] = min(least, amount), max(most, amount)

    def sentence(self) -> str:
        """Returns a text such as "212 jobs ran out of memory and were released with 4 GB; 209 have since succeeded"."""
        first, is_one = self.first_event, self.count == 1
        jobs, were = ("job", "was") if is_one else ("jobs", "were")
        figures = " and ".join(self._figures_in_words())
        if first.action == _RAISE:
            verb = "could not be given" if self.has_failed else f"{were} given"
            text = f"{self.count:,} waiting {jobs} {verb} {figures or 'more'}"
        else:
            verb = "but could not be" if self.has_failed else f"and {were}"
            done = _DONE.get(first.action or "", "retried")
            text = f"{self.count:,} {jobs} {_what_happened(first)} {verb} {done}"
            text += f" with {figures}" if figures else ""
        if self.has_failed:
            return f"{text} by policy {first.policy}: {first.reason or 'no reason is known'}"
        since = [
            f"{count:,} {'has' if count == 1 else 'have'} since {word}"
            for status, word in ((JobStatus.COMPLETED, "succeeded"), (JobStatus.FAILED, "failed"))
            if (count := self.outcomes[status])
        ]
        return f"{text}; {', and '.join(since)}" if since else text

    def _figures_in_words(self) -> Iterator[str]:
        for name, amounts in self.figures.items():
            words = (in_words(name, each) if "_" in name else str(each) for each in dict.fromkeys(amounts))
            yield " to ".join(words) + _UNITS[name]


def _what_happened(event: Event) -> str:
    problem = event.problem
    if problem is None:
        return "went wrong"
    return _WHAT_HAPPENED.get(problem.kind) or f"went wrong ({problem.heading or problem.summary})"
