"""Runs the real `jobtrail` command and its daemon as processes."""

import asyncio
import inspect
import itertools
import json
import os
import signal
import sys
from pathlib import Path
from typing import NamedTuple

from monitor import Client
from monitor.engine.announce.alerts_config import AlertsConfig
from tests.support.forked import ForkedProcess, can_fork

JOBTRAIL = str(Path(sys.executable).with_name("jobtrail"))
ANNOUNCED = ("job.alert", "group.finished")


class Finished(NamedTuple):
    """The exit code and output of a command that has ended."""

    code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        """Its stdout, read as one JSON value on each line."""
        return [json.loads(line) for line in self.stdout.splitlines()]


async def eventually(check, timeout=30, pause=0.05):
    """Returns the first true result of `check`, which may be async."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert asyncio.get_running_loop().time() < deadline, f"still not so after {timeout} s"
        await asyncio.sleep(pause)


async def run_command(*command, stdin=b"", timeout=120, **options):
    """Runs any program to its end. `options` are those of `subprocess.Popen`."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, **options)
    return await _finish(process, stdin, timeout)


async def jobtrail(*arguments, stdin=b"", timeout=120, env=None, cwd=None, **options):
    """Runs `jobtrail` to its end. It is forked if it can be; `run_command(JOBTRAIL, ...)` always runs the script."""
    env = os.environ if env is None else env
    if options or not can_fork(env):
        return await run_command(JOBTRAIL, *arguments, stdin=stdin, timeout=timeout, env=env, cwd=cwd, **options)
    return await _finish(await ForkedProcess.start([JOBTRAIL, *arguments], env, cwd), stdin, timeout)


async def _finish(process, stdin, timeout):
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin), timeout)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Finished(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def without_announcements(config):
    """Turns off alerts and finished groups in a config that has no [alerts] table, so that events can be counted."""
    off = "".join(f'{alert} = "off"\n' for alert in AlertsConfig.__struct_fields__ if alert != "groups")
    return config if "[alerts]" in config else f"{config}\n[alerts]\ngroups = []\n{off}"


def assert_unbroken(events):
    """Asserts that each job's transitions form one chain, and that nothing follows an end."""
    assert all(earlier.seq < later.seq for earlier, later in itertools.pairwise(events))
    status = {}
    for event in events:
        if event.type == "job.transition":
            job = event.source, event.job, event.submission
            assert event.from_ == status.get(job) != event.to, event
            assert event.from_ not in ("completed", "failed", "removed"), event
            status[job] = event.to


class Daemon:
    """Runs `jobtrail run` on a state folder and socket of its own. It can be started again after it has ended."""

    def __init__(self, folder):
        self.state_dir = folder / "state"
        self.socket = folder / "run" / "j.sock"
        self._output = folder / "daemon.out"
        self.client = Client(self.socket)
        self.process = None
        self.arguments = ()
        # Variables that it gets beside those of the test.
        self.env = {}
        # A command to run it under, such as `setpriv`.
        self.prefix = ()

    def move_socket(self, path):
        """Chooses another path for its socket. Call this before the first start."""
        self.socket, self.client = path, Client(path)

    async def start(self, *arguments):
        """Starts it, and returns when its socket answers. With no arguments, it gets those of the last start."""
        self.arguments = arguments or self.arguments
        command = JOBTRAIL, "run", *self.arguments, "--state-dir", self.state_dir, "--socket", self.socket
        env = os.environ | self.env
        with open(os.devnull, "rb") as nothing, self._output.open("ab") as output:
            if self.prefix or not can_fork(env):
                words = map(str, [*self.prefix, *command])
                self.process = await asyncio.create_subprocess_exec(
                    *words, stdin=nothing, stdout=output, stderr=output, env=env
                )
            else:
                self.process = await ForkedProcess.start(command, env, stdio=(nothing, output, output))
        await eventually(self._answers, pause=0.02)
        return self

    async def follow(self, *logs):
        """Starts it on these logs, with no polls and no announcements, and waits until they are read."""
        await self.start_with("", *logs, "--poll-interval", "off")
        await self.client.refresh()

    async def start_with(self, config, *arguments):
        """Starts it on a config file with this text."""
        path = self._output.with_name("jobtrail.toml")
        path.write_text(without_announcements(config))
        return await self.start("--config", path, *arguments)

    async def stop(self, how=signal.SIGTERM):
        """Sends it the signal if it is running, and returns its exit code."""
        if self.process and self.process.returncode is None:
            self.process.send_signal(how)
            try:
                return await asyncio.wait_for(self.process.wait(), 30)
            finally:
                if self.process.returncode is None:
                    self.process.kill()

    async def kill(self):
        await self.stop(signal.SIGKILL)

    @property
    def output(self):
        """All that it has written to stdout and stderr, over all of its starts."""
        return self._output.read_text(errors="replace") if self._output.exists() else ""

    async def cli(self, *arguments, **options):
        """Runs a `jobtrail` command against this daemon."""
        return await jobtrail(*arguments, "--socket", self.socket, **options)

    async def submit(self, *words, **options):
        """Runs `jobtrail submit`, which must succeed, and returns the ids that it prints."""
        done = await jobtrail("submit", "--socket", self.socket, *words, **options)
        assert done.code == 0, done
        return done.stdout.split()

    async def jobs(self, *ids, **filters):
        return {job.job: job async for job in self.client.jobs(*ids, **filters)}

    async def events(self, *ids, **filters):
        """Returns its events, but for alerts and finished groups, which come a little after their cause."""
        events = [event async for event in self.client.events(*ids, **filters)]
        if not ids and not filters.keys() - {"after"}:
            assert [event.seq for event in events] == [events[0].seq + n for n in range(len(events))]
        return [event for event in events if event.type not in ANNOUNCED]

    async def announced(self, *ids, **filters):
        """Returns only its alerts and finished groups."""
        return [event async for event in self.client.events(*ids, **filters) if event.type in ANNOUNCED]

    async def statuses(self, job):
        """Returns each status that the job has had, in order."""
        return [event.to for event in await self.events(job)]

    async def source(self):
        """Returns the health of its first source."""
        return (await self.client.health()).sources[0]

    async def reaches(self, job, status, timeout=30):
        """Waits until the job has this status, and returns the job."""

        async def is_there():
            found = (await self.jobs(job)).get(job)
            return found if found and found.status == status else None

        return await eventually(is_there, timeout)

    async def _answers(self):
        assert self.process.returncode is None, self.output
        try:
            return await self.client.health()
        except ConnectionError:
            return None
