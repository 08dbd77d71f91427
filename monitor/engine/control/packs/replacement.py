"""Decides what becomes of the unfinished tasks of an allocation that has ended. It has no I/O and no clock."""

import itertools
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from monitor.model.problems import Diagnosis, ProblemKind
from monitor.model.records import Request
from monitor.rules.advice import sizing
from monitor.rules.advice.limits import RESOURCES
from monitor.store.packs import Allocation

# How often a task may be cut short before it can fail for that, and how many replacements in a row may get nowhere.
MAX_TRIES = 3
# How many allocations in a row may be spent on tasks that they cut short, with none finished.
MAX_FRUITLESS_ENDS = 12
# How many of a pack's allocations may end early, with no task of it completed meanwhile, and still be halved freely.
MAX_ENDS_SINCE_SUCCESS = 50
_TIME, _MEMORY = ProblemKind.OUT_OF_TIME, ProblemKind.OUT_OF_MEMORY
# The ends that a task can bring about without leaving a trace.
_KILLS = (_TIME, _MEMORY, ProblemKind.SIGNAL, ProblemKind.NODE_FAILURE)
_ADVICE = {_TIME: "Submit it again with a longer --time.", _MEMORY: "Submit it again with more --memory."}


class Ending(NamedTuple):
    """How an allocation that nobody cancelled came to an end."""

    # With its rows.
    allocation: Allocation
    # None if it was removed only to take some of its tasks out.
    kind: ProblemKind | None
    # The job's id and what went wrong with it, such as "48.0" and "over its time limit of 2 h".
    job: str
    summary: str
    has_run: bool
    # The rows of the tasks that have not ended, in ascending order, and how often each has started, if ever.
    unended: Sequence[int]
    starts: Mapping[int, int]
    # What the allocation had, as the flags take it.
    request: Request = Request()


class PackFacts(NamedTuple):
    """What the decision needs to know of the whole pack."""

    concurrency: int
    # Gives the rows that a row waits for.
    blockers: Callable[[int], Sequence[int]]
    has_completed_task: bool
    ends_since_success: int = 0


class Settlement(Struct, kw_only=True):
    """The tasks that fail, with the reason, and the allocations that take over the others."""

    failed: Sequence[int] = ()
    problem: Diagnosis
    replacements: list[Allocation] = field(default_factory=list)


def settle(ending: Ending, pack: PackFacts, numbers: Iterator[int]) -> Settlement:
    """Returns what to do with an allocation's unfinished tasks. Replacements take their numbers from `numbers`.

    A task fails by itself only on evidence against it: it had all of an allocation's time, or an allocation to itself.
    """
    old, kind, starts = ending.allocation, ending.kind, ending.starts
    rows = array("i", (row for row in old.rows if _is_among(ending.unended, row)))
    cut = [row for row in rows if starts.get(row, 0) > old.setbacks.get(row, (0, 0))[0]]
    has_progressed = len(rows) < len(old.rows)
    # A runner that is killed loses its last lines, and with no shared folder all those since its last checkpoint.
    is_cause_hidden = kind in _KILLS and ending.has_run and not (cut or has_progressed)
    if is_cause_hidden and len(rows) == 1:
        cut, is_cause_hidden = list(rows), False
    blamed = set() if kind in (None, ProblemKind.PREEMPTED) else set(cut)
    setbacks = {row: old.setbacks[row] for row in old.setbacks if _is_among(ending.unended, row)}
    setbacks |= {row: (starts.get(row, 0), setbacks.get(row, (0, 0))[1] + (row in blamed)) for row in cut}

    # Halving finds a hidden cause in the end, but is worth keeping up only while the pack's other tasks succeed.
    can_succeed = pack.has_completed_task and pack.ends_since_success <= MAX_ENDS_SINCE_SUCCESS
    is_excused = kind is None or (is_cause_hidden and can_succeed)
    idle_ends = 0 if has_progressed or blamed else old.idle_ends + (not is_excused)
    fruitless_ends = 0 if has_progressed else old.fruitless_ends + bool(blamed)
    if idle_ends > MAX_TRIES or fruitless_ends >= MAX_FRUITLESS_ENDS:
        heading = f"{idle_ends + fruitless_ends} allocations in a row finished no task"
        return Settlement(failed=rows, problem=_problem(ending, heading))

    proven = old.rows[: pack.concurrency] if kind is _TIME else old.rows if len(old.rows) == 1 else ()
    failed = {row for row in blamed.intersection(proven) if setbacks[row][1] >= MAX_TRIES}
    suspects = [row for row in cut if row in blamed and kind is not _TIME and setbacks[row][1] > 1]
    # Those that were cut short have no blocker left, and go first, so that they have all of the time.
    rest = _without(cut, {*failed, *suspects}) + _without(rows, set(cut))
    parts = [*_halves(_without(suspects, failed)), *(_halves(rest) if is_cause_hidden else [rest])]

    replacements: list[Allocation] = []
    for part in filter(None, parts):
        blockers = {blocker for row in part for blocker in pack.blockers(row)}
        earlier = [(each.number, each.number) for each in replacements if not blockers.isdisjoint(each.rows)]
        replacement = Allocation(
            pack=old.pack,
            number=next(numbers),
            rows=part,
            after=[*old.after, *earlier],
            replaces=[*old.replaces, old.number],
            idle_ends=idle_ends,
            fruitless_ends=fruitless_ends,
            setbacks={row: setbacks[row] for row in part if row in setbacks},
        )
        replacements.append(replacement)
    heading = "does not fit in an allocation's time" if kind is _TIME else "ends every allocation that runs it"
    return Settlement(failed=sorted(failed), problem=_problem(ending, heading), replacements=replacements)


def _is_among(ascending: Sequence[int], row: int) -> bool:
    return bisect_left(ascending, row) < bisect_right(ascending, row)


def _without(rows: Iterable[int], others: Container[int]) -> "array[int]":
    return array("i", itertools.filterfalse(others.__contains__, rows))


def _halves(rows: Sequence[int]) -> list[Sequence[int]]:
    return [rows[: len(rows) // 2], rows[len(rows) // 2 :]]


def _problem(ending: Ending, heading: str) -> Diagnosis:
    kind = ending.kind or ProblemKind.OTHER
    advice = _ADVICE.get(kind, f"Look for the cause in what `jobtrail output --stderr {ending.job}` prints.")
    if kind in (ProblemKind.EXIT_CODE, ProblemKind.SIGNAL):
        # The exit was the allocation's, and not the task's.
        kind = ProblemKind.OTHER
    summary = f"{heading}; the last was {ending.job}: {ending.summary}"
    request = None
    if kind in _ADVICE and (had := getattr(ending.request, name := RESOURCES[kind].field)):
        request = Request(**{name: sizing.raised(name, had, None)})
    return Diagnosis(kind, heading, summary, advice, False, request)
