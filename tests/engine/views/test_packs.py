"""Selectors, counts, waits, reports and announcements are of a pack's tasks, with its allocations apart."""

import asyncio
import contextlib
import csv
import itertools

import pytest

from monitor.engine.views import awaited_jobs, board, cause_counts
from monitor.model.records import ALERT
from monitor.store import packs
from monitor.store.database import Database
from tests.support.api import request
from tests.support.daemon import eventually
from tests.support.journals import MB
from tests.support.logs import event, held, now, terminated, whole_life
from tests.support.stored_pack import done, started

pytestmark = pytest.mark.slow


async def test_a_pack_means_its_tasks_and_allocations_are_counted_apart(embedded, follow_pack):
    pack = await follow_pack(2, 1)
    await pack.tell(whole_life("9.0"))
    client = embedded.client

    assert list(await embedded.jobs("p1")) == list(await embedded.jobs("local/p1", "p1.2")) == ["p1.0", "p1.1", "p1.2"]
    assert list(await embedded.jobs("p1", "9", "7.1")) == ["7.1", "9.0", "p1.0", "p1.1", "p1.2"]
    assert list(await embedded.jobs("local/p1.1")) == ["p1.1"]
    assert not await embedded.jobs("p2", "p1.3", "other/p1")
    assert {event.job for event in await embedded.events("p1")} == {"p1.0", "p1.1", "p1.2"}
    for ids, counts, allocations in [
        ((), {"completed": 1, "idle": 3}, {"idle": 2}),
        (("p1", "p1.0"), {"idle": 3}, {"idle": 2}),
        (("p1", "9"), {"completed": 1, "idle": 3}, {"idle": 2}),
        (("p1.0",), {"idle": 1}, None),
        (("7",), {"idle": 2}, None),
    ]:
        summary = await client.summary(*ids)
        assert (summary.counts, summary.allocations or None) == (counts, allocations), ids
    listing = (await embedded.cli("jobs")).stdout
    assert (
        listing.index("p1.2") < listing.index("4 jobs: 3 idle") < listing.index("7.0") < listing.index("2 allocations")
    )


async def test_an_unknown_pack_or_task_exits_4(embedded, follow_pack):
    await follow_pack(1)
    commands = "jobs", "show", "wait", "outcome", "report", "output", "watch", "samples"
    for command, id in itertools.product(commands, ["p2", "local/p1.1"]):
        assert (await embedded.cli(command, id)).code == 4, (command, id)


@pytest.mark.parametrize("ids", [("p1",), ()])
async def test_a_wait_counts_tasks_without_listing_them_and_a_failed_allocation_fails_nothing(
    embedded, follow_pack, monkeypatch, ids
):
    pack, followed = await follow_pack(2, 1), []
    monkeypatch.setattr(awaited_jobs.AwaitedJobs, "_set", lambda _, key, *rest: followed.append(key))
    waiting = asyncio.create_task(embedded.client.wait(*ids))
    for number, row in (0, 0), (1, 2):
        await pack.start(number)
        pack.run(row, number)
    pack.write(done(), number=1)
    await pack.has(completed=2)
    await pack.tell(terminated("7.1", code=1))
    assert not waiting.done()

    pack.run(1)

    waited = await waiting
    assert (waited.success, [job.job for job in waited], followed) == (True, ["p1.0", "p1.1", "p1.2"], [])


async def test_a_failed_task_fails_its_pack_and_is_named(embedded, follow_pack):
    pack = await follow_pack(3)
    await pack.start()
    pack.run(2, exit_code=3)
    first = await embedded.client.wait("p1", any=True)
    assert (first.success, [job.job for job in first]) == (False, ["p1.2"])

    pack.run(0)
    pack.run(1)

    waited = await embedded.cli("wait", "p1")
    assert (waited.code, waited.stdout) == (1, "p1.2 failed  exit 3\n3 jobs: 2 completed, 1 failed\n")
    assert (await embedded.cli("outcome", "p1")).stdout == "failed\n"
    assert (await embedded.client.wait("p1.0")).success
    assert (await embedded.client.wait("p1", until="running")).success
    with pytest.raises(TimeoutError):
        await embedded.client.wait("7.0", timeout=0)


