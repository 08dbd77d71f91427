"""A source and its children, on stand-ins for a site with several schedds."""

import asyncio
import time

import pytest

from monitor.hosts import programs
from monitor.model.errors import UsageError
from monitor.model.pacing import Pace
from tests.support.api import take
from tests.support.logs import append, execute, now, submit, terminated
from tests.support.recorded_schedd import ad
from tests.support.recorded_site import RecordedSite, address
from tests.support.sources import outages, source

TEN, ELEVEN = "bigbird10.example.org", "bigbird11.example.org"


@pytest.fixture
def site(folder, monkeypatch):
    site = RecordedSite(folder / "site", TEN, ELEVEN, "bigbird11.example.net")
    monkeypatch.setenv("PATH", site.env["PATH"])
    return site


async def statuses(daemon, *ids, **filters):
    return {f"{job.source}/{job.job}": job.status async for job in daemon.client.jobs(*ids, **filters)}


async def health(daemon):
    return {each.name: each.status for each in (await daemon.client.health()).sources}


@pytest.mark.slow
async def test_a_new_default_is_a_child_that_its_parents_name_selects(embedded, site):
    site.has(TEN, [ad("1.0")])
    await embedded.start_with(source("cern", "1h"))
    events = embedded.client.subscribe(source="cern", after=0)
    await take(events, 1)
    site.has(ELEVEN, [ad("1.0", 5), ad("7.0", 5)])
    site.make_default(ELEVEN)

    await embedded.client.refresh()

    assert await statuses(embedded, source="cern") == {
        "cern/1.0": "idle",
        "cern.bigbird11/1.0": "held",
        "cern.bigbird11/7.0": "held",
    }
    assert {event.source for event in await take(events, 2)} == {"cern.bigbird11"}
    await events.aclose()
    assert await statuses(embedded, "cern/1") == {"cern/1.0": "idle"}
    assert await statuses(embedded, "cern/7") == {"cern.bigbird11/7.0": "held"}
    assert (await statuses(embedded, source="cern.bigbird11")).keys() == {"cern.bigbird11/1.0", "cern.bigbird11/7.0"}


@pytest.mark.slow
@pytest.mark.parametrize("file", [".profile", "site.sh"])
async def test_a_default_that_a_variable_chooses_is_followed_with_no_restart(embedded, site, folder, monkeypatch, file):
    monkeypatch.setattr(programs, "RECHECKS", Pace(0, shortest=0.5))
    monkeypatch.setenv("SHELL", "/bin/sh")
    setup = {"setup": f"PATH={site.env['PATH']}; . ~/site.sh"} if file == "site.sh" else {}
    (folder / file).touch()
    site.has(TEN, [ad("1.0")])
    site.has(ELEVEN, [ad("7.0")])
    await embedded.start_with(source("cern", "1h", **setup))

    (folder / file).write_text(f"export _condor_SCHEDD_HOST={ELEVEN}\n")

    async with asyncio.timeout(60):
        while len(await statuses(embedded)) < 2:
            await embedded.client.refresh()
    assert await statuses(embedded) == {"cern/1.0": "idle", "cern.bigbird11/7.0": "idle"}


@pytest.mark.slow
async def test_an_id_that_a_second_schedd_has_just_given_out_is_not_taken_for_the_older_job(embedded, site):
    site.has(TEN, [ad("1.0")], history=[ad("2.0", 4, ExitCode=0)])
    site.has(ELEVEN, [ad("7.0")])
    await embedded.start_with(source("lpc", "1h", schedd="*"))

    site.has(ELEVEN, [ad("7.0"), ad("1.0")])
    with pytest.raises(UsageError, match="bigbird11/1"):
        await embedded.client.remove("1.0", dry_run=True)
    site.has(ELEVEN, [ad("7.0"), ad("1.0"), ad("2.0")])
    with pytest.raises(UsageError, match="bigbird11/2"):
        await embedded.client.wait("2.0")


@pytest.mark.slow
async def test_a_retired_schedd_is_an_outage_only_while_it_has_jobs(embedded, site):
    job = ad("1.0")
    site.has(TEN, [job])
    await embedded.start_with(source("cern", "1h"))
    site.make_default(ELEVEN)
    site.retire(TEN)
    await embedded.client.refresh()
    assert f"This source's schedd is {TEN}" in (await embedded.source()).reason
    assert await statuses(embedded) == {"cern/1.0": "idle"}

    site.has(TEN, history=[job | {"JobStatus": 3}])
    await embedded.client.refresh()
    site.retire(TEN)
    await embedded.client.refresh()

    assert await health(embedded) == {"cern": "up", "cern.bigbird11": "up"}
    assert await outages(embedded, "cern") == ["source.down", "source.up"]


