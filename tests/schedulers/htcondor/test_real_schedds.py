"""A real pool with two schedds: named ones, each that has jobs, and a default that changes."""

import json
import sqlite3
import time

from tests.support.api import lines_of
from tests.support.daemon import assert_unbroken, eventually, jobtrail
from tests.support.sources import is_up, outages

NEVER = "requirements = TARGET.Cpus > 999"


async def succeeds(daemon, command, *arguments):
    done = await jobtrail(command, "--socket", daemon.socket, *arguments)
    assert done.code == 0, done
    return done.stdout


async def test_jobs_on_both_are_followed_awaited_and_removed_where_neither_is_the_default(two_schedds, daemon):
    site = two_schedds
    one, two = f"site.{site.first}", "site.second"
    await site.configure_login("SCHEDD_HOST = nobody@nowhere")
    idle_on_first = await site.submit(site.first, "0 0", NEVER, "batch_name = stuck")
    await site.start(schedd="*", poll_interval="1h")
    idle_on_second = await site.submit(site.second, "0 0", NEVER, "batch_name = stuck")
    await site.submit(site.first, "1 0", "log = first.log", "batch_name = both")
    failing = await site.submit(site.second, "1 3", "log = second.log", "batch_name = both")

    waited = await daemon.cli("wait", "--source", "site", "--batch", "both", "--timeout", "120")

    assert waited.code == 1 and f"{two}/{failing}.0" in waited.stdout + waited.stderr, waited
    assert sorted((await site.statuses(batch="both")).values()) == ["completed", "failed"]
    await succeeds(daemon, "remove", "--source", "site", "--batch", "stuck")
    await succeeds(daemon, "wait", "--batch", "stuck", "--until", "removed", "--timeout", "120")
    removed = {f"{one}/{idle_on_first}.0": "removed", f"{two}/{idle_on_second}.0": "removed"}
    assert await site.statuses(batch="stuck") == removed

    refused = await daemon.cli("submit", "--workdir", site.workdir, "work.sh")
    assert refused.code == 2 and f"--source: {', '.join(sorted([one, two]))}." in refused.stderr
    assert {name: each.status for name, each in (await site.health()).items()} == dict.fromkeys(
        ["site", one, two], "up"
    )
    assert_unbroken(await daemon.events())


async def test_a_source_keeps_its_first_schedd_when_the_default_changes(two_schedds, daemon, folder):
    site, submit = two_schedds, ("submit", "--workdir", two_schedds.workdir, "--batch", "b")
    sink = f'[sinks.all]\ntype = "jsonl"\npath = "{folder}/all.jsonl"\nsource = "site"\n'
    await site.start(sink)
    old = (await succeeds(daemon, *submit, "--", "./work.sh", "600", "0")).strip()
    await daemon.reaches(f"{old}.0", "running", 120)

    await site.configure_login(f"SCHEDD_HOST = {site.second}")
    short = await site.submit(site.second, "0 0", "log = short.log", "batch_name = short")
    await succeeds(daemon, "wait", "--source", "site", "--batch", "short", "--timeout", "120")
    new = (await succeeds(daemon, *submit, "--", "./work.sh", "600", "0")).strip()
    assert new.startswith("site.second/")
    await daemon.kill()
    await site.start(sink)
    await daemon.client.refresh()

    assert (await site.statuses(batch="b")).keys() == {f"site/{old}.0", f"{new}.0"}
    await succeeds(daemon, "remove", "--source", "site", "--batch", "b")
    await succeeds(daemon, "wait", "--batch", "b", "--until", "removed", "--timeout", "120")
    assert await daemon.statuses(f"site/{old}.0") == ["idle", "running", "removed"]
    await eventually(
        lambda: (
            ("site.second", f"{short}.0", "completed")
            in {(line["source"], line.get("job"), line.get("to")) for line in lines_of(folder / "all.jsonl")}
        )
    )
    await site.configure_login()
    assert (await succeeds(daemon, *submit, "--", "./work.sh", "0", "0")).startswith("site/")
    assert await outages(daemon, "site") == await outages(daemon, "site.second") == []


