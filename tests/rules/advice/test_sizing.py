"""The rules of sizing hold for any figures, all the way to the flag that a user types."""

import shlex

from hypothesis import given
from hypothesis import strategies as st

from monitor.model.sizes import parse_size
from monitor.model.times import parse_duration
from monitor.rules.advice import sizing
from monitor.rules.advice.groups import ProblemGroup
from monitor.schedulers.slurm.problems import PROBLEMS as SLURM
from tests.support.problems import MB, OVER_MEMORY, advised_flags, diagnosed, held_for

FIELD = st.sampled_from(["memory_bytes", "disk_bytes", "wall_seconds"])
AMOUNT = st.integers(1, 10**7) | st.integers(1, 2**42)
MEGABYTES = st.integers(1, 10**6)


@given(FIELD, st.none() | AMOUNT, st.none() | AMOUNT)
def test_a_raised_request_is_above_what_the_job_had_and_used_or_is_not_given(field, had, used):
    figure = sizing.raised(field, had, used)

    assert figure is None if had is None else figure > max(had, used or 0)


@given(FIELD, st.none() | AMOUNT, st.none() | AMOUNT, st.booleans())
def test_a_group_gets_more_than_it_used_and_never_less_if_a_job_ran_out(field, had, used, ran_out):
    figure = sizing.fitted(field, had, used, ran_out=ran_out)

    assert (figure is None) == ((had if ran_out else used) is None)
    assert figure is None or figure > max(used or 0, had if ran_out else 0)


def test_rounding_does_not_raise_a_request_that_is_enough():
    assert sizing.fitted("memory_bytes", 1700 * MB, 1300 * MB, ran_out=False) == 1700 * MB


@given(FIELD, st.integers(1, 10**7))
def test_a_flag_reads_back_as_its_figure(field, had):
    figure = sizing.raised(field, had if field == "wall_seconds" else had * 1000, None)
    parse = parse_duration if field == "wall_seconds" else parse_size

    assert parse(sizing.spell(field, figure)) == figure


@given(st.lists(st.tuples(MEGABYTES, MEGABYTES, MEGABYTES, MEGABYTES), min_size=1, max_size=5))
def test_the_command_for_a_group_asks_for_more_than_any_of_its_jobs_had_or_used(figures):
    jobs = [
        held_for(
            OVER_MEMORY.format(limit=limit, used=peak),
            34,
            id=f"1.{index}",
            requested_memory_bytes=requested * MB,
            memory_bytes=sampled * MB,
        )
        for index, (limit, peak, requested, sampled) in enumerate(figures)
    ]

    problem = ProblemGroup(jobs).problem()

    *_, flag, size = shlex.split(problem.advice_command)
    assert flag == "--memory" and parse_size(size) > max(map(max, figures)) * MB
    assert parse_size(size) == max(job.problem.next_request.memory_bytes for job in jobs)


@given(st.integers(1, 64), MEGABYTES, MEGABYTES)
def test_the_flag_for_each_node_gives_the_job_more_than_it_had_or_used_in_all(nodes, each, used):
    story = {"requested_nodes": nodes, "requested_memory_bytes": nodes * each * MB, "memory_bytes": used * MB}

    _, size = advised_flags(diagnosed("failed", SLURM, reason="out of memory", **story).problem)

    assert max(each * nodes, used) * MB < parse_size(size) * nodes <= 4 * max(each * nodes, used) * MB


@given(st.integers(1, 10**6))
def test_a_time_is_spelled_exactly(seconds):
    assert parse_duration(sizing.spell("wall_seconds", seconds)) == seconds
