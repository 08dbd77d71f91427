import os

import pytest

from tests.support.cluster import running_cluster
from tests.support.recorded_slurm import RecordedSlurm


@pytest.fixture
def cluster(pool):
    """New for each test, as it starts in seconds, and a daemon would hear of every earlier job."""
    with running_cluster(pool) as cluster:
        yield cluster


@pytest.fixture
def cluster_without_accounting(pool):
    with running_cluster(pool, accounting="off") as cluster:
        yield cluster


@pytest.fixture
async def slurm(folder, monkeypatch):
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    slurm = RecordedSlurm(folder)
    yield slurm
    await slurm.close()