async def test_a_pack_is_not_over_until_its_post_run_command_is(embedded, follow_pack):
    pack = await follow_pack(1, post_run="./copy-back")
    await pack.start()
    pack.run(0)
    await pack.has(completed=1)
    with pytest.raises(TimeoutError):
        await embedded.client.wait("p1", timeout=0)
    assert (await embedded.cli("outcome", "p1")).stdout == "running\n"
    waiting = asyncio.create_task(embedded.client.wait("p1"))

    await pack.tell(terminated("7.0"))

    assert (await waiting).success


async def test_a_held_allocation_is_given_as_the_reason_why_its_tasks_wait(embedded, follow_pack):
    pack, client = await follow_pack(1, 1), embedded.client
    assert "No allocation is running" in (await client.board("p1")).packs[0].queue_note
    assert (await client.job("p1.0")).allocation_note == "Its allocation 7.0 is idle."
    waiting = asyncio.create_task(embedded.cli("wait", "p1", "--fail-on-hold"))

    await pack.tell(held("7.1"))

    waited = await waiting
    assert (waited.code, waited.stdout.split()[:5]) == (1, ["7.1", "(allocation", "of", "p1)", "held"])
    assert waited.stdout.endswith("\n2 jobs: 2 idle\n")
    note = (await client.job("p1.1")).allocation_note
    assert note.startswith("Allocation 7.1 is held: ") and note.endswith("Run: jobtrail release local/7.1")
    assert (await client.why("p1.1")).summary == note
    assert not (await client.wait("p1.1", fail_on_hold=True)).success
    with pytest.raises(TimeoutError):
        await client.wait("p1.0", fail_on_hold=True, timeout=0)
    with pytest.raises(TimeoutError, match=r"p1: Allocation 7\.1 is held"):
        await client.wait("p1", timeout=0)
    for command in ("watch", "p1", "--once"), ("show", "p1"), ("report", "p1"):
        assert note in (await embedded.cli(*command)).stdout
    assert (await embedded.cli("outcome", "p1", "--fail-on-hold")).stdout == "failed\n"
    assert (await embedded.cli("outcome", "p1.0", "--fail-on-hold")).stdout == "running\n"


async def test_a_submit_that_fails_is_given_as_the_reason_why_tasks_wait(embedded, follow_pack, monkeypatch):
    await follow_pack(1)
    stored = packs.with_id

    async def delayed(db: Database, id):
        pack = await stored(db, id)
        pack.delay = "The queue is full."
        return pack

    monkeypatch.setattr(packs, "with_id", delayed)

    note = "Allocations can't be submitted: The queue is full."
    assert (await embedded.client.board()).packs[0].obstacles == [note]
    assert note in (await embedded.client.pack("p1")).notes


async def test_a_report_counts_time_once_and_says_how_well_the_allocations_were_filled(embedded, follow_pack):
    pack = await follow_pack(2, cpus=4, task_memory_bytes=100 * MB)
    await pack.start()
    pack.run(0, memory_bytes=50 * MB)
    pack.run(1, cause="out of memory", memory_bytes=100 * MB)
    pack.write(done(80))
    await pack.tell(terminated("7.0", at=81))
    await pack.has(completed=1, failed=1)

    report = await embedded.client.report()

    assert (report.counts, report.slot_seconds) == ({"completed": 1, "failed": 1}, 20)
    assert (await embedded.client.report("p1", "7")).slot_seconds == 20
    assert (await embedded.client.report("7")).slot_seconds == 80
    [allocations] = report.packs
    assert (allocations.allocations, allocations.core_seconds, allocations.filled) == ({"completed": 1}, 320, 0.25)
    assert (await embedded.client.report("p1.0")).packs[0].filled is None
    text = (await embedded.cli("report", "p1")).stdout
    next_time = text.partition("Request next time")[2]
    assert "--task-memory 200M" in next_time and " --memory" not in next_time
    rows = csv.DictReader((await embedded.cli("report", "--csv")).stdout.splitlines())
    assert [(row["job"], row["pack"], row["allocation"]) for row in rows] == [
        ("p1.0", "p1", "7.0"),
        ("p1.1", "p1", "7.0"),
    ]


