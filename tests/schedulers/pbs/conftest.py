"""Gives tests PBS's recorded answers, and leaves out those on a real OpenPBS unless there is one."""

import os

import pytest

from tests.support.pbs_cluster import HAS_OPENPBS
from tests.support.recorded_pbs import RecordedPbs

collect_ignore_glob = [] if HAS_OPENPBS else ["test_real_*.py"]


@pytest.fixture
async def pbs(folder, monkeypatch):
    """Stand-ins for PBS's programs, which give recorded answers and are on the PATH."""
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    pbs = RecordedPbs(folder)
    yield pbs
    await pbs.close()
