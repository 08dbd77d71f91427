"""Searches jobs' parameters for the values that their failures go with, beyond what chance explains.

It takes the best split of the jobs by one column, narrows it by a second column if that helps, sets those jobs aside,
and goes on with the rest. A split's chance is Fisher's exact test, times the number of possible splits.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from monitor.model.report import ParamCondition

# How often a split that good may arise when failures have nothing to do with the parameters.
_MAX_CHANCE = 0.005
# For a split with every failure on one side and every success on the other, so that a dozen jobs can show it.
_MAX_CHANCE_IF_EXACT = 0.1
# Among many jobs even 11% against 10% is no chance, but it is of no use to know.
_LEAST_ODDS_RATIO = 4
# With more failures than this for each success among the other jobs, the trouble is everywhere.
_MAX_ODDS_ELSEWHERE = 3
# A second column must keep this share of the failures that the first one found.
_KEPT_BY_SECOND = 0.75
# A range of more values than this is given by its bound.
_VALUES_NAMED = 3
# A further value joins a split only if that makes it so many times less likely to be chance.
_GAIN_PER_VALUE = 100
_MAX_ROUNDS = 5

# What a job must all meet.
Conditions = tuple[ParamCondition, ...]


class Row(NamedTuple):
    """One job's parameters, and whether it failed. Otherwise it succeeded."""

    params: Mapping[str, str]
    has_failed: bool


class Tally(NamedTuple):
    """Some jobs that have a result, and how many of them failed."""

    jobs: int
    failed: int

    @property
    def succeeded(self) -> int:
        """How many of them did not fail."""
        return self.jobs - self.failed


class _Split(NamedTuple):
    """The jobs with one of the first `taken` values of `order` in a column, against the rest that have that column."""

    column: str
    operator: str
    order: Sequence[str]
    taken: int
    failed: int
    log_chance: float
    # The split with the lowest is the best.
    rank: float
    is_exact: bool

    @property
    def conditions(self) -> list[ParamCondition]:
        """Each of the jobs meets one of these."""
        if self.operator != "=" and self.taken > _VALUES_NAMED:
            return [ParamCondition(self.column, self.operator, self.order[self.taken - 1])]
        return [ParamCondition(self.column, "=", value) for value in self.order[: self.taken]]


def meets(params: Mapping[str, str], conditions: Conditions) -> bool:
    """Returns whether a job's parameters meet all of the conditions."""
    return all(_meets(params.get(each.column), each) for each in conditions)


def _meets(value: str | None, condition: ParamCondition) -> bool:
    if value is None or condition.operator == "=":
        return value == condition.value
    number, bound = _number(value), float(condition.value)
    return number is not None and (number >= bound if condition.operator == ">=" else number <= bound)


def _number(value: str) -> float | None:
    try:
        number = float(value)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


