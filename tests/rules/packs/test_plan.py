"""Dividing a pack's tasks among allocations."""

import itertools
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.model.control import JobDescription, with_defaults
from monitor.model.errors import UsageError
from monitor.model.pack_plan import NOT_PLANNED
from monitor.model.tables import Table
from monitor.model.times import parse_estimate
from monitor.rules.packs import placement, table_tasks
from monitor.rules.packs.flags import applicable_defaults, check_pack_flags
from monitor.rules.packs.plan import plan_pack
from monitor.rules.packs.plan_text import plan_text

GB = 1024**3
HOUR = 3600


def described(rows=None, defaults=None, **flags):
    """Returns a checked description. A row is a name, the names that it waits for, and a duration."""
    asked = JobDescription(**{"command": ["fit"], "each": "table" if rows else None} | flags)
    description = with_defaults(asked, applicable_defaults(asked, JobDescription(**defaults or {})))
    if rows:
        description.table = Table.of(["name", "after", "takes"], ([*row, "", ""][:3] for row in rows))
    check_pack_flags(description)
    return description


def planned(rows=None, **flags):
    return plan_pack(described(rows, **flags))


def ordered(rows, **flags):
    return planned(rows, depends_column="after", **flags)


def shape(plan):
    """Returns each allocation's rows, with the allocations that it waits for."""
    return [(list(each.rows), list(group.after)) for group in plan.groups for each in group.allocations]


def sizes(plan):
    return [len(each.rows) for each in plan.allocations()]


def chain(length, prefix="t"):
    return [(f"{prefix}{n}", f"{prefix}{n - 1}" if n else "", "1m") for n in range(length)]


def test_by_count_the_rows_keep_their_order_and_need_one_submit():
    plan = planned(count=7, pack=3)
    assert shape(plan) == [([0, 1, 2], []), ([3, 4, 5], []), ([6], [])]
    assert len(plan.groups) == 1


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, [6, 6, 6, 6, 6]),
        ({"cpus": 4}, [24, 6]),
        ({"cpus": 4, "task_cpus": 2}, [12, 12, 6]),
        ({"cpus": 4, "memory_bytes": 3 * GB, "task_memory_bytes": GB}, [18, 12]),
        ({"cpus": 1, "concurrency": 5}, [30]),
        ({"cpus": 16, "gpus": 2}, [12, 12, 6]),
        ({"cpus": 4, "pack": 20}, [20, 10]),
    ],
)
def test_by_time_an_allocation_gets_what_fits_with_that_many_at_once(flags, expected):
    assert sizes(planned(count=30, pack_time_seconds=HOUR, estimate="10m", **flags)) == expected


def test_fractions_of_a_second_fill_an_allocation_exactly():
    assert sizes(planned(count=600, pack_time_seconds=30, estimate="0.1")) == [300, 300]


def test_a_short_task_goes_where_an_earlier_allocation_has_time_left():
    rows = [("a", "", "40m"), ("b", "", "00:45:00"), ("c", "", "20 min"), ("d", "", "900")]
    assert shape(planned(rows, pack_time_seconds=HOUR, estimate="Takes")) == [([0, 2], []), ([1, 3], [])]


@pytest.mark.parametrize(
    ("text", "seconds"),
    {"90": 90, " 1.5H ": 5400, "1h30m": 5400, "1 hour 5 mins": 3900, "2-01:00:00": 176400, "1.5e3": 1500}.items(),
)
def test_an_estimate_is_read_as_people_write_it(text, seconds):
    assert parse_estimate(text) == seconds


