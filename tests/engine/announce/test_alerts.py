"""`job.alert`, from the real daemon on logs and recorded polls."""

import time

import pytest

from monitor.daemon import config
from tests.support.api import logs_only
from tests.support.daemon import eventually
from tests.support.logs import append, event, evicted, execute, held, now, released, sample, submit, terminated
from tests.support.recorded_schedd import ad

OVER_MEMORY = (
    "Error from slot1@node7: Job has gone over cgroup memory limit of 2048 megabytes. Peak usage: 2100 megabytes."
)


def alerts_table(**keys):
    return "[alerts]\ngroups = []\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items())


async def alerts(daemon, count):
    """Waits until there are this many alerts, and returns them all."""

    async def enough():
        found = await daemon.announced()
        return found if len(found) >= count else None

    # On a busy machine, the daemon may pause for 30 s between two passes.
    return await eventually(enough, timeout=60, pause=0.2)


@pytest.mark.slow
async def test_a_long_hold_alerts_once_per_hold_with_its_remedy(daemon, log):
    await daemon.start_with(logs_only(log) + alerts_table(held_too_long="2s"))
    at = now() + 1
    append(log, submit(at=at), held(at=at, reason=OVER_MEMORY, code=34))

    [alert] = await alerts(daemon, 1)
    assert (alert.alert, alert.job, alert.backfill, alert.to) == ("held_too_long", "1.0", False, None)
    assert now() >= at + 2
    assert alert.reason == (
        "Held for over 2 s: over memory limit of 2 GB. Ask for 4 GB of memory. "
        "Run: jobtrail release local/1.0 --memory 4G"
    )

    await daemon.kill()
    await daemon.start()
    append(log, submit("2.0", at), held("2.0", at))
    assert [each.job for each in await alerts(daemon, 2)] == ["1.0", "2.0"]
    append(log, released(at=now()), held(at=now()))
    assert [each.job for each in await alerts(daemon, 3)] == ["1.0", "2.0", "1.0"]


@pytest.mark.slow
async def test_an_old_log_alerts_only_as_backfill_and_only_for_what_is_so_at_its_end(embedded, log):
    jobs = [f"1.{proc}" for proc in range(12_000)]
    append(log, *map(submit, jobs), *map(terminated, jobs[1:]))
    await embedded.follow(log, more=alerts_table())

    [alert] = await alerts(embedded, 1)

    assert (alert.alert, alert.job, alert.backfill) == ("idle_too_long", "1.0", True)
    assert alert.time.isoformat() == "2026-01-11T00:00:00+00:00"
    assert "jobtrail show local/1.0 --why" in alert.reason


@pytest.mark.slow
async def test_a_threshold_that_an_old_job_passes_while_watched_is_no_backfill(embedded, log):
    append(log, submit(at=now() - 3600), held(at=now() - 3596))
    await embedded.follow(log, more=alerts_table(held_too_long="01:00:00"))

    [alert] = await alerts(embedded, 1)

    assert not alert.backfill


async def test_a_job_that_keeps_restarting_alerts_once(embedded, log):
    def attempts(job, count, start=0):
        return b"".join(execute(job, at) + evicted(job, at + 1) for at in range(start, start + 10 * count, 10))

    append(log, attempts("1.0", 3), attempts("2.0", 4))
    await embedded.follow(log, more=alerts_table(restart_loop=3, idle_too_long="OFF"))
    await alerts(embedded, 1)

    append(log, attempts("2.0", 4, start=100), attempts("1.0", 1, start=100))

    found = await alerts(embedded, 2)
    assert [(each.job, each.alert) for each in found] == [("2.0", "restart_loop"), ("1.0", "restart_loop")]
    assert found[0].reason.startswith("Started 4 times")


