"""Submitting packs, replacing their allocations and acting on them, on the local queue."""

import asyncio

import pytest

from monitor.engine.control.packs import allocation_submits, open_pack, supervisor
from monitor.engine.control.submit_attempt import SubmitAttempt
from monitor.model.errors import NoDaemon, SourceError, UsageError
from monitor.schedulers.local.controller import LocalController
from tests.support.api import http
from tests.support.daemon import eventually
from tests.support.running_packs import RUNNER, TASK, PackOnSite
from tests.support.sites import Site

pytestmark = pytest.mark.slow
FOUR_GATED = ["a,go", "b,go", "c,go", "d,go"]


@pytest.fixture
def scheduler():
    return "local"


@pytest.fixture
async def inner_site(embedded, folder):
    """A local site whose daemon can be monkeypatched."""
    site = Site("local", None, embedded, folder)
    await site.start()
    yield site
    await site.cli("remove", "--yes", "--source", "site")
    await site.cli("wait", "--source", "site", "--timeout", "60")


async def test_a_pack_is_submitted_once_for_its_key(site):
    flags = "--count", "5", "--pack", "2", "--key", "k"
    command = "--", "sh", "-c", "echo $JOBTRAIL_INDEX >>runs; exit $((JOBTRAIL_INDEX == 3))"

    dry = await site.try_submit(*flags, "--dry-run", *command)
    assert dry.stdout.startswith("5 tasks in 3 allocations.") and not (site.files / ".jobtrail").exists()
    first, second = await asyncio.gather(*(site.try_submit(*flags, "--wait", *command) for _ in range(2)))

    assert (first.code, first.stdout, second.code, second.stdout) == (1, "p1\n", 1, "p1\n")
    pack = PackOnSite(site, "p1")
    await pack.reach("completed", "completed", "completed", "failed", "completed")
    assert [job.status for job in await pack.allocations_end()] == ["completed"] * 3
    assert pack.runs() == dict.fromkeys(range(5), 1)
    assert await site.submit("--key", "k", "--", "true") == "p1"
    refused = await site.try_submit("--after-ok", "p1", "--", "true")
    assert refused.code == 2 and "jobtrail wait p1 &&" in refused.stderr


async def test_a_refused_pack_leaves_nothing_and_frees_its_key(site):
    refused = await site.try_submit("--count", "4", "--pack", "2", "--key", "k", "--cpus", "99", "--", "true")

    assert refused.code == 2 and "99" in refused.stderr
    assert not await site.daemon.jobs() and not (site.files / ".jobtrail").exists()
    id = await site.submit("--count", "2", "--pack", "2", "--key", "k", "--", "true")
    await site.reach(id, "completed", "completed")


async def test_a_folder_that_another_store_has_used_is_refused(site):
    await site.run("mkdir -p .jobtrail/k; ln -s other .jobtrail/k/.claim")

    refused = await site.try_submit("--count", "2", "--pack", "2", "--key", "k", "--", "true")

    assert refused.code == 2 and "Give another key" in refused.stderr
    assert (site.files / ".jobtrail/k/.claim").is_symlink()


async def test_all_allocations_run_in_order_without_the_daemon(site):
    # If an allocation ended during the submit, those after it would wait for the daemon to read its journal.
    rows = ["a,go", "b,go,1", "c,,,a", "d,,,b", "e,,,c"]
    pack = await PackOnSite.submit(site, rows, "--pack", "1", "--depends-column", "after", "--max-running", "2")
    await site.daemon.kill()

    pack.open("go")
    await eventually(lambda: 4 in pack.runs(), 120)

    await site.daemon.start()
    await pack.reach("completed", "failed", "completed", "removed", "completed")
    assert pack.runs() == {0: 1, 1: 1, 2: 1, 4: 1}


async def test_a_task_that_never_fits_fails_alone_and_its_dependant_is_removed(site):
    rows = ["slow,never", "b", "c", "d,,,slow", "e,,,c"]
    pack = await PackOnSite.submit(site, rows, "--pack", "3", "--time", "8s", "--depends-column", "after")

    slow, *_ = await pack.reach("failed", "completed", "completed", "removed", "completed")

    assert slow.problem.kind == "out_of_time" and "longer --time" in slow.problem.advice
    assert pack.runs()[0] <= 4


async def test_a_task_that_kills_its_allocation_takes_no_other_with_it(site):
    task = f"if [ $JOBTRAIL_INDEX = 1 ]; then kill -KILL {RUNNER}; sleep 600; fi; {TASK}"
    pack = await PackOnSite.submit(site, ["a", "killer", "c", "d"], "--pack", "4", "--cpus", "2", task=task)

    _, killer, *_ = await pack.reach("completed", "failed", "completed", "completed")

    assert killer.problem.heading == "ends every allocation that runs it"


