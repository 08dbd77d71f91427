"""Runs the real daemon inside the test's process, where a test can monkeypatch it."""

import asyncio
import contextlib

import pytest

from monitor.daemon import config
from monitor.daemon.wiring import running
from tests.support.api import logs_only
from tests.support.daemon import Daemon, without_announcements


class EmbeddedDaemon(Daemon):
    """A `Daemon` that runs as a task, on a real socket. A start returns once its sources have been read."""

    task = supervisor = None

    async def start_with(self, text):
        path = self.state_dir.with_name("embedded.toml")
        path.write_text(without_announcements(text))
        settings = config.load(path)
        settings.daemon.state_dir, settings.daemon.socket = self.state_dir, self.socket
        ready = asyncio.get_running_loop().create_future()

        async def run():
            async with running(settings) as self.supervisor:
                ready.set_result(None)
                await asyncio.Future()

        self._config = text
        self.task = asyncio.create_task(run())
        done, _ = await asyncio.wait([ready, self.task], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
        await self.client.refresh()
        return self

    async def follow(self, *logs, more=""):
        """Starts it on these logs, with no polls. `more` is further text for its config."""
        return await self.start_with(f"{logs_only(*logs)}{more}")

    async def start(self):
        """Starts it again with its last config."""
        return await self.start_with(self._config)

    async def stop(self):
        task, self.task = self.task, None
        if task and task.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                await task
        elif task:
            task.result()


@pytest.fixture
async def embedded(folder):
    """A daemon that runs in the test's process, and is not yet started."""
    daemon = EmbeddedDaemon(folder)
    yield daemon
    await daemon.client.close()
    await daemon.stop()


@pytest.fixture
def log(folder):
    """An empty user log."""
    path = folder / "job.log"
    path.touch()
    return path
