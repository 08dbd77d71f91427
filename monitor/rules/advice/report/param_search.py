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
_MAX_ROUNDS = 5

# What a job must all meet.
Conditions = tuple[ParamCondition, ...]


class Row(NamedTuple):
    """One job's parameters, and whether it failed. Otherwise it succeeded."""

    params: Mapping[str, str]
    has_failed: bool


class _Tally(NamedTuple):
    jobs: int
    failed: int


class _Split(NamedTuple):
    """The jobs that meet any one of some conditions on one column, against the rest that have that column."""

    conditions: Sequence[ParamCondition]
    failed: int
    log_chance: float
    is_exact: bool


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
        splits = (split for name, values in columns.items() for split in self._splits(name, values))
        best = min(splits, key=lambda split: split.log_chance, default=None)
        return best and best._replace(log_chance=best.log_chance + math.log(len(columns) * self.searches))

    def _splits(self, column: str, values: Mapping[str, _Tally]) -> Iterator[_Split]:
        """Yields the best split by the values that fail most, by the highest numbers, and by the lowest."""
        whole = _Tally(*map(sum, zip(*values.values(), strict=True)))
        repeated = [value for value, tally in values.items() if tally.failed >= self._least_failed]
        by_rate = sorted(repeated, key=lambda value: (-values[value].failed / values[value].jobs, -values[value].jobs))
        numbers = {number: value for value in values if (number := _number(value)) is not None}
        rising = [numbers[number] for number in sorted(numbers)]
        for operator, order in ("=", by_rate), (">=", rising[::-1]), ("<=", rising):
            best: tuple[float, int, _Tally] | None = None
            inside = _Tally(0, 0)
            for count, value in enumerate(order, 1):
                inside = _Tally(inside.jobs + values[value].jobs, inside.failed + values[value].failed)
                if not (values[value].failed and self._stands_out(inside, whole)):
                    continue
                choices = _log_choose(len(values), count) + math.log(count)
                log_chance = _log_tail(inside, whole) + (choices if operator == "=" else math.log(2 * len(order)))
                if best is None or log_chance < best[0]:
                    best = log_chance, count, inside
            if best:
                log_chance, count, inside = best
                conditions = [ParamCondition(column, "=", value) for value in order[:count] if values[value].failed]
                if operator != "=" and count > _VALUES_NAMED:
                    conditions = [ParamCondition(column, operator, order[count - 1])]
                yield _Split(conditions, inside.failed, log_chance, inside.jobs == inside.failed == whole.failed)

    def _stands_out(self, inside: _Tally, whole: _Tally) -> bool:
        failed_outside = whole.failed - inside.failed
        succeeded, succeeded_outside = inside.jobs - inside.failed, whole.jobs - inside.jobs - failed_outside
        return (
            inside.failed >= self._least_failed
            and inside.failed * succeeded_outside > _LEAST_ODDS_RATIO * failed_outside * succeeded
            and failed_outside <= _MAX_ODDS_ELSEWHERE * succeeded_outside * self.success_weight
        )


def _tallies(rows: Sequence[Row]) -> dict[str, dict[str, _Tally]]:
    """Counts jobs and failures by column and value, for the columns whose values both differ and repeat."""
    jobs = Counter(item for row in rows for item in row.params.items())
    failed = Counter(item for row in rows if row.has_failed for item in row.params.items())
    columns: defaultdict[str, dict[str, _Tally]] = defaultdict(dict)
    for (name, value), count in jobs.items():
        columns[name][value] = _Tally(count, failed[name, value])
    return {name: values for name, values in columns.items() if 1 < len(values) < sum(n for n, _ in values.values())}


def _log_tail(inside: _Tally, whole: _Tally) -> float:
    """Returns the log of a close upper bound on the chance that jobs drawn at random have at least so many failures."""
    succeeded, all_succeeded = inside.jobs - inside.failed, whole.jobs - whole.failed
    exactly = _log_choose(whole.failed, inside.failed) + _log_choose(all_succeeded, succeeded)
    # Each further term of the tail is at most this share of the one before.
    ratio = succeeded * (whole.failed - inside.failed) / ((inside.failed + 1) * (all_succeeded - succeeded + 1))
    return exactly - _log_choose(whole.jobs, inside.jobs) - math.log1p(-ratio)


def _log_choose(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)
