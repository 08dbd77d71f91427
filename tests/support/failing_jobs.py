"""Jobs that fail under a running daemon, with real files for their stderr and a stand-in schedd."""

import time

import pytest

from monitor.engine.control import stderr_keeper
from monitor.model.backoff import Backoff
from monitor.model.pacing import Pace
from tests.support.daemon import eventually
from tests.support.recorded_schedd import ad

KEY_ERROR = "KeyError: 'energy'"


class FailingJobs:
    """Makes jobs fail in the history of the stand-in schedd, under a running daemon."""

    def __init__(self, daemon, schedd, folder, config):
        self.daemon, self.schedd, self._folder, self._config = daemon, schedd, folder, config
        self._ads = []

    def add(self, job, stderr=None, ended=None, **more):
        """Returns the path of the job's stderr, which is written only if a text is given."""
        path, ended = self._folder / f"{job}.err", ended or int(time.time()) + 1
        if stderr is not None:
            path.write_text(stderr)
        ending = {"ExitCode": 1, "CompletionDate": ended, "NumJobStarts": 1, "Iwd": str(self._folder), "Err": path.name}
        self._ads.append(ad(job, 4, submitted=ended - 3, entered=ended, **ending | more))
        return path

    def publish(self):
        """Puts the jobs in the history, for the next poll."""
        self.schedd.answer(history=self._ads)

    async def poll(self):
        self.publish()
        await self.daemon.client.refresh()

    async def restart(self, more_config=""):
        await self.daemon.stop()
        await self.daemon.start_with(self._config + more_config)

    async def lines(self, job):
        return (await self.daemon.client.job(job)).stderr_lines

    async def kept(self, job):
        return await eventually(lambda: self.lines(job))


@pytest.fixture
async def failures(embedded, schedd, folder, log, monkeypatch):
    monkeypatch.setenv("PATH", schedd.env["PATH"])
    monkeypatch.setattr(stderr_keeper, "_PACE", Pace(0))
    monkeypatch.setattr(stderr_keeper, "_RECHECK_SECONDS", 0.02)
    monkeypatch.setattr(stderr_keeper, "Backoff", lambda: Backoff(0.02, 0.02))
    source = f'[sources.ap]\npoll_interval = "1h"\nowners = ["*"]\nlogs = ["{log}"]\n'
    await embedded.start_with(source)
    return FailingJobs(embedded, schedd, folder, source)
