"""When a report says that failures go with a value, and when it says nothing."""

import itertools
import random
import tracemalloc
from datetime import UTC, datetime

import pytest

from monitor.model.records import Job, Problem
from monitor.model.report import ParamCondition
from monitor.model.status import JobStatus
from monitor.render.params import describe_failures
from monitor.rules.advice.report import param_failures
from monitor.rules.advice.report.param_failures import OutcomeSample, Suspect, SuspectTotals, outcome_of

NOON = datetime(2026, 1, 10, 12, tzinfo=UTC)
ENDS = {
    "ok": ("completed", None, None),
    "exit": ("failed", "exit_code", "exit 3"),
    "memory": ("failed", "out_of_memory", "out of memory"),
    "held": ("held", "out_of_memory", "out of memory"),
    "held by user": ("held", "by_user", "by alice"),
    "removed": ("removed", "by_user", "by alice"),
    "running": ("running", None, None),
}


def grid(**columns):
    return [dict(zip(columns, values, strict=True)) for values in itertools.product(*columns.values())]


def outcome(row, end):
    status, kind, heading = ENDS[{True: "exit", False: "ok"}.get(end, end)]
    problem = kind and Problem(kind=kind, summary=heading, heading=heading)
    params = {name: str(value) for name, value in row.items()}
    job = Job(source="a", job="1", submission="", status=JobStatus(status), since=NOON, params=params, problem=problem)
    return outcome_of(job, None)


def said(rows, end):
    """Returns a report's sentences. `end` takes a row's values, and gives a key of ENDS or whether the job fails."""
    outcomes, sample = [outcome(row, end(**row)) for row in rows], OutcomeSample()
    for each in outcomes:
        sample.add(each)
    totals = SuspectTotals(sample.suspects())
    for each in outcomes:
        totals.add(each)
    return [describe_failures(each, has_more_to_come=False) for each in totals.findings()]


def claims(rows, end):
    return sorted(text.partition(": ")[2].partition(", against")[0] for text in said(rows, end))


SCAN = grid(mass=[100, 500, 900], seed=range(40))


def test_one_value():
    assert said(SCAN, lambda mass, seed: mass == 900) == [
        "Failed: all 40 with mass=900, against none of 80 other jobs. Cause: exit 3"
    ]


def test_most_jobs_of_a_value_among_stray_failures():
    assert said(SCAN, lambda mass, seed: (mass == 900) != (seed in (7, 20))) == [
        "Failed: 38 of 40 with mass=900, against 4 of 80 other jobs. Cause: exit 3"
    ]


def test_a_trial_of_nine_jobs_is_enough_but_one_of_four_is_not():
    assert claims(grid(mass=[1, 2, 3], seed=range(3)), lambda mass, seed: mass == 2) == ["all 3 with mass=2"]
    assert claims(grid(mass=[1, 2], seed=range(2)), lambda mass, seed: mass == 2) == []


def test_several_values_each_with_its_cause():
    ends = {"a": "memory", "c": "exit"}
    assert said(grid(model="abcd", seed=range(5)), lambda model, seed: ends.get(model, "ok")) == [
        "Failed: all 5 with model=a, against none of 10 other jobs. Cause: out of memory",
        "Failed: all 5 with model=c, against none of 10 other jobs. Cause: exit 3",
    ]


def test_values_of_two_columns_apart_and_together():
    rows = grid(mass=[100, 500, 900], model="abcd", seed=range(10))
    assert claims(rows, lambda mass, model, seed: mass == 900 or model == "b") == [
        "all 30 with model=b",
        "all 40 with mass=900",
    ]
    assert claims(rows, lambda mass, model, seed: mass == 900 and model == "b") == ["all 10 with model=b and mass=900"]


def test_a_range_of_numbers_is_given_by_its_bound():
    rows = grid(mass=range(50, 1050, 50), seed=range(3))
    assert claims(rows, lambda mass, seed: mass > 700) == ["all 18 with mass>=750"]
    assert claims(rows, lambda mass, seed: mass < 300) == ["all 15 with mass<=250"]
    assert claims(rows, lambda mass, seed: mass > 900) == ["all 3 with mass=1000", "all 3 with mass=950"]