async def test_a_pack_finishes_as_one_group_whatever_its_allocations_did(embedded, follow_pack):
    pack = await follow_pack(1, 1, at=now() - 20, batch="scan", more="[alerts]\n")
    for number in 0, 1:
        await pack.start(number)
        pack.run(number, number)
    await pack.has(completed=2)
    await pack.tell(terminated("7.0", at=now(), code=75), terminated("7.1", at=now()))

    async def groups():
        found = [(each.kind, each.name, each.success, each.counts) for each in await embedded.announced()]
        return len(found) > 1 and found

    counts = {"completed": 2}
    assert await eventually(groups) == [("pack", "p1", True, counts), ("batch", "scan", True, counts)]


async def test_waiting_tasks_leave_alerts_to_their_allocation_and_a_running_one_has_its_own(embedded, follow_pack):
    pack = await follow_pack(3, 3, task_time_seconds=600, more="[alerts]\n")
    await pack.start(1)
    pack.write(started(3), number=1)

    async def alerts():
        found = {(each.job, each.alert): each for each in await embedded.announced() if each.type == ALERT}
        return ("p1.3", "near_time_limit") in found and found

    found = await eventually(alerts)
    assert found.keys() - {("7.1", "idle_too_long")} == {("7.0", "idle_too_long"), ("p1.3", "near_time_limit")}
    assert "--task-time 20m" in found["p1.3", "near_time_limit"].reason


async def test_the_board_gives_the_same_causes_when_the_store_groups_the_tasks(embedded, follow_pack, monkeypatch):
    pack = await follow_pack(8, blockers={6: [0], 7: [1]})
    await pack.start()
    for row, line in enumerate([b"ValueError: 1\n", b"ValueError: 2\n", b"KeyError: x\n", b""]):
        pack.print(row, line, stream="stderr")
        pack.run(row, exit_code=1)
    pack.run(4, signal=9)
    await pack.tell(whole_life("9.0", code=2))
    await pack.has(failed=5, removed=2)

    async def causes():
        problems = (await embedded.client.board()).problems
        found = {(sort, each.cause, each.jobs) for sort in problems for each in problems[sort]}
        return len(found) == 6 and found

    one_by_one = await eventually(causes)
    monkeypatch.setattr(cause_counts, "MOST_TASKS_READ", 0)

    assert await causes() == one_by_one
    assert ("removed", "a task that it waited for did not succeed", 2) in one_by_one


async def test_metrics_count_allocations_apart(embedded, follow_pack):
    pack = await follow_pack(2)
    await pack.start()

    async with request(embedded, "/metrics", "GET") as response:
        lines = (await response.text()).splitlines()

    assert {
        'jobtrail_jobs{source="local",status="idle"} 2.0',
        'jobtrail_jobs{source="local",status="running"} 0.0',
        'jobtrail_transitions_total{source="local",status="running"} 0.0',
        'jobtrail_allocations{source="local",status="running"} 1.0',
    } <= set(lines)


async def test_a_factory_of_allocations_is_not_waited_for_with_the_tasks(embedded, follow_pack):
    pack = await follow_pack(1)
    await pack.tell(event(35, "Cluster submitted from host: <127.0.0.1:9618>", "7.-1"))

    assert (await embedded.client.summary("7")).open_factories == 1
    assert (await embedded.client.summary()).open_factories == 0


async def test_the_board_goes_on_counting_while_its_problems_are_listed(embedded, follow_pack, monkeypatch):
    pack, is_listing = await follow_pack(2), asyncio.Event()
    await pack.start()

    async def list_for_ever(*_):
        is_listing.set()
        await asyncio.Future()

    async with contextlib.aclosing(embedded.client.boards("p1")) as boards:
        await anext(boards)
        monkeypatch.setattr(board, "current_problems", list_for_ever)
        pack.run(0, exit_code=1)
        await is_listing.wait()

        pack.run(1)

        counts = await anext(each.counts async for each in boards if each.is_over)
    assert counts == {"completed": 1, "failed": 1}