class Search(NamedTuple):
    """One search through some rows."""

    # How many times as many jobs a successful row stands for as a failed one, where the rows are a sample.
    success_weight: float = 1
    # How many searches share the allowance for chance, as when each cause has its own.
    searches: int = 1
    # Whether the rows are what an earlier search left. Among those it takes more to convince.
    is_follow_up: bool = False

    def find(self, rows: Sequence[Row]) -> list[Conditions]:
        """Returns the conditions that failures go with, the most convincing first."""
        found: list[Conditions] = []
        for _ in range(_MAX_ROUNDS):
            more = self._replace(is_follow_up=bool(found) or self.searches > 1)._next(rows)
            if not more:
                break
            found += more
            rows = [row for row in rows if not any(meets(row.params, each) for each in more)]
        return found

    @property
    def _least_failed(self) -> int:
        return 3 if self.is_follow_up else 2

    def _is_convincing(self, split: _Split) -> bool:
        is_lenient = split.is_exact and not self.is_follow_up
        return split.log_chance <= math.log(_MAX_CHANCE_IF_EXACT if is_lenient else _MAX_CHANCE)

    def _next(self, rows: Sequence[Row]) -> list[Conditions]:
        first = self._best_split(rows)
        if first is None:
            return []
        found: list[Conditions] = []
        for condition in first.conditions:
            inside = [row for row in rows if meets(row.params, (condition,))]
            second = self._best_split(inside, without=condition.column)
            kept = _KEPT_BY_SECOND * sum(row.has_failed for row in inside)
            if second and self._is_convincing(second) and second.failed >= kept:
                found += [(condition, each) for each in second.conditions]
                if len(first.conditions) == 1:
                    # Two columns together can convince where the first alone does not.
                    first = first._replace(log_chance=first.log_chance + second.log_chance, is_exact=False)
            else:
                found.append((condition,))
        return found if self._is_convincing(first) else []

    def _best_split(self, rows: Sequence[Row], without: str | None = None) -> _Split | None:
        columns = {name: values for name, values in _tallies(rows).items() if name != without}
        splits = (
            split
            for name, values in columns.items()
            for operator, order in self._orders(values).items()
            for split in self._splits(name, values, operator, order)
        )
        best = min(splits, key=lambda split: split.rank, default=None)
        return best and best._replace(log_chance=best.log_chance + math.log(len(columns) * self.searches))

    def _orders(self, values: Mapping[str, Tally]) -> dict[str, list[str]]:
        """Returns a column's values from those that fail most, from the highest number, and from the lowest."""
        repeated = [value for value, tally in values.items() if tally.failed >= self._least_failed]
        by_rate = sorted(repeated, key=lambda value: (-values[value].failed / values[value].jobs, -values[value].jobs))
        numbers = {number: value for value in values if (number := _number(value)) is not None}
        rising = [numbers[number] for number in sorted(numbers)]
        return {"=": by_rate, ">=": rising[::-1], "<=": rising}

    def _splits(self, column: str, values: Mapping[str, Tally], operator: str, order: list[str]) -> Iterator[_Split]:
        """Yields the splits by the first value of an order, by the first two, and so on."""
        whole, inside = Tally(*map(sum, zip(*values.values(), strict=True))), Tally(0, 0)
        for count, value in enumerate(order, 1):
            inside = Tally(inside.jobs + values[value].jobs, inside.failed + values[value].failed)
            outside = Tally(whole.jobs - inside.jobs, whole.failed - inside.failed)
            is_everywhere = outside.failed > _MAX_ODDS_ELSEWHERE * outside.succeeded * self.success_weight
            if inside.failed < self._least_failed or is_everywhere or not stands_out(inside, outside):
                continue
            is_exact = not (inside.succeeded or outside.failed)
            if operator == "=":
                choices, named = _log_choose(len(values), count) + math.log(count), count
            else:
                choices, named = math.log(2 * len(order)), min(count, _VALUES_NAMED)
            log_chance = _log_tail(inside, whole) + choices
            rank = log_chance + (0 if is_exact else (named - 1) * math.log(_GAIN_PER_VALUE))
            if values[value].failed:
                yield _Split(column, operator, order, count, inside.failed, log_chance, rank, is_exact)


def stands_out(inside: Tally, outside: Tally) -> bool:
    """Returns whether some jobs fail so much more often than others that it is worth knowing."""
    return inside.failed * outside.succeeded > _LEAST_ODDS_RATIO * outside.failed * inside.succeeded


def _tallies(rows: Sequence[Row]) -> dict[str, dict[str, Tally]]:
    """Counts jobs and failures by column and value, for the columns whose values both differ and repeat."""
    jobs = Counter(item for row in rows for item in row.params.items())
    failed = Counter(item for row in rows if row.has_failed for item in row.params.items())
    columns: defaultdict[str, dict[str, Tally]] = defaultdict(dict)
    for (name, value), count in jobs.items():
        columns[name][value] = Tally(count, failed[name, value])
    return {name: values for name, values in columns.items() if 1 < len(values) < sum(n for n, _ in values.values())}


def _log_tail(inside: Tally, whole: Tally) -> float:
    """Returns the log of a close upper bound on the chance that jobs drawn at random have at least so many failures."""
    succeeded, all_succeeded = inside.succeeded, whole.succeeded
    exactly = _log_choose(whole.failed, inside.failed) + _log_choose(all_succeeded, succeeded)
    # Each further term of the tail is at most this share of the one before.
    ratio = succeeded * (whole.failed - inside.failed) / ((inside.failed + 1) * (all_succeeded - succeeded + 1))
    return exactly - _log_choose(whole.jobs, inside.jobs) - math.log1p(-ratio)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