async def test_max_running_holds_for_replacements_too(site):
    pack = await PackOnSite.submit(site, ["a,go", "b,go", "c,go"], "--pack", "1", "--max-running", "1")
    first, *_ = await pack.reach("running", "idle", "idle")

    await pack.end_runner()
    await pack.reach("idle", "running", "idle")
    pack.open("go")
    await pack.reach("completed", "completed", "completed")

    allocations, running = {job.job for job in await pack.allocations_end()}, set()
    assert len(allocations) == 4 and first.allocation in allocations
    for event in await site.daemon.events():
        if event.job in allocations:
            (running.add if event.to == "running" else running.discard)(event.job)
            assert len(running) <= 1


async def test_a_failed_pre_run_is_not_tried_again(site):
    pack = await PackOnSite.submit(site, ["a", "b"], "--pack", "2", "--pre-run", "echo >>tries; false")

    await pack.reach("failed", "failed")

    assert len(await pack.allocations_end()) == 1 and (site.files / "tries").read_text() == "\n"


@pytest.mark.parametrize(("code", "status"), [(0, "completed"), (1, "removed")])
async def test_a_pack_waits_for_after_ok(site, code, status):
    first = await site.submit("--", "sh", "-c", f"until [ -e go ]; do sleep 0.1; done; exit {code}")
    pack = await PackOnSite.submit(site, ["a", "b"], "--pack", "1", "--after-ok", first)
    assert not pack.runs()

    pack.open("go")

    tasks = await pack.reach(status, status)
    assert [task.problem and task.problem.kind for task in tasks] == ["dependency" if code else None] * 2
    await pack.allocations_end()


async def test_tasks_are_removed_wherever_they_wait_or_run(site):
    pack = await PackOnSite.submit(site, [*FOUR_GATED, "e,go", "f,go"], "--pack", "3", "--max-running", "1")
    await pack.reach("running", *["idle"] * 5)
    await eventually(pack.runs, 120)

    done = await site.cli("remove", "p1.0", "p1.2", "p1.4", "--reason", "typo")

    assert done.stdout.splitlines() == ["p1.0 removed", "p1.2 removed", "p1.4 removed", "3 removed"]
    assert "typo" in (await site.jobs("p1.4"))[0].reason
    pack.open("go")
    await pack.reach("removed", "completed", "removed", "completed", "removed", "completed")
    assert pack.runs() == {0: 1, 1: 1, 3: 1, 5: 1}
    again = await site.cli("remove", "p1.1")
    assert (again.code, again.stdout) == (1, "p1.1 skipped: it is completed\n")


async def test_removing_the_running_tasks_of_a_batch_spares_their_allocation(site):
    pack = await PackOnSite.submit(site, ["a,never", "b"], "--pack", "2", "--batch", "scan")
    await pack.reach("running", "idle")

    done = await site.cli("remove", "--batch", "scan", "--status", "running")

    assert done.stdout == "p1.0 removed\n"
    await pack.reach("removed", "completed")


async def test_a_pack_is_removed_whole_with_its_files(site):
    pack = await PackOnSite.submit(site, ["a", *FOUR_GATED * 3], "--pack", "4", "--max-running", "1")
    await pack.reach("completed", "running", *["idle"] * 11)
    unconfirmed = await site.cli("remove", "p1")
    assert unconfirmed.code == 2 and "12 jobs would be removed" in unconfirmed.stderr

    done = await site.cli("remove", "p1", "--yes", "--clean")

    assert done.code == 0 and done.stdout.startswith("p1 removed: 12 tasks and their allocations\n")
    assert [task.status for task in await site.jobs("p1")] == ["completed", *["removed"] * 12]
    assert {job.status for job in await pack.allocations()} == {"removed"}
    assert not (site.files / ".jobtrail").exists()


async def test_a_hold_is_for_a_whole_pack_and_is_left_alone(site):
    pack = await PackOnSite.submit(site, FOUR_GATED[:2], "--pack", "1")
    await pack.reach("running", "running")
    refused = await site.cli("hold", "p1.0")
    assert refused.code == 2 and "Give the whole pack, p1" in refused.stderr

    assert (await site.cli("hold", "p1")).code == 0
    await pack.reach("idle", "idle")
    pack.open("go")
    assert (await site.cli("release", "p1")).code == 0

    await pack.reach("completed", "completed")
    assert len(await pack.allocations_end()) == 2


