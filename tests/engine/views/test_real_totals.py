"""Totals on real schedulers, against those that are worked out from their own accounting.

Both sides take their times from the scheduler, in whole seconds, so even jobs of a few seconds agree within 1%.
"""

import json

import pytest

from monitor.model.times import to_datetime
from tests.support.daemon import eventually

HOUR = 3600


def until_told(go):
    """A script that uses some CPU time, and then waits for a file."""
    return f"timeout 2 sh -c 'while :; do :; done'; until [ -e {go} ]; do sleep .2; done"


async def has_started(site, id, starts):
    async def is_running():
        return [(job.status, job.starts) for job in await site.jobs(id)] == [("running", starts)]

    await eventually(is_running, 300, 0.2)


async def agrees(site, expected, batch, **period):
    """Accounting can be a poll behind a job's end, so this waits for it."""
    found = {}

    async def is_so():
        [row] = (await site.client.totals(by="owner", batch=batch, **period)).rows
        found.update({name: getattr(row, name) for name in expected})
        return found == expected

    try:
        await eventually(is_so, 60, 0.5)
    finally:
        assert found == expected


def about(seconds, rounding=0.01):
    return pytest.approx(seconds / HOUR, rel=0.01, abs=rounding / HOUR)


@pytest.mark.parametrize("scheduler", ["slurm"])
async def test_slurm_agrees_with_sacct(site):
    script = until_told(f"{site.workdir}/go")
    crossing = await site.testbed.submit(script, "--job-name=totals", "--nodes=2", "--mem=50")
    requeued = await site.testbed.submit(f"{script}; exit 3", "--job-name=totals", "--mem=50")
    for job in (crossing, requeued):
        await has_started(site, job, 1)
    edge = int(await site.run("sleep 3; date +%s; sleep 2"))
    await site.testbed.scontrol(f"requeue {requeued}")
    await has_started(site, requeued, 2)
    await site.run("touch go")

    async def accounted():
        fields = "JobIDRaw,State,Submit,Start,End,AllocCPUS,CPUTimeRAW"
        listed = await site.run(f"SLURM_TIME_FORMAT=%s sacct -DXnP --name totals -o {fields}")
        rows = [line.split("|") for line in listed.splitlines()]
        is_whole = sorted(row[1] for row in rows) == ["COMPLETED", "FAILED", "REQUEUED"]
        return is_whole and {state: tuple(map(int, figures)) for _, state, *figures in rows}

    runs = await eventually(accounted, 120, 0.5)
    held = {state: seconds for state, (*_, seconds) in runs.items()}
    after = sum(cores * (end - max(start, edge)) for _, start, end, cores, _ in runs.values())
    waits = sum(runs[state][1] - runs[state][0] for state in ("COMPLETED", "REQUEUED"))
    totals = await site.run("sacct -DnP --name totals -o JobID,TotalCPU")
    times = [line.split("|")[1].split(":") for line in totals.splitlines() if "." not in line.split("|")[0]]
    used = sum(float(part) * 60**place for time in times for place, part in enumerate(reversed(time)))

    whole = {"jobs": 2, "completed": 1, "failed": 1, "core_hours_held": about(sum(held.values()))}
    whole |= {"core_hours_failed": about(held["FAILED"]), "core_hours_evicted": about(held["REQUEUED"])}
    # A job's CPU time is kept in whole seconds.
    await agrees(site, whole | {"queue_hours": about(waits), "core_hours_used": about(used, rounding=1.1)}, "totals")
    await agrees(site, {"completed": 1, "core_hours_held": about(after)}, "totals", from_=to_datetime(edge))
    before = sum(held.values()) - after
    await agrees(site, {"completed": 0, "core_hours_held": about(before)}, "totals", to=to_datetime(edge))
    by_host = await site.client.totals(crossing, by="host")
    assert [row.core_hours_held for row in by_host.rows] == [about(held["COMPLETED"] / 2)] * 2


@pytest.mark.parametrize("scheduler", ["htcondor"])
async def test_htcondor_agrees_with_condor_history(site):
    await site.program("wait.sh", until_told(f"{site.workdir}/go"))

    async def submit(batch, *lines, log=None):
        lines = "executable = wait.sh", f"batch_name = {batch}", *lines
        return await site.testbed.submit("", *lines, log=log, folder=site.workdir)

    crossing = await submit("totals", "request_cpus = 2")
    await has_started(site, crossing, 1)
    edge = int(await site.run("sleep 3; date +%s"))
    requeued, logged = await submit("totals"), await submit("totals-logged", log="job.log")
    for starts in (1, 2):
        for job in (requeued, logged):
            await has_started(site, job, starts)
        await site.run(f"sleep 3; condor_vacate_job {requeued} {logged}" if starts == 1 else "touch go")

    async def accounted():
        listed = await site.run(f"condor_history -json -constraint 'ClusterId >= {crossing}'")
        ads = {str(ad["ClusterId"]): ad for ad in json.loads(listed or "[]")}
        return len(ads) == 3 and ads

    ads = await eventually(accounted, 120, 0.5)
    held = {job: ad["RemoteWallClockTime"] * ad["RequestCpus"] for job, ad in ads.items()}
    used = {job: ad["CumulativeRemoteUserCpu"] + ad["CumulativeRemoteSysCpu"] for job, ad in ads.items()}
    waits = sum(ads[job]["JobStartDate"] - ads[job]["QDate"] for job in (crossing, requeued))
    ended, seconds = ads[crossing]["CompletionDate"], ads[crossing]["RemoteWallClockTime"]
    share_after = (ended - edge) / max(seconds, ended - ads[crossing]["JobStartDate"])

    whole = {"jobs": 2, "completed": 2, "core_hours_held": about(held[crossing] + held[requeued])}
    whole |= {"core_hours_used": about(used[crossing] + used[requeued]), "queue_hours": about(waits)}
    await agrees(site, whole, "totals")
    after = held[crossing] * share_after + held[requeued]
    await agrees(site, {"core_hours_held": about(after)}, "totals", from_=to_datetime(edge))
    # A log's clock is read apart from the history's, which can add a second to each attempt.
    from_log = {"core_hours_held": about(held[logged], rounding=2.1), "core_hours_used": about(used[logged], 2.1)}
    await agrees(site, from_log, "totals-logged")
    assert (await site.client.totals(batch="totals*")).total.core_hours_evicted >= 2 * 2 / HOUR
