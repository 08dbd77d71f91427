"""A user of the real HTCondor pool, who submits and controls jobs through a daemon."""

import secrets
import shlex

import pytest

from tests.support.daemon import eventually, jobtrail

# Prints its arguments and its T_ variables, each ended by a NUL.
ECHO = "#!/bin/sh\nprintf '%s\\0' \"$@\"; env -0 | grep -z ^T_ | sort -z\n"
# Jobs then run as nobody, who can't enter a `PoolUser`'s folder once it is private.
AS_NOBODY = "STARTER_ALLOW_RUNAS_OWNER = false"
TRANSFER = ("--extra", "should_transfer_files = YES")


class PoolUser:
    """A user with a daemon, and a folder on the access point that has `work.sh` in it."""

    def __init__(self, pool, daemon, workdir):
        self.pool = pool
        self.daemon = daemon
        self.client = daemon.client
        self.workdir = workdir
        # The same folder, as this machine sees it.
        self.files = pool.root / workdir.lstrip("/")

    async def write(self, name, text, mode="644"):
        await self.run(f"printf %s {shlex.quote(text)} >{shlex.quote(name)}; chmod {mode} {shlex.quote(name)}")

    async def run(self, script):
        return await self.pool.run(f"cd {self.workdir}; {script}")

    async def try_submit(self, *arguments, **options):
        """Runs `jobtrail submit`, which may fail."""
        return await jobtrail(
            "submit", "--socket", self.daemon.socket, "--workdir", self.workdir, *arguments, **options
        )

    async def submit(self, *arguments):
        """Runs `jobtrail submit`, which must succeed, and returns the cluster's id."""
        done = await self.try_submit(*arguments)
        assert done.code == 0, done
        [cluster] = done.stdout.split()
        return cluster

    async def idle(self, *arguments):
        """Submits jobs that never start."""
        return await self.submit("--requirements", "TARGET.Cpus > 999", *arguments, "--", "./work.sh", "0", "0")

    async def queue(self, cluster, attribute="JobStatus"):
        """Returns this attribute of each job of the cluster, as `condor_q` gives it."""
        return (await self.run(f"condor_q {cluster} -af {attribute}")).split()

    async def output(self, job, stream="stdout"):
        return b"".join([piece async for piece in self.client.output(job, stream)])

    async def wrap(self, program, script):
        """Starts the daemon again, with this script in place of one of HTCondor's programs."""
        await self.run("mkdir -p bin")
        await self.write(f"bin/{program}", f"#!/bin/sh\nhere={self.workdir}\n{script}\n", "755")
        await self.start(f'setup = "PATH={self.workdir}/bin:$PATH"')

    async def start(self, *lines):
        """Starts the daemon anew, with these further lines in its source's table."""
        await self.daemon.stop()
        source = ["[sources.ap]", 'ssh = "ap"', f'ssh_config = "{self.pool.ssh_config}"', 'poll_interval = "1h"']
        await self.daemon.start_with("\n".join([*source, *lines]))

        async def is_up():
            return (await self.daemon.source()).status == "up"

        await eventually(is_up)


@pytest.fixture
async def pool_user(pool, daemon):
    """A `PoolUser` whose jobs are removed after the test. Polls are an hour apart, so no test depends on one."""
    user = PoolUser(pool, daemon, await pool.workdir())
    await user.start()
    yield user

    async def is_empty():
        return not await pool.run("condor_rm alice >/dev/null 2>&1 || true; condor_q -af ClusterId")

    await eventually(is_empty, 60, 0.3)


@pytest.fixture
async def configure_pool(pool):
    """A function that adds lines to the pool's config for one test. A job's starter reads them when it begins."""
    path = pool.root / "etc/condor/config.d/70-test.conf"

    async def configure(*lines):
        mark = secrets.token_hex(8)
        path.write_text("".join(f"{line}\n" for line in (*lines, f"TEST_MARK = {mark}")))
        await pool.as_root("condor_reconfig -schedd")

        async def is_read():
            return await pool.run("condor_config_val -schedd TEST_MARK || true") == mark

        await eventually(is_read, 60, 0.2)

    yield configure
    if path.exists():
        await configure()


@pytest.fixture
async def no_shared_folder(pool_user, configure_pool):
    """Puts the user's folder out of the jobs' reach. They then need the flags in TRANSFER."""
    await configure_pool(AS_NOBODY)
    await pool_user.run("chmod 700 .")