def test_one_cause_goes_with_a_value_while_another_is_everywhere():
    def end(mass, seed):
        return "exit" if (seed + mass // 100) % 2 else "memory" if mass == 900 and seed % 4 == 1 else "ok"

    assert said(grid(mass=[100, 500, 900], seed=range(80)), lambda mass, seed: end(mass, seed + mass // 400)) == [
        "Failed (out of memory): 20 of 80 with mass=900, against none of 160 other jobs."
    ]


def test_a_hold_for_a_problem_counts_and_a_job_with_no_result_does_not():
    ends = ["running", "removed", "held by user", "held", "held", *["memory"] * 35]
    assert said(SCAN, lambda mass, seed: ends[seed] if mass == 900 or seed < 3 else "ok") == [
        "Failed or held: all 37 with mass=900 that have a result (3 more have none), against none of 74 other jobs. "
        "Cause: out of memory"
    ]


@pytest.mark.parametrize(
    ("rows", "end"),
    [
        (SCAN, lambda mass, seed: True),
        (SCAN, lambda mass, seed: False),
        (SCAN, lambda mass, seed: "exit" if mass == 900 else "running"),
        (SCAN, lambda mass, seed: "removed" if mass == 900 else "ok"),
        (SCAN, lambda mass, seed: (mass // 400 + seed) % 3 == 0),
        (SCAN, lambda mass, seed: (mass, seed) == (900, 3)),
        (grid(run=range(100), site=["cern"]), lambda run, site: run > 70),
        (grid(mass=[900], seed=range(30)) + grid(size=range(30)), lambda **row: "mass" in row),
    ],
    ids=["all fail", "none fails", "none succeeded", "by hand", "even", "one", "unique or same", "another table"],
)
def test_nothing_is_said(rows, end):
    assert said(rows, end) == []


def test_a_column_that_only_follows_another_is_not_named():
    rows = [{"run": n, **row, "heavy": row["mass"] > 100} for n, row in enumerate(SCAN)]
    assert claims(rows, lambda mass, **_: mass == 900) == ["all 40 with mass=900"]


@pytest.mark.slow
def test_failures_at_random_are_hardly_ever_blamed_on_a_value():
    chance, blamed = random.Random(1), 0
    for _ in range(1000):
        rows = grid(**{name: range(chance.randint(2, 7)) for name in "abc"})
        rate = chance.choice([0.03, 0.1, 0.3, 0.6, 0.9])
        blamed += bool(said(rows, lambda rate=rate, **_: chance.random() < rate and chance.choice(["exit", "memory"])))
    assert blamed <= 10


@pytest.mark.slow
def test_stray_failures_hardly_ever_add_a_value_to_the_true_one():
    chance, rows = random.Random(1), grid(mass=range(12), seed=range(15))
    found = [claims(rows, lambda mass, seed: mass == 9 or chance.random() < 0.15) for _ in range(500)]
    assert sum(each != ["all 15 with mass=9"] for each in found) <= 10


def test_what_only_the_sample_shows_is_dropped():
    totals = SuspectTotals([Suspect((ParamCondition("mass", "=", "900"),), None)])
    for row in SCAN:
        totals.add(outcome(row, row["seed"] < (6 if row["mass"] == 900 else 5)))
    assert totals.findings() == []


def test_counts_are_of_all_jobs_though_a_sample_is_searched(monkeypatch):
    monkeypatch.setattr(param_failures, "SAMPLE_SIZE", 50)
    assert said(grid(mass=range(5), seed=range(200)), lambda mass, seed: mass == 3) == [
        "Failed: all 200 with mass=3, against none of 800 other jobs. Cause: exit 3"
    ]


def test_memory_does_not_grow_with_the_jobs(monkeypatch):
    monkeypatch.setattr(param_failures, "SAMPLE_SIZE", 50)
    sample = OutcomeSample()
    tracemalloc.start()
    for n in range(3000):
        sample.add(outcome({"run": n}, n % 2 == 0))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 200_000
