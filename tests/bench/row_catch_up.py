"""Old logs, read by the daemon and by `replay`, beside HTCondor's own readers."""

import shutil

from tests.bench.catching_up import catch_up, official_reader, timed
from tests.bench.rows import Figure, at_least, at_most
from tests.support import long_logs
from tests.support.daemon import JOBTRAIL, Daemon
from tests.support.pool import CONDORBED, running_pool

# A shared machine's speed drifts, so the bound is on the median ratio of several rounds, each of ours and the peer.
_ROUNDS = 3
# Each with the ratio to `JobEventLog` that it must reach.
_LOGS = [("mixed ", long_logs.mixed, 1.8), ("queued ", long_logs.queued, 2), ("", long_logs.uniform, 2.8)]
# A third of what format 5 took on the log in which all jobs succeed.
_BYTES_PER_JOB = 933


async def measure(bench):
    jobs, log = bench.size(100_000), bench.folder / "job.log"
    for name, make, floor in _LOGS:
        events, counts = make(log, jobs)
        runs = [(await _catch_up(bench.folder, log, counts), await official_reader(log, jobs)) for _ in range(_ROUNDS)]
        ours, theirs = sorted(runs, key=lambda run: run[0].seconds / run[1])[_ROUNDS // 2]
        work, rate = f"Catch-up, {jobs:,} {name}jobs", events / ours.seconds
        must, aim = at_least(floor, of_peer=True), at_least(3, of_peer=True)
        yield Figure(work, rate, "events/s", must, aim, events / theirs, "JobEventLog")
        yield Figure(f"{work}, peak memory", max(run.megabytes for run, _ in runs), "MB", at_most(150))
        yield Figure(f"{work}, store on disk", ours.store_bytes / jobs, "bytes a job", at_most(_BYTES_PER_JOB))

    seconds, table = await timed(JOBTRAIL, "replay", log)
    assert f"{jobs:,} completed" in table.splitlines()[-1]
    wait, userlog = [events / seconds for seconds in await _condor_tools(log)]
    ahead, replay = at_least(1, of_peer=True), f"Replay, {jobs:,} jobs"
    yield Figure(work, rate, "events/s", aim=ahead, peer=wait, peer_name="condor_wait")
    yield Figure(replay, events / seconds, "events/s", must=ahead, peer=rate, peer_name="catch-up")
    yield Figure(replay, events / seconds, "events/s", aim=ahead, peer=userlog, peer_name="condor_userlog")


async def _catch_up(folder, log, counts):
    daemon = Daemon(folder)
    try:
        return await catch_up(daemon, log, counts)
    finally:
        await daemon.stop()
        await daemon.client.close()
        shutil.rmtree(daemon.state_dir)


async def _condor_tools(log):
    with running_pool() as pool:
        copy = shutil.copy(log, pool.root / "tmp" / "bench.log")
        try:
            tools = ("condor_wait", "condor_userlog")
            return [(await timed(CONDORBED, "root", tool, "/tmp/bench.log", env=pool.env))[0] for tool in tools]
        finally:
            copy.unlink()
