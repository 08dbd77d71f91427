"""A daemon whose one source is the local queue."""

import pytest

from tests.support.local_queue import end_queue, queue_folder


@pytest.fixture
async def queue(folder):
    """The queue's folder. After the test, no job or runner of it is left."""
    yield queue_folder(folder)
    await end_queue(queue_folder(folder))


@pytest.fixture
async def lab(queue, daemon):
    """A running daemon with the source `lab`, which has two CPUs."""
    daemon.env["HOOK_SECRET"] = "hush"
    return await daemon.start_with('[sources.lab]\nscheduler = "local"\ncpus = 2\npoll_interval = "1s"')
