"""Fixtures that give a test a real Slurm cluster, or recorded answers of one."""

import os

import pytest

from tests.support.cluster import running_cluster
from tests.support.recorded_slurm import RecordedSlurm


@pytest.fixture
def cluster(pool):
    """A real Slurm cluster. It is new for each test, as they assert on every job in it or stop its daemons."""
    with running_cluster(pool) as cluster:
        yield cluster


@pytest.fixture
def cluster_without_accounting(pool):
    with running_cluster(pool, accounting="off") as cluster:
        yield cluster


@pytest.fixture
def cluster_of_five(pool):
    """A cluster that also has the nodes n3 to n5, with GPUs and hardware threads."""
    with running_cluster(pool, nodes=5) as cluster:
        yield cluster


@pytest.fixture
async def slurm(folder, monkeypatch):
    """Stand-ins for Slurm's programs, which give recorded answers and are on the PATH."""
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    slurm = RecordedSlurm(folder)
    yield slurm
    await slurm.close()
