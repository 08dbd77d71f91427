import pytest

from tests.support.allocation import Allocation
from tests.support.sampled_job import SampledJob


@pytest.fixture
def job(folder, node_python):
    with SampledJob(folder, node_python) as job:
        yield job


@pytest.fixture
def allocation(folder, node_python):
    with Allocation(folder, node_python) as allocation:
        yield allocation