@pytest.mark.parametrize("text", ["", "5:30", "5ms", "-1", "nan", "1h30", "3 months"])
def test_an_estimate_that_is_unclear_is_refused(text):
    with pytest.raises(UsageError, match=r"Row 2 has .* where --estimate needs a duration"):
        planned([("a", "", "1"), ("b", "", text)], pack=5, estimate="takes")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"pack": 10}, (None, None, None)),
        ({"pack_time_seconds": 2 * HOUR, "estimate": "1m"}, (None, None, 150 * 60)),
        ({"pack": 10, "estimate": "1m"}, (None, None, 15 * 60)),
        ({"pack": 10, "estimate": "1m", "wall_seconds": HOUR}, (None, None, HOUR)),
        ({"pack": 10, "task_cpus": 2, "concurrency": 3, "task_memory_bytes": GB}, (6, 3 * GB + GB // 16, None)),
        ({"pack": 2, "cpus": 8, "task_memory_bytes": GB}, (8, 2 * GB + GB // 16, None)),
    ],
)
def test_what_an_allocation_is_not_given_follows_from_its_tasks(flags, expected):
    description = planned(count=100, **flags).description
    for asked in (description, description.given):
        assert (asked.cpus, asked.memory_bytes, asked.wall_seconds) == expected


def test_a_default_gives_way_to_a_flag_that_it_would_contradict():
    defaults = {"wall_seconds": HOUR, "task_cpus": 8, "nodes": 2, "task_memory_bytes": GB}
    asked = planned(count=9, pack_time_seconds=4 * HOUR, estimate="1h", cpus=2, defaults=defaults).description
    assert (asked.wall_seconds, asked.task_cpus, asked.nodes, asked.task_memory_bytes) == (5 * HOUR, None, None, GB)
    assert described(defaults=defaults).task_cpus is None


def test_tasks_that_may_outgrow_their_allocation_bring_a_warning():
    assert (
        "take 1h40m, which is over --time 1h" in planned(count=100, pack=100, estimate="1m", wall_seconds=HOUR).warnings
    )
    crowded = planned(count=9, pack=9, concurrency=3, memory_bytes=2 * GB, task_memory_bytes=GB)
    assert "can use more than --memory 2G" in crowded.warnings
    assert not planned(count=9, pack=9, estimate="1m", cpus=3, memory_bytes=2 * GB, task_memory_bytes=GB).warnings


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"pack": None, "task_time_seconds": 5}, "--task-time is for the tasks of a pack"),
        ({"count": None}, "--pack needs tasks to pack"),
        ({"command": [], "file": "job.sh"}, "not a file to submit"),
        ({"pack_time_seconds": 60}, "--pack-time needs --estimate"),
        ({"depends_column": "after"}, "needs --each"),
        ({"nodes": 2}, "--nodes is for the ranks of one job"),
        ({"options": {"tasks_per_node": 2}}, "--tasks-per-node is for the ranks"),
        ({"task_cpus": 3, "cpus": 2}, "--task-cpus 3 does not fit in an allocation, which has --cpus 2"),
        ({"task_memory_bytes": 2 * GB, "memory_bytes": GB}, "--task-memory 2G does not fit"),
        ({"task_time_seconds": 90, "wall_seconds": 60}, "--task-time 1m30s does not fit"),
        ({"pack_time_seconds": 90, "wall_seconds": 60, "estimate": "1"}, "--pack-time 1m30s does not fit"),
        (
            {"pack_time_seconds": 60, "estimate": "2m"},
            "A task is estimated to take 2m, which does not fit in --pack-time",
        ),
        ({"estimate": "soon"}, '--estimate takes a duration .* not "soon"'),
        ({"count": 10**9}, "up to 1,000,000 tasks"),
    ],
)
def test_flags_that_cannot_work_are_refused_by_name(flags, words):
    with pytest.raises(UsageError, match=words):
        planned(**{"count": 4, "pack": 2} | flags)


@pytest.mark.parametrize(
    ("rows", "flags", "words"),
    [
        ([("a", "b")], {}, 'Row 1 waits for "b", and no row has that name'),
        ([("a",), ("b",), ("c", "a,b")], {}, "Separate names by spaces"),
        ([("a",), ("b",), (" a",)], {}, 'Rows 1 and 3 are both named "a"'),
        ([("a",), ("b", "a b")], {}, 'Row 2, "b", waits for itself'),
        ([("x", "a"), ("a", "b"), ("b", "a")], {}, '"a" waits for "b", which waits for "a"\\.'),
        ([("t0", "t99"), *chain(100)[1:]], {}, 'and so on through 100 rows, back to "t0"'),
        ([("a",)], {"depends_column": "aftr"}, 'Did you mean "after"'),
        ([("a",)], {"depends_column": "name"}, "must be another"),
        (
            [("a", "", "1"), ("b", "", "2h")],
            {"estimate": "takes", "wall_seconds": HOUR},
            "Row 2 is estimated to take 2h",
        ),
    ],
)
def test_a_table_that_cannot_run_is_refused_with_the_row(rows, flags, words):
    with pytest.raises(UsageError, match=words):
        planned(rows, **{"pack": 2, "depends_column": "after"} | flags)


@pytest.mark.parametrize(
    ("module", "limit", "words"),
    [
        (placement, "MAX_ALLOCATIONS", "up to 3 allocations"),
        (placement, "MAX_LEVELS", "Up to 3 allocations can wait for each other"),
        (table_tasks, "MAX_DEPENDENCIES", "up to 3 dependencies"),
    ],
)
def test_a_plan_past_a_limit_is_refused(monkeypatch, module, limit, words):
    monkeypatch.setattr(module, limit, 3)
    assert sizes(ordered(chain(3), pack=1)) == [1, 1, 1]
    with pytest.raises(UsageError, match=words):
        ordered(chain(5), pack=1)


def test_a_task_joins_its_blockers_however_far_apart_their_rows_are():
    rows = [(f"{step}{n}", f"make{n}" if step == "fit" else "") for step in ("fit", "make") for n in range(3)]
    assert shape(ordered(rows, pack=4)) == [([3, 0, 4, 1], []), ([5, 2], [])]


