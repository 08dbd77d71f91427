"""The real HTCondor pool with a second schedd, and a user whose default schedd a test can change."""

import pytest

from tests.support.daemon import eventually, run_command
from tests.support.pool import CONDORBED
from tests.support.sources import source


class TwoSchedds:
    """Runs alice's commands on the schedds `first` and `second`, whichever her login has as its default."""

    def __init__(self, pool, daemon, workdir, first):
        self.pool, self.daemon, self.workdir = pool, daemon, workdir
        self.first, self.second = first, f"second@{first}"

    async def on(self, schedd, script):
        """Runs a script in the work folder, with this schedd as its default."""
        host = "" if schedd == self.first else schedd
        return await self.pool.run(f"cd {self.workdir}; export _condor_SCHEDD_HOST={host}; {script}")

    async def submit(self, schedd, arguments="0 0", *lines, count=1):
        """Submits `work.sh` with these arguments and further lines of description. Returns the cluster's id."""
        text = "\n".join(["executable = work.sh", f"arguments = {arguments}", "request_memory = 32", *lines])
        answer = await self.on(schedd, f"condor_submit -terse <<'END'\n{text}\nqueue {count}\nEND")
        return answer.partition(".")[0]

    async def align_ids(self):
        """Makes the two schedds give the same id to their next clusters."""
        ids = {each: int(await self.submit(each, "0 0", "hold = true")) for each in (self.first, self.second)}
        for schedd, cluster in ids.items():
            # A submit that fails has still taken an id.
            refused = "printf 'executable = work.sh\\n+A = (\\nqueue\\n' | condor_submit >/dev/null 2>&1 || true"
            await self.on(
                schedd, f"condor_rm {cluster}; for _ in $(seq {max(ids.values()) - cluster}); do {refused}; done"
            )

    async def configure_login(self, *lines):
        """Replaces alice's own HTCondor settings, as CERN's `myschedd bump` in effect does."""
        text = "\n".join(lines)
        await self.pool.run(f"mkdir -p .condor; cat >.condor/user_config <<'END'\n{text}\nEND")

    async def start(self, more="", **keys):
        """Starts the daemon anew, with the source `site`, and returns when it has polled."""
        await self.daemon.stop()
        await self.daemon.start_with(source("site", ssh="ap", ssh_config=self.pool.ssh_config, **keys) + more)
        await self.daemon.client.refresh()

    async def health(self):
        return {each.name: each for each in (await self.daemon.client.health()).sources}

    async def statuses(self, *ids, **filters):
        """Returns the status of each job in the work folder, by its source and id."""
        jobs = self.daemon.client.jobs(*ids, **filters)
        return {f"{job.source}/{job.job}": job.status async for job in jobs if job.workdir in (self.workdir, None)}


@pytest.fixture
async def two_schedds(pool, daemon):
    """A `TwoSchedds`. The second schedd goes on running, with an empty queue, for the pool's later tests."""
    started = await run_command(CONDORBED, "second", env=pool.env, timeout=300)
    assert started.code == 0, started
    site = TwoSchedds(pool, daemon, await pool.workdir(), await pool.run("hostname"))
    yield site
    await site.configure_login()

    async def is_empty():
        script = "condor_rm alice >/dev/null 2>&1 || true; condor_q -af ClusterId"
        return not (await site.on(site.first, script) or await site.on(site.second, script))

    await eventually(is_empty, 60, 0.3)