async def test_a_default_that_the_login_profile_sets_is_followed_with_no_restart(two_schedds, daemon):
    site = two_schedds
    await site.start()
    job = await site.submit(site.second, "0 0", NEVER)
    await site.pool.run(f"echo 'export _condor_SCHEDD_HOST={site.second}' >>.profile")
    try:
        assert await eventually(site.statuses, 60) == {f"site.second/{job}.0": "idle"}
        new = await succeeds(daemon, "submit", "--workdir", site.workdir, "--", "./work.sh", "0", "0")
    finally:
        await site.pool.run("sed -i /_condor_SCHEDD_HOST/d .profile")
    assert new.startswith("site.second/")
    await succeeds(daemon, "wait", new.strip(), "--timeout", "120")


async def test_a_store_that_names_no_schedd_keeps_the_one_that_its_jobs_are_from(two_schedds, daemon):
    site = two_schedds
    await site.configure_login(f"SCHEDD_HOST = {site.second}")
    job = await site.submit(site.second, "0 0", NEVER)
    await site.start()
    await daemon.stop()
    with sqlite3.connect(daemon.state_dir / "jobtrail.db") as store:
        state = json.loads(store.execute("SELECT record FROM sources").fetchone()[0])
        older = {key: state[key] for key in ("watched_since", "history_cursor", "down", "pruned_until")}
        store.execute("UPDATE sources SET record = ?", [json.dumps(older).encode()])
    store.close()
    await site.configure_login()

    await site.start()
    await daemon.client.refresh()
    await daemon.client.refresh()

    assert await site.statuses(status="idle") == {f"site/{job}.0": "idle"}
    assert list(await site.health()) == ["site", f"site.{site.first}"]


async def test_a_log_of_two_schedds_puts_no_job_in_the_wrong_source_even_with_the_same_id(two_schedds, daemon):
    site = two_schedds
    await site.align_ids()
    await site.start(logs=[f"{site.workdir}/*.log"])
    await site.configure_login(f"SCHEDD_HOST = {site.second}")
    lines, began = ("log = shared.log", "batch_name = shared"), time.time()

    same = await site.submit(site.second, "1 3", *lines)
    assert await site.submit(site.first, "3 0", *lines) == same
    alone = await site.submit(site.second, "0 0", *lines)
    await daemon.cli("wait", "--batch", "shared", "--timeout", "120")

    assert await site.statuses(log=f"{site.workdir}/shared.log") == {
        f"site/{same}.0": "completed",
        f"site.second/{same}.0": "failed",
        f"site.second/{alone}.0": "completed",
    }
    logged = await daemon.events(f"site.second/{alone}.0")
    assert {event.via for event in logged} == {"log"}
    # The second schedd writes its times in India's zone.
    assert all(began - 1 <= event.time.timestamp() <= time.time() for event in logged)
    assert (await succeeds(daemon, "jobs", f"site/{alone}", "--json")).count("site.second") == 1


async def test_polls_follow_a_spooled_job_and_read_past_a_schedds_limit_on_history(two_schedds, daemon, pool):
    site, limit = two_schedds, "/etc/condor/config.d/70-limit.conf"
    reconfigure = f"condor_reconfig -name {site.second} -schedd"
    await pool.as_root(f"echo HISTORY_HELPER_MAX_HISTORY = 3 >{limit}; {reconfigure}")
    try:
        logless = await site.submit(site.second, "0 7", "hold = true")
        collector = await pool.run("condor_config_val COLLECTOR_HOST")
        await daemon.start(*pool.ssh_arguments, "--schedd", site.second, "--pool", collector, "--poll-interval", "1")
        await is_up(daemon)
        spooled = await succeeds(daemon, "submit", "--spool", "--workdir", site.workdir, "--", "./work.sh", "0", "0")
        await succeeds(daemon, "wait", spooled.strip(), "--timeout", "120")
        assert not [each for each in (await daemon.source()).problems if "spool" in each.path]
        await daemon.stop()
        await site.on(site.second, f"condor_release {logless}")
        await eventually(lambda: site.on(site.second, f"condor_history -af ExitCode {logless}.0 | grep 7 || true"), 120)
        later = await site.submit(site.second, "0 0", NEVER, count=8)
        await site.on(
            site.second, f"condor_rm {later}; while condor_q {later} -af ProcId | grep -q .; do sleep .2; done"
        )

        await daemon.start()
        await is_up(daemon)

        assert (await daemon.jobs(logless))[f"{logless}.0"].exit_code == 7
        assert [job.status for job in (await daemon.jobs(later)).values()] == ["removed"] * 8
    finally:
        await pool.as_root(f"rm {limit}; {reconfigure}")
