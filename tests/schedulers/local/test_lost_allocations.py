"""What a user sees of allocations that go missing or stop early."""

import shutil

import pytest

from monitor.engine.views import packs as pack_views
from tests.support.daemon import eventually
from tests.support.local_queue import end_queue, queue_folder
from tests.support.running_packs import PackOnSite
from tests.support.sites import Site

pytestmark = pytest.mark.slow


@pytest.fixture
async def site(embedded, folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / ".local/state"))
    site = Site("local", None, embedded, folder)
    await site.start()
    yield site
    await end_queue(queue_folder(folder))


async def test_a_wait_ends_when_only_missing_allocations_are_left_and_their_tasks_can_be_removed(
    site, folder, monkeypatch
):
    monkeypatch.setattr(pack_views, "LATE_SECONDS", 0)
    pack = await PackOnSite.submit(site, ["a,never", "b,never"], "--pack", "2")
    await pack.reach("running", "idle")
    [allocation] = await pack.allocations()
    other = await site.submit("--", "./task.sh", site.workdir, "go")
    shutil.rmtree(queue_folder(folder) / "clusters" / allocation.job.split(".")[0])
    await site.reach(allocation.job, "missing")

    waited = await site.cli("wait", "p1")
    assert (waited.code, waited.stdout.split()[:5]) == (1, [allocation.job, "(allocation", "of", "p1)", "missing"])
    assert "jobtrail remove p1" in (await site.cli("show", "p1")).stdout
    assert (await site.cli("outcome", "p1.1")).stdout == "failed\n"
    with pytest.raises(TimeoutError):
        await site.client.wait("p1", other, timeout=0)

    assert (await site.cli("remove", "p1.1")).code == 0
    await pack.reach("idle", "removed")
    assert len(await pack.allocations()) == 1


async def test_show_says_why_an_allocation_stopped(site):
    pack = await PackOnSite.submit(site, ["a,go"], "--pack", "1")
    await pack.end_runner()
    await eventually(lambda: pack.runs()[0] == 2, 120)
    pack.open("go")
    await pack.allocations_end()

    assert [each.detail for each in (await site.client.pack("p1")).allocations] == ["stopped by a signal", None]
