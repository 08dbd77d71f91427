"""A factor becomes each job's own figure."""

import pytest

from monitor.model.control import JobDescription
from monitor.model.errors import UsageError
from monitor.model.records import Request
from monitor.rules.advice import factors
from monitor.rules.packs.reruns import changes_for
from tests.support.problems import GB, diagnosed

MB = 1024**2


def test_memory_is_multiplied_for_each_node():
    job = diagnosed("failed", requested_memory_bytes=400 * MB, requested_nodes=4, requested_wall_seconds=100)

    request = factors.scaled(factors.current_request(job), Request(cpus=2), {"memory_bytes": 1.1, "wall_seconds": 1.1})

    assert request == Request(cpus=2, memory_bytes=110 * MB, wall_seconds=110)


def test_a_request_that_is_not_known_has_no_multiple():
    with pytest.raises(UsageError, match="no known time request"):
        factors.scaled(Request(memory_bytes=GB), Request(), {"wall_seconds": 2})


@pytest.mark.parametrize(("figure", "factor"), [(None, 0), (None, -2), (None, float("nan")), (None, 1e9), (GB, 2)])
def test_a_factor_out_of_range_or_beside_a_figure_is_refused(figure, factor):
    with pytest.raises(UsageError, match="--memory takes"):
        factors.check_factors(Request(memory_bytes=figure), {"memory_bytes": factor})


def test_many_different_figures_are_rounded_up_to_few():
    requests = {size: Request(memory_bytes=size * MB) for size in range(1000, 4000)}
    few = dict(list(requests.items())[:16])

    rounded = factors.with_few_different(requests, {"memory_bytes": 2})

    assert len(set(rounded.values())) == 9
    assert all(size * MB <= request.memory_bytes <= 1.2 * size * MB for size, request in rounded.items())
    assert factors.with_few_different(few, {"memory_bytes": 2}) == few


@pytest.mark.parametrize(
    ("task_memory", "asked", "changes"),
    [
        (GB, 2 * GB, {"task_memory_bytes": 2 * GB, "memory_bytes": 8 * GB, "concurrency": 3}),
        (GB, 9 * GB, {"task_memory_bytes": 9 * GB, "memory_bytes": 9 * GB + 64 * MB, "concurrency": 1}),
        (None, 3 * GB, {"task_memory_bytes": 3 * GB, "memory_bytes": 8 * GB, "concurrency": 2}),
        (None, 16 * GB, {"memory_bytes": 16 * GB}),
    ],
)
def test_an_allocation_grows_only_as_far_as_one_task_needs(task_memory, asked, changes):
    pack = JobDescription(pack=100, memory_bytes=8 * GB, task_memory_bytes=task_memory)

    assert changes_for(pack, 7, [Request(memory_bytes=asked), Request(memory_bytes=MB)]) == changes
