"""The request that a report suggests for a group of jobs."""

from datetime import UTC, datetime

from hypothesis import given
from hypothesis import strategies as st

from monitor.model.records import Job, Layout, Problem, Request, Usage
from monitor.model.status import JobStatus
from monitor.rules.advice import sizing
from monitor.rules.advice.report.resources import ResourceTotals

GB = 1024**3
SIZES = st.none() | st.integers(1, 64 * GB)


def job(status=JobStatus.COMPLETED, **fields):
    return Job(source="hpc", job="1", submission="", status=status, since=datetime(2026, 1, 1, tzinfo=UTC), **fields)


def resources_of(*jobs):
    totals = ResourceTotals()
    for each in jobs:
        totals.add(each, [])
    return totals.resources()


def test_memory_is_for_each_node_and_cores_for_each_task():
    wide = {
        "request": Request(cpus=512, memory_bytes=800 * GB),
        "usage": Usage(wall_seconds=1000, cpu_seconds=480_000, memory_bytes=512 * GB),
    }
    known = resources_of(job(layout=Layout(nodes=4, tasks=512), **wide))
    assert (known.cpus.suggested, known.cpus.suggested_for) == (1, "task")
    assert (known.memory_bytes.suggested, known.memory_bytes.suggested_for) == (160 * GB, "node")
    assert resources_of(job(layout=Layout(nodes=4), **wide)).cpus.suggested is None


@given(st.lists(st.tuples(SIZES, SIZES), max_size=4), SIZES, SIZES)
def test_where_a_job_ran_out_the_figure_suffices_for_every_job_or_there_is_none(others, had, used):
    figure = sizing.raised("memory_bytes", had, used)
    problem = Problem(kind="out_of_memory", summary="", next_request=figure and Request(memory_bytes=figure))
    stopped = job(JobStatus.REMOVED, request=Request(memory_bytes=had), usage=Usage(memory_bytes=used), problem=problem)
    well = [job(request=Request(memory_bytes=asked), usage=Usage(memory_bytes=peak)) for asked, peak in others]

    suggested = resources_of(*well, stopped).memory_bytes.suggested

    assert (suggested is None) == (figure is None)
    assert resources_of(stopped).memory_bytes.suggested == figure
    if figure:
        assert suggested >= max([figure, *(size or 0 for pair in others for size in pair)])


def test_partial_samples_can_raise_a_request_but_never_lower_one():
    large = Request(cpus=8, gpus=4, memory_bytes=8 * GB)

    def suggested(partial_usage, used=GB, request=large):
        usage = Usage(wall_seconds=100, cpu_seconds=100, memory_bytes=used, average_gpus=1)
        found = resources_of(job(request=request, usage=usage, partial_usage=partial_usage))
        return found.cpus.suggested, found.gpus.suggested, found.memory_bytes.suggested

    everything = ["cpu_seconds", "average_gpus", "memory_bytes"]
    assert suggested([]) == (1, 1, 2 * GB)
    assert suggested(["memory_bytes"]) == (1, 1, 8 * GB)
    assert suggested(everything) == (8, 4, 8 * GB)
    assert suggested(everything, used=8 * GB) == (8, 4, 10 * GB)
    assert suggested(everything, request=Request()) == (None, None, None)
