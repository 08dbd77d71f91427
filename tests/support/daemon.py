"""The real `jobtrail` command, as a process."""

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

JOBTRAIL = str(Path(sys.executable).with_name("jobtrail"))
ANNOUNCED = ("job.alert", "group.finished")


class Finished(NamedTuple):
    code: int
    stdout: str
    stderr: str

    @property
    def records(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


async def eventually(check, timeout=30, pause=0.05):
    """Returns the first true result of `check`, which may be async."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        result = check()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert asyncio.get_running_loop().time() < deadline, f"still not so after {timeout} s"
        await asyncio.sleep(pause)


async def run_command(*command, stdin=b"", timeout=120, **options):
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*map(str, command), stdin=pipe, stdout=pipe, stderr=pipe, **options)
    try:
        stdout, stderr = await asyncio.wait_for(process.communicate(stdin), timeout)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return Finished(process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


async def jobtrail(*arguments, **options):
    return await run_command(JOBTRAIL, *arguments, **options)


def unannounced(config):
    """Unless it has an [alerts] table, it gets one that announces nothing, so that a test can count the events."""
    off = 'groups = []\nheld_too_long = "off"\nidle_too_long = "off"\nrestart_loop = "off"\n'
    return config if "[alerts]" in config else f"{config}\n[alerts]\n{off}"


def assert_unbroken(events):
    """Each job's transitions form one chain, and nothing follows an end."""
    assert all(earlier.seq < later.seq for earlier, later in itertools.pairwise(events))
    status = {}
    for event in events:
        if event.type == "job.transition":
            job = event.source, event.job, event.submission
            assert event.from_ == status.get(job) != event.to, event
            assert event.from_ not in ("completed", "failed", "removed"), event
            status[job] = event.to


class Daemon:
    """`jobtrail run` on a state folder and socket of its own. It can be started again after it has ended."""

    def __init__(self, folder):
        self.state_dir, self.socket, self._output = folder / "state", folder / "run" / "j.sock", folder / "daemon.out"
        self.client = Client(self.socket)
        self.process = None
        self.arguments = ()
        self.env = {}
        # A command to run it under.
        self.prefix = ()

    def move_socket(self, path):
        """Before it is first started."""
        self.socket, self.client = path, Client(path)

    async def start(self, *arguments):
        """With no arguments, as it was last started. Returns when the socket answers."""
        self.arguments = arguments or self.arguments
        command = [
            *self.prefix,
            JOBTRAIL,
            "run",
            *self.arguments,
            "--state-dir",
            self.state_dir,
            "--socket",
            self.socket,
        ]
        with self._output.open("ab") as output:
            self.process = await asyncio.create_subprocess_exec(
                *map(str, command), stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output,
                env=os.environ | self.env,
            )  # fmt: skip
        await eventually(self._answers)
        return self

    async def follow(self, *logs):
        """Start on these logs alone, and wait until they are read."""
        await self.start(*logs, "--poll-interval", "off")
        await self.client.refresh()

    async def start_with(self, config):
        path = self._output.with_name("jobtrail.toml")
        path.write_text(unannounced(config))
        return await self.start("--config", path)

    async def stop(self, how=signal.SIGTERM):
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
        return self._output.read_text(errors="replace") if self._output.exists() else ""

    async def cli(self, *arguments, **options):
        return await jobtrail(*arguments, "--socket", self.socket, **options)

    async def jobs(self, *ids, **filters):
        return {job.job: job async for job in self.client.jobs(*ids, **filters)}

    async def events(self, *ids, **filters):
        """Without alerts and finished groups, which come a little after their cause."""
        events = [event async for event in self.client.events(*ids, **filters)]
        if not ids and not filters.keys() - {"after"}:
            assert [event.seq for event in events] == [events[0].seq + n for n in range(len(events))]
        return [event for event in events if event.type not in ANNOUNCED]

    async def announced(self, *ids, **filters):
        return [event async for event in self.client.events(*ids, **filters) if event.type in ANNOUNCED]

    async def statuses(self, job):
        return [event.to for event in await self.events(job)]

    async def source(self):
        """The health of its first source."""
        return (await self.client.health()).sources[0]

    async def reaches(self, job, status, timeout=30):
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
