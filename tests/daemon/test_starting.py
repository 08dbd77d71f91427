"""What clients are told while a start is held up."""

import asyncio
import contextlib

import aiohttp

from monitor.daemon import wiring
from monitor.daemon.supervisor import Supervisor
from tests.support.api import http
from tests.support.daemon import eventually
from tests.support.logs import append, whole_life


async def test_a_start_that_the_store_holds_up_names_the_cause_and_never_says_there_are_no_jobs(
    embedded, log, monkeypatch
):
    append(log, whole_life())
    has_room, apply = asyncio.Event(), Supervisor.apply

    # A disk can't be made to fill just between the opening of the store and its first commit.
    async def stalled(self, config):
        self.db.error = "No space left on device."
        await has_room.wait()
        self.db.error = None
        return await apply(self, config)

    async def answer():
        with contextlib.suppress(aiohttp.ClientConnectionError):
            return await http(embedded, "/v1/jobs")

    monkeypatch.setattr(Supervisor, "apply", stalled)
    monkeypatch.setattr(wiring, "_RETRY_SECONDS", 0.01)
    starting = asyncio.create_task(embedded.follow(log))

    refused = await eventually(answer)
    has_room.set()
    await starting

    assert (refused.status, refused.body["detail"]) == (503, "No space left on device.")
    assert list(await embedded.jobs()) == ["1.0"]
