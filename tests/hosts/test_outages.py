"""The real schedd and the real sshd, stopped, frozen and cut off."""

import asyncio
import contextlib

import asyncssh
import pytest

from monitor.hosts.host import fetch_login_info
from monitor.model.errors import SourceError
from tests.support import logs
from tests.support.daemon import assert_unbroken, eventually
from tests.support.sources import TRANSPORTS, is_down, is_up, outages, pool_login, source

HOST = "bash@ap"
SCHEDD_ANSWERS = "condor_q >/dev/null 2>&1 && echo yes || true"


@pytest.fixture
async def waiting_job(pool):
    cluster = await pool.submit("0 0", "requirements = false", host=HOST)
    yield f"{cluster}.0"
    await eventually(lambda: pool.run(SCHEDD_ANSWERS), 120)
    await pool.run(f"condor_rm {cluster} || true", HOST)


@contextlib.asynccontextmanager
async def broken(pool, fault, cure):
    await pool.as_root(fault)
    try:
        yield
    finally:
        await pool.as_root(cure)


@pytest.mark.parametrize(
    ("fault", "cure"),
    [
        ("condor_off -daemon schedd -fast", "until condor_on -daemon schedd && condor_q; do sleep 0.5; done"),
        ("pkill -STOP -x condor_schedd", "pkill -CONT -x condor_schedd"),
        ("pkill -STOP -x condor_master; pkill -KILL -x condor_schedd", "pkill -CONT -x condor_master"),
    ],
    ids=["down", "hung", "crashed and restarted"],
)
async def test_a_schedd_outage_changes_no_job_and_stops_no_log(
    pool, embedded, folder, waiting_job, monkeypatch, fault, cure
):
    # condor_q waits 20 s for a hung schedd, whatever Q_QUERY_TIMEOUT says. Two tries would take minutes.
    monkeypatch.setattr("monitor.engine.ingest.source._TIMED_OUT_SECONDS", 15)
    monkeypatch.setattr("monitor.engine.ingest.poll_schedule._SLOW_FACTOR", 0)
    daemon, home = embedded, await pool.workdir(HOST)
    await daemon.start_with(source(**pool_login(pool, folder, "bash"), logs=[f"{home}/other.log"]))
    await is_up(daemon)
    await daemon.client.refresh()
    before = await daemon.reaches(waiting_job, "idle")
    async with broken(pool, fault, cure):
        await is_down(daemon, saying="condor_q failed")
        (pool.root / home[1:] / "other.log").write_bytes(logs.whole_life("999999.0"))
        await daemon.reaches("999999.0", "completed")
        assert (await daemon.source()).status == "down"
    await is_up(daemon)
    await daemon.client.refresh()
    assert (await daemon.jobs(waiting_job))[waiting_job] == before
    assert await outages(daemon, "ap") == ["source.down", "source.up"]


async def crash_after_a_factory_has_made_a_job(pool, daemon):
    """Returns the job, which has since been removed, and whether the schedd lost it and made it again."""
    cluster = await pool.submit("0 0", "requirements = false", "max_materialize = 1", count=2, host=HOST)

    def global_id():
        return pool.run(f"condor_q {cluster}.0 -af GlobalJobId 2>/dev/null || true", HOST)

    first = await eventually(global_id)
    await daemon.client.refresh()
    await pool.as_root("pkill -KILL -x condor_schedd")
    second = await eventually(global_id, 120)
    await is_up(daemon)
    await daemon.client.refresh()
    await pool.run(f"condor_rm {cluster}", HOST)
    return f"{cluster}.0", first != second


async def test_a_factorys_job_that_a_crashed_schedd_makes_again_stays_one_job(pool, embedded, folder):
    await embedded.start_with(source(**pool_login(pool, folder, "bash")))
    await is_up(embedded)
    # On a busy machine the schedd may have saved the job before it is killed.
    for _ in range(4):
        job, was_made_again = await crash_after_a_factory_has_made_a_job(pool, embedded)
        if was_made_again:
            break
    assert was_made_again
    await embedded.reaches(job, "removed")
    # A query by id would give only the latest submission's events.
    assert [event.to for event in await embedded.events() if event.job == job] == ["idle", "removed"]


