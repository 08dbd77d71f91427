"""A policy: which jobs it retries, what it raises for them, and within what bounds."""

from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from monitor.model.problems import ProblemKind
from monitor.model.selector import Selector
from monitor.rules.advice import sizing
from monitor.rules.advice.limits import DISK, MEMORY, RESOURCES, TIME, Resource

USUAL_PROBLEMS = (*RESOURCES, ProblemKind.NODE_FAILURE)
# Another try can't mend these.
NEVER_RETRIED = (ProblemKind.BY_USER, ProblemKind.DEPENDENCY)
CEILINGS = {MEMORY: 256 * 1024**3, DISK: 1024**4, TIME: 7 * 86400}
MAX_RETRIES = 3
# Enough for 10,000 jobs to use all their retries.
MAX_PER_HOUR = 30_000
PAUSE_AFTER = 10


class Increase(NamedTuple):
    """How a policy raises one resource: to `amount` if it has one, and otherwise by `factor`."""

    ceiling: int
    factor: float = 2
    amount: int | None = None


class Policy(Struct, frozen=True, kw_only=True):
    """One `[policies.NAME]` table, or the policy of one `submit --max-retries`."""

    name: str
    # It always has `problems`.
    selector: Selector = Selector(problems=USUAL_PROBLEMS)
    # If there are any, no other exit code is retried.
    exit_codes: tuple[int, ...] = ()
    increases: dict[Resource, Increase] = field(
        default_factory=lambda: {resource: Increase(ceiling) for resource, ceiling in CEILINGS.items()}
    )
    max_retries: int = MAX_RETRIES
    max_per_hour: int = MAX_PER_HOUR
    pause_after: int = PAUSE_AFTER
    raise_pending: bool = False
    # What its table says of the jobs that it picks, as it was written. When that changes, it is a new policy.
    picks: str = ""

    @property
    def problems(self) -> set[ProblemKind]:
        """The problems that a job which it picks can have. One with a named exit code may be known to have run out."""
        raised = (kind for kind, resource in RESOURCES.items() if self.exit_codes and resource in self.increases)
        return {*self.selector.problems, *raised}

    def increases_for(self, problem: str) -> dict[Resource, Increase]:
        """Returns what to raise for a job with this problem: what ran out, and what the policy raises for any job."""
        return {
            resource: self.increases[resource]
            for kind, resource in RESOURCES.items()
            if resource in self.increases and (kind == problem or kind not in self.selector.problems)
        }

    def describe(self) -> str:
        """Returns what it does, as one sentence."""
        codes = f"exit code {' or '.join(map(str, self.exit_codes))}"
        problems = [
            codes if self.exit_codes and kind is ProblemKind.EXIT_CODE else kind for kind in self.selector.problems
        ]
        others = str(replace(self.selector, problems=()))
        times = "once" if self.max_retries == 1 else f"up to {self.max_retries} times"
        text = f"Retries {', '.join(problems)}{f' ({others})' if others else ''} {times}"
        if raised := [_increase_in_words(*each) for each in self.increases.items()]:
            text += f", with {', '.join(raised)}"
        return text + (", and raises the jobs that wait." if self.raise_pending else ".")


def _increase_in_words(resource: Resource, increase: Increase) -> str:
    if increase.amount:
        return f"{_in_words(resource, increase.amount)} of {resource.name}"
    return f"{increase.factor:g}x {resource.name} up to {_in_words(resource, increase.ceiling)}"


def _in_words(resource: Resource, amount: int) -> str:
    """Spells a figure as advice does, but with the larger units that a ceiling can have."""
    unit, size = ("d", 86400) if resource is TIME else ("TB", 1024**4)
    return f"{amount // size} {unit}" if amount % size == 0 else sizing.in_words(resource.field, amount)