def test_tasks_that_wait_for_one_row_do_not_wait_for_each_other():
    rows = [("setup",), *((f"m{n}", "setup") for n in range(6)), ("sum", "m0 m1 m2 m3 m4 m5")]
    assert shape(ordered(rows, pack=3)) == [([0, 1, 2], []), ([3, 4, 5], [0]), ([6], [0]), ([7], [0, 1, 2])]


def test_an_allocation_waits_only_for_those_that_have_its_blockers():
    plan = ordered(chain(4, "a") + chain(4, "b"), pack=2)
    assert shape(plan) == [([0, 1], []), ([4, 5], []), ([2, 3], [0]), ([6, 7], [1])]


def test_many_different_waits_share_one_submit():
    plan = ordered([row for n in range(100) for row in chain(2, f"c{n}-")], pack=1)
    assert [(len(group.allocations), list(group.after)) for group in plan.groups] == [(100, []), (100, [*range(100)])]


def test_a_chain_takes_its_whole_time_however_many_tasks_can_run_at_once():
    plan = ordered(chain(5, "a") + chain(3, "b"), pack_time_seconds=180, estimate="takes", cpus=8)
    assert shape(plan) == [([0, 5, 1, 6, 2, 7], []), ([3, 4], [0])]
    assert [each.seconds for each in plan.allocations()] == [180, 120]


def test_a_chain_may_be_longer_than_python_can_recurse():
    length = sys.getrecursionlimit() * 2
    assert sizes(ordered(chain(length)[::-1], pack=length)) == [length]


def test_a_dry_run_is_short_at_any_size():
    lines = plan_text(planned(count=50_000, pack=100, cpus=32, task_time_seconds=90, max_running=5)).splitlines()
    assert lines[:5] == [
        "50,000 tasks in 500 allocations.",
        "Each allocation asks for 32 cores, and runs 32 tasks at a time.",
        "Each task has a time limit of 1m30s.",
        "At most 5 allocations will run at a time.",
        "  Allocation 0: 100 tasks (0-99)",
    ]
    assert lines[14:] == [
        "  ... and 488 more ...",
        "  Allocation 498: 100 tasks (49800-49899)",
        "  Allocation 499: 100 tasks (49900-49999)",
    ]
    assert "1 task (2), about 1m, after allocation 0\n" in plan_text(ordered(chain(3), pack=2, estimate="1m"))


@st.composite
def graphs(draw):
    """Draws each row's blockers, with no cycle, and its seconds."""
    order = draw(st.permutations(range(draw(st.integers(1, 25)))))
    earlier = {row: order[:place] for place, row in enumerate(order)}
    blockers = [
        draw(st.sets(st.sampled_from(earlier[row]), max_size=3)) if earlier[row] else set() for row in sorted(order)
    ]
    return blockers, draw(st.lists(st.integers(0, 10), min_size=len(order), max_size=len(order)))


def seconds_in_order(rows, blockers, seconds, at_once):
    """Returns how long the rows take if each starts as soon as it can, but none before the one that it follows."""
    start, ends = 0, {}
    for row in rows:
        lane_free = sorted(ends.values())[-at_once] if len(ends) >= at_once else 0
        start = max(start, lane_free, *(ends.get(blocker, 0) for blocker in blockers[row]))
        ends[row] = start + seconds[row]
    return max(ends.values())


@pytest.mark.slow
@settings(max_examples=100, deadline=None)
@given(graphs(), st.integers(1, 30), st.none() | st.integers(10, 40), st.integers(1, 4), st.sets(st.integers(0, 24)))
def test_any_plan_runs_each_row_once_after_its_blockers_and_within_the_limits(graph, most, limit, at_once, done):
    blockers, seconds = graph
    table = [
        (f"r{row}", " ".join(f"r{each}" for each in blockers[row]), str(seconds[row])) for row in range(len(seconds))
    ]
    description = described(
        table, pack=most, pack_time_seconds=limit, cpus=at_once, estimate="takes", depends_column="after"
    )
    rows = [row for row in range(len(table)) if row not in done]
    plan = plan_pack(description, rows, first_number=7)
    allocations = list(plan.allocations())
    assert sorted(itertools.chain.from_iterable(each.rows for each in allocations)) == rows
    assert [each.number for each in allocations] == list(range(7, 7 + len(allocations)))
    assert [row for row, number in enumerate(plan.allocation_of) if number != NOT_PLANNED] == rows
    for group in plan.groups:
        assert all(7 <= number < group.allocations[0].number for number in group.after)
        for allocation in group.allocations:
            assert 0 < len(allocation.rows) <= most
            assert seconds_in_order(allocation.rows, blockers, seconds, at_once) <= allocation.seconds <= (limit or 250)
            for place, row in enumerate(allocation.rows):
                assert plan.allocation_of[row] == allocation.number
                assert set(plan.tasks.blockers(row)) == blockers[row]
                for blocker in blockers[row] - done:
                    assert blocker in allocation.rows[:place] or plan.allocation_of[blocker] in group.after
    if not limit and len(rows) <= most:
        assert len(allocations) <= 1