@pytest.mark.parametrize("fault", ["cut", "freeze"])
async def test_a_broken_connection_is_one_outage_and_loses_nothing(pool, daemon, folder, relay, waiting_job, fault):
    login = pool_login(pool, folder, "bash", port=relay.port)
    await daemon.start_with("".join(source(name, transport=name, **login) for name in TRANSPORTS))
    await is_up(daemon)
    getattr(relay, fault)()
    await is_down(daemon)
    await pool.run(f"condor_hold {waiting_job}", HOST)
    assert await daemon.statuses(waiting_job) == ["idle"] * 2
    relay.mend()
    await is_up(daemon)
    await daemon.client.refresh()
    for name in TRANSPORTS:
        assert [event.to for event in await daemon.events(f"{name}/{waiting_job}")] == ["idle", "held"]
        assert await outages(daemon, name) == ["source.down", "source.up"]
    assert_unbroken(await daemon.events())


async def test_a_cut_in_the_middle_of_the_queue_changes_no_job(pool, daemon, folder, relay):
    cluster = await pool.submit("0 0", "hold = true", count=200, log=None, host=HOST)
    await daemon.start_with(source(**pool_login(pool, folder, "bash", "Compression no", port=relay.port)))
    await is_up(daemon)
    relay.cut_after_bytes = 40_000
    await is_down(daemon)
    relay.mend()
    await is_up(daemon)
    assert [event.to for event in await daemon.events(cluster)] == ["held"] * 200
    assert await outages(daemon, "ap") == ["source.down", "source.up"]
    await daemon.stop()
    await pool.run(f"condor_rm {cluster}", HOST)


async def test_a_thousand_timed_out_commands_leak_no_channel_and_no_process(pool, connect, folder, relay):
    host = connect(**pool_login(pool, folder, "tcsh", port=relay.port))
    shells = [host.for_files, host.for_searches, host.for_scheduler]

    async def processes():
        return sorted((await pool.as_root("ps -u tcsh -o pid=,comm= || true")).splitlines())

    async def time_out(shell):
        with pytest.raises(SourceError, match="No answer"):
            await shell.run("trap '' TERM HUP; sleep 600 | sleep 600 & sleep 600", doing="a nap", timeout=0.01)

    async def is_as_before():
        return set(await processes()) <= set(before)

    for shell in shells:
        await shell.run("true", doing="a test")
    before = await processes()
    await asyncio.gather(*(time_out(shells[number % 3]) for number in range(1000)))
    await eventually(is_as_before)
    assert (await host.for_files.run("echo fine", doing="a test")).output == b"fine\n"
    assert relay.connections_tried == 1


async def test_many_sources_with_one_login_take_one_session(pool, daemon, folder, relay):
    login = pool_login(pool, folder, "bash", port=relay.port)
    await daemon.start_with("".join(source(f"ap{number}", logs=["*.log"], **login) for number in range(4)))
    await is_up(daemon)
    assert relay.connections_tried == 1
    assert (await pool.as_root("pgrep -u bash -cf '^timeout 0 '")) == "1"
    assert [event for event in await daemon.events() if event.type == "source.down"] == []


async def test_being_thrown_out_for_too_many_keys_counts_as_a_refusal(pool, connect, folder, relay, transport):
    # A server allows 6 tries. OpenSSH 10.6 lets some more keys be offered before it begins to count.
    keys = [folder / f"key{number}" for number in range(20)]
    for key in keys:
        key.touch(0o600)
        asyncssh.generate_private_key("ssh-ed25519").write_private_key(key)
    login = pool_login(pool, folder, "bash", *(f"IdentityFile {key}" for key in keys), port=relay.port)
    host = connect(**login, transport=transport)
    for _ in range(3):
        with pytest.raises(SourceError, match="was refused"):
            await fetch_login_info(host.for_files)
    assert relay.connections_tried == 1
