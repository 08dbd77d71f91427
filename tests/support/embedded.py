import asyncio
import contextlib

import pytest

from monitor.daemon import config
from monitor.daemon.wiring import running
from tests.support.api import logs_only
from tests.support.daemon import Daemon, unannounced


class Embedded(Daemon):
    """The real daemon on its real socket, but in the test's process, where it starts at once."""

    task = None

    async def start_with(self, text):
        path = self.state_dir.with_name("embedded.toml")
        path.write_text(unannounced(text))
        settings = config.load(path)
        settings.daemon.state_dir, settings.daemon.socket = self.state_dir, self.socket
        ready = asyncio.get_running_loop().create_future()

        async def run():
            async with running(settings):
                ready.set_result(None)
                await asyncio.Future()

        self._config, self.task = text, asyncio.create_task(run())
        done, _ = await asyncio.wait([ready, self.task], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
        await self.client.refresh()
        return self

    async def follow(self, *logs, more=""):
        return await self.start_with(f"{logs_only(*logs)}{more}")

    async def start(self):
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
    """Not yet started."""
    daemon = Embedded(folder)
    yield daemon
    await daemon.client.close()
    await daemon.stop()


@pytest.fixture
def log(folder):
    """An empty user log."""
    path = folder / "job.log"
    path.touch()
    return path
