import pytest

from tests.support.sampled_job import SampledJob


@pytest.fixture
def job(folder, node_python):
    with SampledJob(folder, node_python) as job:
        yield job
