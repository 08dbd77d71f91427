"""Policies on the held jobs of a real HTCondor pool. $HELD_JOBS sets how many are held at once."""

import os
import shlex
import time
from collections import Counter

from tests.support.daemon import eventually

JOBS = int(os.environ.get("HELD_JOBS", 100))
# The job never starts, and is held as if for its memory until it asks for at least 2000 MB.
HELD_FOR_MEMORY = [
    "requirements = false",
    "periodic_hold = RequestMemory < 2000",
    "periodic_hold_subcode = 102",
    'periodic_hold_reason = "memory usage exceeded request_memory"',
]
# The reply to the first release is lost.
COUNTED = """#!/bin/sh
echo "${0##*/}" >>"${0%/*}/calls"
[ "$(grep -c release "${0%/*}/calls") ${0##*/}" != "1 condor_release" ] || exec >/dev/null
exec "/usr/bin/${0##*/}" "$@"
"""


def source(pool, *lines):
    keys = f'ssh = "ap"\nssh_config = "{pool.ssh_config}"\nowners = ["*"]\npoll_interval = "1h"'
    return "\n".join(["[sources.ap]", keys, *lines, ""])


async def test_raise_pending_reaches_the_idle_jobs_and_those_that_the_factory_has_yet_to_make(pool, daemon):
    batch = await pool.workdir()
    config = source(pool) + f'[policies.more]\nmemory = "2x"\nbatch = "{batch}"\nraise_pending = true\n'
    await daemon.start_with(config + "max_per_hour = 1")
    only_the_first = "periodic_hold = ProcId == 0 && RequestMemory < 2000"
    lines = f"batch_name = {batch}", *HELD_FOR_MEMORY, only_the_first, "request_memory = 1024", "max_materialize = 2"
    cluster = await pool.submit("0 0", *lines, count=4)

    async def actions():
        await daemon.client.refresh()
        found = [event async for event in daemon.client.events(batch=batch) if event.type == "job.action"]
        return found if any(event.action == "release" for event in found) else None

    async def is_waiting_for_the_limit():
        await daemon.client.refresh()
        return (await daemon.client.policies())[0].pending

    async def requests_once_made(proc):
        lines = (await pool.run(f"condor_q {cluster} -af ProcId RequestMemory JobStatus")).splitlines()
        return lines if any(line.startswith(f"{proc} ") for line in lines) else None

    try:
        done = await eventually(actions, 600, 1)
        assert [(each.action, each.job or each.name, each.result, each.request.memory_bytes) for each in done] == [
            ("raise", cluster, "done", 2 * 1024**3),
            ("raise", f"{cluster}.1", "done", 2 * 1024**3),
            ("release", f"{cluster}.0", "done", 2 * 1024**3),
        ]
        await pool.run(f"condor_rm {cluster}.1")
        assert await eventually(lambda: requests_once_made(2), 600, 1) == ["0 2048 1", "2 2048 1"]

        # A job that is held for its memory, and waits for the hourly limit, is then held by a person too.
        await pool.run(f"condor_qedit {cluster}.2 PeriodicHold true")
        await eventually(is_waiting_for_the_limit, 600, 1)
        watched = (await daemon.cli("watch", cluster, "--once")).stdout
        assert "retrying" in watched and "A policy is about to retry it." in watched
        held = await daemon.cli("hold", f"{cluster}.2")
        assert (held.code, held.stdout) == (0, f"{cluster}.2 held: no policy will retry it\n")
        await daemon.stop()
        await daemon.start_with(config)
        assert (await daemon.cli("wait", cluster, "--fail-on-hold")).code != 0
        assert await actions() == done
    finally:
        await pool.run(f"condor_rm {cluster}")


async def test_many_held_jobs_are_released_in_a_few_commands_and_no_other_is_touched(pool, daemon):
    folder = await pool.workdir()
    await pool.run(f"cd {folder}; for tool in qedit release; do printf %s {shlex.quote(COUNTED)} >condor_$tool; done")
    await pool.run(f"cd {folder}; chmod +x condor_*; touch calls")
    calls, batch = pool.root / folder.lstrip("/") / "calls", f"batch_name = {folder}"
    lines = "0 0", batch, *HELD_FOR_MEMORY
    bobs = await pool.submit(*lines, host="ap-bob")
    removed, by_hand = await pool.submit(*lines), await pool.submit("0 0", batch, "hold = true")
    retried_by_the_pool = await pool.submit(*lines, "periodic_release = time() < 0")
    # Last, as the schedd pauses for long after it has held many jobs.
    many = await pool.submit(*lines, "mb = 1000 + $(Process) % 500", "request_memory = $INT(mb)", count=JOBS)
    policy = f'[policies.more]\nmemory = "2x"\nbatch = "{folder}"\n'

    async def counts(cluster):
        return (await daemon.client.summary(cluster)).counts

    async def reach(cluster, **wanted):
        await daemon.client.refresh()
        return await counts(cluster) == wanted

    try:
        await daemon.start_with(source(pool, "read_only = true") + policy)
        await eventually(lambda: reach(many, held=JOBS), 600, 1)
        for each in (bobs, removed, retried_by_the_pool):
            await eventually(lambda each=each: reach(each, held=1), 600, 1)
        assert (await daemon.cli("wait", many, "--fail-on-hold")).code != 0
        tried = await daemon.client.try_policies()
        assert {job.why_not for job in tried.jobs} == {"its source is read-only"}
        await daemon.stop()

        await pool.run(f"condor_rm {removed}")
        began = time.monotonic()
        await daemon.start_with(source(pool, f'setup = "PATH={folder}:$PATH"') + policy)

        async def is_done():
            [status] = await daemon.client.policies()
            return status.released >= JOBS and not status.pending and await counts(many) == {"idle": JOBS}

        await eventually(is_done, 600, 0.5)
        used = Counter(calls.read_text().split())
        print(f"{JOBS} jobs were released {time.monotonic() - began:.0f} s after the start, by {dict(used)}")
        assert 1 <= used["condor_release"] == used["condor_qedit"] <= 4
        asked = [line.split() for line in (await pool.run(f"condor_q {many} -af ProcId RequestMemory")).splitlines()]
        assert len(asked) == JOBS and all(2 <= int(now) / (1000 + int(proc) % 500) < 2.4 for proc, now in asked)
        events = [event async for event in daemon.client.events(batch=folder) if event.type == "job.action"]
        assert sorted(event.job for event in events) == sorted(f"{many}.{proc}" for proc in range(JOBS))
        tried = await daemon.client.try_policies(many)
        assert Counter(job.action or job.why_not for job in tried.jobs) == {"release": JOBS}
        others = [await counts(each) for each in (bobs, by_hand, retried_by_the_pool, removed)]
        assert others == [{"held": 1}] * 3 + [{"removed": 1}]
    finally:
        await pool.as_root(f"condor_rm {many} {bobs} {by_hand} {retried_by_the_pool}")
