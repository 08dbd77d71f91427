"""A user with a daemon and a work folder on each kind of scheduler in turn, for the tests that all of them pass."""

import shlex
from pathlib import Path

import pytest

from tests.support.daemon import eventually, jobtrail, run_command
from tests.support.pbs_cluster import HAS_OPENPBS, running_pbs
from tests.support.real_marker import TESTBED_FIXTURES


class Site:
    """One scheduler as its user sees it. `files` is the work folder, as this machine sees that."""

    def __init__(self, scheduler, testbed, daemon, folder):
        self.scheduler, self.testbed, self.daemon, self.client = scheduler, testbed, daemon, daemon.client
        # Where the user types commands. Only for `local` is that the work folder too.
        self.laptop = folder / "laptop"
        self.workdir = self.files = None

    async def start(self):
        """Makes the work folder, and starts the daemon."""
        self.laptop.mkdir()
        self.workdir = await self.testbed.workdir() if self.testbed else str(self.laptop)
        self.files = self.testbed.root / self.workdir.lstrip("/") if self.testbed else Path(self.workdir)
        keys = [f'scheduler = "{self.scheduler}"', 'poll_interval = "1s"']
        if self.testbed:
            host = "ap" if self.scheduler == "htcondor" else self.scheduler
            keys += [f'ssh = "{host}"', f'ssh_config = "{self.testbed.ssh_config}"']
        else:
            keys.append("cpus = 8")
        await self.daemon.start_with("\n".join(["[sources.site]", *keys]))

        async def is_up():
            return (await self.daemon.source()).status == "up"

        await eventually(is_up, 60)

    async def run(self, script):
        """Runs a shell script in the work folder, as the user."""
        script = f"cd {shlex.quote(self.workdir)}; {script}"
        if self.testbed:
            return await self.testbed.run(script)
        done = await run_command("sh", "-ec", script)
        assert done.code == 0, done
        return done.stdout.strip()

    async def program(self, name, text):
        """Writes a shell script into the work folder."""
        await self.run(f"printf '#!/bin/sh\\n%s\\n' {shlex.quote(text)} >{name}; chmod +x {name}")

    async def cli(self, command, *arguments, **options):
        """Runs a `jobtrail` command from the user's own folder."""
        return await jobtrail(command, "--socket", self.daemon.socket, *arguments, cwd=self.laptop, **options)

    async def try_submit(self, *arguments, **options):
        """Runs `jobtrail submit`, which may fail."""
        return await self.cli("submit", "--workdir", self.workdir, *arguments, **options)

    async def submit(self, *arguments, **options):
        """Runs `jobtrail submit`, which must succeed, and returns the one id that it prints."""
        done = await self.try_submit(*arguments, **options)
        assert done.code == 0, done
        [id] = done.stdout.split()
        return id

    async def jobs(self, id):
        """Returns the jobs that an id selects, in their order."""
        return [job async for job in self.client.jobs(id)]

    async def reach(self, id, *statuses):
        """Waits until the jobs that an id selects have these statuses, and returns the jobs."""

        async def are_there():
            jobs = await self.jobs(id)
            return tuple(job.status for job in jobs) == statuses and jobs

        return await eventually(are_there, 120, 0.2)

    async def output(self, job, stream="stdout"):
        return b"".join([piece async for piece in self.client.output(job.job, stream)])


@pytest.fixture(scope="session")
def pbs_cluster():
    """A real OpenPBS cluster. Its tests share it, so each must mend whatever it changes there."""
    with running_pbs() as cluster:
        yield cluster


@pytest.fixture(params=[pytest.param("local", marks=pytest.mark.slow), "htcondor", "slurm", *["pbs"] * HAS_OPENPBS])
def scheduler(request):
    """The name of each back end in turn. PBS is among them only where $OPENPBS is set."""
    return request.param


@pytest.fixture
def testbed(request, scheduler):
    """The real pool or cluster of `scheduler`, or None for `local`."""
    return None if scheduler == "local" else request.getfixturevalue(TESTBED_FIXTURES[scheduler][-1])


@pytest.fixture
async def site(scheduler, testbed, daemon, folder):
    """A `Site` whose jobs are removed after the test."""
    site = Site(scheduler, testbed, daemon, folder)
    await site.start()
    yield site
    await site.cli("remove", "--yes", "--source", "site")
    await site.cli("wait", "--source", "site", "--timeout", "60")