async def test_a_job_close_to_a_limit_alerts_once_for_each(daemon, schedd, log):
    began = int(time.time()) - 95
    limits = {"JobStartDate": began, "RequestMemory": 1000, "RequestDisk": 1024**2, "UserLog": str(log)}
    jobs = [ad("1.0", 2, began, DiskUsage=1000**2, **limits), ad("2.0", 2, began, AllowedExecuteDuration=100, **limits)]
    schedd.answer(queue=jobs)
    await daemon.start_with('[sources.ap]\npoll_interval = "0.2s"\n' + alerts_table())
    await alerts(daemon, 2)

    append(log, sample("2.0", now() + 1, 899), sample("1.0", now() + 1, 900), sample("1.0", now() + 1, 950))

    found = await alerts(daemon, 3)
    assert [(each.job, each.alert) for each in found] == [
        ("1.0", "near_disk_limit"),
        ("2.0", "near_time_limit"),
        ("1.0", "near_memory_limit"),
    ]
    assert found[2].reason.startswith("Using 95% of its memory request of 1000M. Ask for 2G")
    assert not found[2].backfill


async def test_a_request_that_only_repeats_the_jobs_use_is_no_limit(embedded, log):
    def second_attempt(job, request):
        rows = "\tPartitionable Resources :    Usage  Request Allocated\n"
        rows += f"\t   Memory (MB)          :      100 {request:8}      2048"
        eviction = event(4, f"Job was evicted.\n\t(0) CPU times\n{rows}", job, at=5)
        return execute(job) + eviction + execute(job, at=20) + sample(job, 21, 190)

    append(log, second_attempt("1.0", request=100), second_attempt("2.0", request=200))
    await embedded.follow(log, more=alerts_table())

    assert [(each.job, each.alert) for each in await alerts(embedded, 1)] == [("2.0", "near_memory_limit")]


@pytest.mark.slow
async def test_no_alert_is_raised_from_what_may_be_out_of_date(daemon, schedd):
    await daemon.start_with('[sources.ap]\npoll_interval = "0.2s"\n' + alerts_table(held_too_long="1m"))
    await daemon.client.refresh()
    due = int(time.time()) + 5
    schedd.answer(queue=[ad("1.0", 5, due - 60)])
    await daemon.reaches("1.0", "held")
    schedd.script("condor_q", "exit 1")
    await eventually(lambda: time.time() > due + 1)

    schedd.answer(queue=[ad("1.0", 2, due - 60, due), ad("2.0", 5, due - 60)])
    schedd.mend()

    assert [each.job for each in await alerts(daemon, 1)] == ["2.0"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('held_too_long = "soon"', 'held_too_long: "soon" is not a duration'),
        ("near_memory_limit = 90", 'near_memory_limit: "90.0" is not a share'),
        ("restart_loop = 0", "restart_loop: "),
        ('groups = ["dags"]', 'Did you mean "dag"'),
        ('held_to_long = "1h"', 'Did you mean "held_too_long"'),
    ],
)
def test_a_bad_threshold_is_named(line, words, folder):
    (folder / "c.toml").write_text(f"[alerts]\n{line}\n")

    with pytest.raises(ValueError, match=words):
        config.load(folder / "c.toml")


async def test_spooling_raises_no_alert_and_an_expression_or_a_sites_limit_does(daemon, schedd):
    began = int(time.time()) - 970
    memory = {"RequestMemory": "/Expr(2 * Base)/", "MemoryProvisioned": 1024, "ResidentSetSize": 1000 * 1024}
    running = [ad("2.0", 2, began, JobStartDate=began, **memory), ad("3.0", 2, began, MaxRuntime=1000)]
    schedd.answer(queue=[ad("1.0", 5, began, HoldReasonCode=16), *running])
    await daemon.start_with('[sources.ap]\npoll_interval = "0.2s"\n' + alerts_table(held_too_long="1s"))

    found = await alerts(daemon, 2)

    assert [(each.job, each.alert) for each in found] == [("2.0", "near_memory_limit"), ("3.0", "near_time_limit")]
    assert "Ask for 34m" in found[1].reason