async def test_a_refusal_is_shown_and_retried_and_in_the_end_fails_the_tasks(inner_site, monkeypatch):
    site = inner_site
    monkeypatch.setattr(supervisor, "_LONGEST_BACKOFF_SECONDS", 0.5)
    pack = await PackOnSite.submit(site, ["a,go"], "--pack", "1")

    async def refuse(*_):
        raise UsageError("The queue is full.")

    async def end_allocation_and_see_delay(starts):
        await pack.end_runner(starts)

        async def is_shown():
            return "The queue is full" in (await site.cli("show", "p1.0")).stdout

        await eventually(is_shown, 120, 0.3)

    with monkeypatch.context() as patch:
        patch.setattr(SubmitAttempt, "run", refuse)
        await end_allocation_and_see_delay(1)
    await pack.reach("running")
    monkeypatch.setattr(SubmitAttempt, "run", refuse)
    await end_allocation_and_see_delay(2)
    monkeypatch.setattr(allocation_submits, "REFUSAL_SECONDS", 0)

    [task] = await pack.reach("failed")
    assert "The queue is full" in task.problem.summary


@pytest.mark.parametrize("was_sent", [False, True])
async def test_a_replacement_is_made_once_wherever_its_submit_is_cut(inner_site, monkeypatch, was_sent):
    site, run, cuts = inner_site, SubmitAttempt.run, []
    pack = await PackOnSite.submit(site, ["a,go"], "--pack", "1")
    await pack.reach("running")

    async def hang(*arguments):
        cuts.append(was_sent and await run(*arguments))
        await asyncio.Future()

    with monkeypatch.context() as patch:
        patch.setattr(SubmitAttempt, "run", hang)
        await pack.end_runner()
        await eventually(lambda: cuts, 120)
        await site.daemon.stop()
    await site.daemon.start()
    pack.open("go")

    await pack.reach("completed")
    assert len(await pack.allocations_end()) == 2 and pack.runs() == {0: 2}


async def test_our_own_removal_is_not_taken_for_a_persons_when_its_reply_is_lost(inner_site, monkeypatch):
    site, act = inner_site, LocalController.act
    pack = await PackOnSite.submit(site, ["a,go"], "--pack", "1")
    await eventually(pack.runs, 120)

    async def lose_reply(controller, bulk):
        results = await act(controller, bulk)
        if bulk.reason == open_pack.OWN_REASON:
            raise SourceError("The connection was lost.")
        return results

    monkeypatch.setattr(LocalController, "act", lose_reply)
    # The local queue holds no job for its time, so a user's hold stands in for that.
    monkeypatch.setattr(open_pack.decisions, "DEAD_ENDS", {("held", "by_user")})
    await site.cli("hold", "p1")
    await eventually(lambda: pack.runs()[0] == 2, 120)
    pack.open("go")

    await pack.reach("completed")
    assert [job.status for job in await pack.allocations_end()] == ["removed", "completed"]


async def test_nothing_is_replaced_while_the_source_is_read_only(site):
    pack = await PackOnSite.submit(site, ["a,go"], "--pack", "1")
    await pack.reach("running")
    config = site.daemon.arguments[1].read_text()
    await site.daemon.stop()
    await pack.end_runner()
    pack.open("go")

    await site.daemon.start_with(config.replace("cpus = 8", "cpus = 8\nread_only = true"))
    await pack.reach("idle")
    await eventually(lambda: "read-only" in site.daemon.output)
    assert len(await pack.allocations_end()) == 1

    await site.daemon.stop()
    await site.daemon.start_with(config)
    await pack.reach("completed")


@pytest.mark.parametrize("was_sent", [False, True])
async def test_a_pack_whose_first_submit_is_cut_is_kept_only_if_it_has_jobs(inner_site, monkeypatch, was_sent):
    site, run, cuts = inner_site, SubmitAttempt.run, []
    words = "--count", "2", "--pack", "1", "--key", "k", "--", "sh", "-c", "echo $JOBTRAIL_INDEX >>runs"

    async def stop(*arguments):
        cuts.append(was_sent and await run(*arguments))
        raise NoDaemon("The daemon is stopping.")

    with monkeypatch.context() as patch:
        patch.setattr(SubmitAttempt, "run", stop)
        body = {"count": 2, "pack": 1, "key": "k", "workdir": site.workdir, "command": words[-3:]}
        assert (await http(site.daemon, "/v1/submit", "POST", json=body)).status == 503 and cuts

    pack = PackOnSite(site, await site.submit(*words))

    assert pack.id == ("p1" if was_sent else "p2")
    await pack.reach("completed", "completed")
    assert len(await pack.allocations_end()) == 2 and pack.runs() == {0: 1, 1: 1}


async def test_a_pack_runs_the_files_that_were_sent_with_it(site, folder):
    (site.laptop / "job.sh").write_text("echo $JOBTRAIL_INDEX")
    flags = "--count", "2", "--pack", "2", "--send", "job.sh", "--workdir", folder / "there"

    done = await site.cli("submit", *flags, "--wait", "--", "sh", "job.sh")

    assert done.code == 0 and [await site.output(task) for task in await site.jobs("p1")] == [b"0\n", b"1\n"]
