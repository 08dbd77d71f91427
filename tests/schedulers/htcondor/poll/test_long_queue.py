"""A poll that leaves out waiting jobs must tell what a poll of the whole queue would."""

import pytest

from monitor.hosts.destination import Destination
from monitor.hosts.host import Host
from monitor.hosts.ssh_connection import SshConnection
from monitor.model.polls import PollRequest
from monitor.schedulers.htcondor.backend import BACKEND
from monitor.schedulers.htcondor.poll import unchanged_jobs
from monitor.schedulers.scheduler import Scheduler
from tests.support.daemon import eventually

JOBS, PER_BUCKET = 150, 10


class Watcher:
    def __init__(self, host):
        self.schedd, self.view, self.last = Scheduler(BACKEND, host).poller, {}, None

    async def poll(self):
        """Returns how many jobs were left out."""
        request = (
            PollRequest(history_cursor=self.last.history_cursor, memo=self.last.memo) if self.last else PollRequest()
        )
        self.last = await self.schedd.poll(request)
        self.view = {job: self.view[job] for job in self.last.unchanged} | in_queue(self.last)
        return len(self.last.unchanged)

    async def settle(self):
        async def leaves_out_most():
            return await self.poll() >= JOBS - 3 * PER_BUCKET

        await eventually(leaves_out_most)

    async def truth(self):
        return in_queue(await self.schedd.poll(PollRequest(history_cursor=self.last.history_cursor)))


def in_queue(snapshot):
    return {ad.job: (ad.status, ad.request, ad.labels) for ad in snapshot.ads if ad.via == "queue"}


@pytest.fixture
async def watcher(pool, monkeypatch):
    monkeypatch.setattr(unchanged_jobs, "ADS_PER_BUCKET", PER_BUCKET)
    monkeypatch.setattr(unchanged_jobs, "_LAG_SECONDS", 0)
    connection = SshConnection(Destination.parse("ap"), str(pool.ssh_config))
    host = Host(connection)
    try:
        yield Watcher(host)
    finally:
        await host.close()
        await connection.close()
        await pool.run("condor_rm -all || true")

        async def is_empty():
            return not await pool.run("condor_q -af ProcId")

        await eventually(is_empty, 60)


async def test_the_next_poll_tells_each_kind_of_change(pool, watcher):
    lines = "requirements = false", "batch_name = é scan", "request_disk = max({1024, DiskUsage * 1.25})"
    cluster = await pool.submit("0 0", *lines, count=JOBS, log=None)
    for change in [
        f"condor_hold {cluster}.1",
        f"condor_rm {cluster}.2",
        # None of these moves EnteredCurrentStatus.
        f"condor_qedit {cluster}.3 RequestMemory 64",
        f"condor_qedit {cluster}.4 RequestMemory 64",
        f"condor_qedit {cluster}.3 RequestMemory 32",
        f"""condor_qedit {cluster}.5 JobBatchName '"É scan"'""",
        f"condor_qedit {cluster}.6 JobStatus 5",
        f"condor_release {cluster}.1; condor_qedit {cluster}.1 EnteredCurrentStatus 1000",
        "printf 'executable = /bin/true\\nhold = true\\nuniverse = scheduler\\nqueue' | condor_submit -",
        "printf 'executable = /bin/true\\nhold = true\\n+EnteredCurrentStatus = 1000\\nqueue' | condor_submit -",
    ]:
        await watcher.settle()
        await pool.run(change)

        async def the_schedd_has_done_it():
            return (truth := await watcher.truth()) != watcher.view and truth.get(f"{cluster}.2", [""])[0] != "removed"

        await eventually(the_schedd_has_done_it)
        await watcher.poll()
        assert watcher.view == await watcher.truth(), change


async def test_a_job_that_leaves_no_history_is_not_taken_for_unchanged(pool, watcher):
    cluster = await pool.submit("0 0", "requirements = false", count=JOBS, log=None)
    await watcher.settle()
    await pool.run(f"condor_rm {cluster}.7")

    async def has_left():
        return f"{cluster}.7" not in await watcher.truth()

    await eventually(has_left)
    # As if its record had rotated away.
    watcher.last.history_cursor = (await watcher.schedd.poll(PollRequest())).history_cursor
    await watcher.poll()
    assert f"{cluster}.7" not in watcher.view and len(watcher.view) == JOBS - 1


async def test_any_other_edit_shows_within_one_round_of_buckets(pool, watcher):
    cluster = await pool.submit("0 0", "requirements = false", count=JOBS, log=None)
    await watcher.settle()
    await pool.run(f"""condor_qedit {cluster} Out '"elsewhere"'""")
    for _ in range(JOBS // PER_BUCKET):
        assert await watcher.poll() == JOBS - PER_BUCKET
    assert all(labels["stdout"].endswith("/elsewhere") for _, _, labels in watcher.view.values())