@pytest.mark.slow
async def test_a_schedd_that_is_renamed_stays_one_source(embedded, site):
    job = ad("1.0")
    site.has(TEN, [job])
    await embedded.start_with(source("cern", "1h"))
    site.retire(TEN)
    site.has(ELEVEN, [job | {"JobStatus": 2}], submitted_to=TEN)
    site.make_default(ELEVEN)

    # Polls are dated in whole seconds, and one in the same second as the last changes no status.
    async with asyncio.timeout(60):
        while "running" not in (await statuses(embedded)).values():
            await embedded.client.refresh()

    assert await statuses(embedded) == {"cern/1.0": "running"}


@pytest.mark.slow
async def test_each_schedd_with_jobs_is_a_child_and_stays_one_without_the_key(embedded, site):
    site.has(ELEVEN, [ad("1.0")])
    site.has("bigbird11.example.net", history=[ad("2.0", 3)])
    jobs = {"lpc.bigbird11/2.0": "removed", "lpc.bigbird11-example-org/1.0": "idle"}
    await embedded.start_with(source("lpc", "1h", schedd="*"))
    assert await statuses(embedded) == jobs
    await embedded.stop()
    site.make_default(ELEVEN)

    await embedded.start_with(source("lpc", "1h"))

    assert await statuses(embedded) == jobs


@pytest.mark.slow
async def test_a_shared_log_that_loses_its_start_puts_no_job_in_the_wrong_source(embedded, site, log):
    await embedded.start_with(source("cern", "1h", logs=[log]))
    site.make_default(ELEVEN)
    append(log, submit("1.0", now(), address(TEN)), submit("7.0", now(), address(ELEVEN)))
    append(log, submit("9.0", now(), address("another.site")))
    await embedded.reaches("1.0", "idle")
    await embedded.reaches("7.0", "idle")

    log.write_bytes(b"".join(execute(job, now()) + terminated(job, now()) for job in ("7.0", "1.0", "9.0")))
    await embedded.client.refresh()

    assert await statuses(embedded) == dict.fromkeys(["cern/1.0", "cern.bigbird11/7.0", "cern/9.0"], "completed")


async def test_a_submit_can_name_a_child_to_be_and_tracked_logs_reach_it(embedded, site, log, folder):
    await embedded.start_with(source("lpc", "1h", schedd="*"))
    child = "lpc.bigbird10"
    planned = await embedded.client.submit("true", workdir=str(folder), source=child, dry_run=True)
    assert planned.source == child
    append(log, submit("7.0", now(), address(TEN)))

    await embedded.client.track(log)
    assert (await statuses(embedded)).keys() == {f"{child}/7.0"}
    await embedded.client.untrack(log)

    assert await embedded.client.followed(log) == []


@pytest.mark.slow
async def test_two_configured_sources_share_out_one_log(embedded, site, log):
    append(log, submit("1.0", now(), address(TEN)), submit("7.0", now(), address(ELEVEN)), execute("7.0", now()))

    await embedded.start_with(source("a", "1h", logs=[log], schedd=TEN) + source("b", "1h", logs=[log], schedd=ELEVEN))

    assert (await statuses(embedded)).keys() == {"a/1.0", "b/7.0"}


async def test_alerts_go_by_the_schedds_clock(embedded, site):
    behind = int(time.time()) - 7200
    site.answer(totals=[{"ServerTime": behind}])
    site.has(TEN, [ad("1.0", 5, behind - 60), ad("2.0", 5, behind - 4000)])

    await embedded.start_with(source("cern", "1h") + '[alerts]\nheld_too_long = "1h"\n')

    async with asyncio.timeout(60):
        while not (alerts := await embedded.announced()):
            await embedded.client.refresh()
    assert [event.job for event in alerts] == ["2.0"]


async def test_a_source_keeps_its_scheduler_unless_it_has_never_worked(embedded, site):
    await embedded.start_with(source("ap", "1h", scheduler="slurm", setup="exit"))
    await embedded.stop()
    await embedded.start_with(source("ap", "1h"))
    await embedded.stop()

    with pytest.RaisesGroup(pytest.RaisesExc(UsageError, match='source "ap" as htcondor, so it can.t become slurm')):
        await embedded.start_with(source("ap", "1h", scheduler="slurm"))
    embedded.task = None
