"""A source makes a pack's tasks, and follows them through the journals of its allocations."""

import asyncio
import time
from collections import Counter

import pytest

from monitor.engine.ingest import allocation_reader, task_maker, task_tracker
from monitor.hosts.files import LocalFiles
from monitor.model.errors import NoDaemon, SourceError
from monitor.model.locations import STORE_NAME
from monitor.model.polls import Snapshot
from monitor.model.responses import LogProblem
from monitor.model.selector import Selector
from monitor.schedulers.controller import Controller
from monitor.schedulers.htcondor.control.controller import CondorController
from monitor.store import packs, queries, retention, samples, submit_records
from monitor.store.database import Database
from monitor.store.packs import Allocation
from tests.support.api import logs_only, sql
from tests.support.daemon import assert_unbroken, jobtrail
from tests.support.journals import MB
from tests.support.logs import START, aborted, append, execute, held, now, submit, terminated
from tests.support.pack_source import PackSource
from tests.support.stored_pack import StoredPack, began, done, ended, journal_text, started


@pytest.fixture
async def followed(folder, monkeypatch):
    # There is no schedd to ask, and the journals are written in place.
    monkeypatch.setattr(CondorController, "collect_results", Controller.collect_results)
    async with Database.open(folder / "store.db") as db:
        followed = PackSource(db, folder)
        try:
            yield followed
        finally:
            await followed.stop()
        if not db.pruned_seq:
            assert_unbroken(await followed.events())


def runs(number=0, at=0):
    return submit(f"7.{number}", at) + execute(f"7.{number}", at + 1)


async def test_a_task_is_a_job_with_its_row_and_its_own_request(followed):
    await followed.pack(1, 1, batch="scan", cpus=32, task_cpus=2, task_memory_bytes=MB, stdout="out/{n}")
    assert [task.allocation for task in await followed.tasks()] == [None, None]

    await followed.read(submit("7.0"), submit("7.1"), submit("8.0"))

    task = (await followed.tasks())[1]
    assert (task.job, task.status, task.pack, task.allocation) == ("p1.1", "idle", "p1", "7.1")
    assert (task.owner, task.batch, task.command, task.params) == ("alice", "scan", ["fit", "1"], {"n": "1"})
    assert (task.request.cpus, task.request.memory_bytes, task.stdout) == (2, MB, "/work/out/1")
    assert {each.job: each.pack for each in await followed.events()} == {
        **dict.fromkeys(["p1.0", "p1.1", "7.0", "7.1"], "p1"),
        "8.0": None,
    }


async def test_journals_are_followed_unasked_and_once_across_a_restart(followed):
    pack = await followed.pack(3)
    append(pack.log, runs())
    pack.write(began(), started(0), started(1), journal_text(ended(0))[:20])
    await followed.reaches("running", "running", "idle")

    await followed.stop()
    pack.write(journal_text(ended(0))[20:], ended(1, exit_code=2), started(2), ended(2), done())
    append(pack.log, terminated("7.0"))
    await followed.start()

    await followed.reaches("completed", "failed", "completed")
    assert Counter(each.job for each in await followed.events()) == {"p1.0": 3, "p1.1": 3, "p1.2": 3, "7.0": 3}


async def test_a_damaged_line_costs_only_itself(followed):
    pack = await followed.pack(4, 1)
    torn, of_others = journal_text(ended(0))[:25], [ended(4), ended(-1), ended(2**70)]
    absurd = ended(3, wall_seconds=1e300), ended(3, wall_seconds=1, memory_bytes=2**64 - 1), ended(3, exit_code=2**70)
    pack.write(began(), started(0), torn, ended(1), b"\xff\0\n", b"x" * 600_000, b"\n", *of_others, *absurd, ended(2))

    await followed.read(runs())

    assert await followed.statuses() == ["running", "completed", "completed", "idle", "idle"]


async def test_a_journal_may_be_replaced_by_another_copy(followed):
    pack = await followed.pack(3)
    pack.write(began(), started(0), ended(0), started(1))
    await followed.read(runs())

    pack.journal().write_bytes(journal_text(began(), started(0), ended(0), began(5), started(2, 6), ended(2, 7)))
    await followed.read()

    assert [(task.status, task.starts) for task in await followed.tasks()] == [
        ("completed", 1),
        ("idle", 1),
        ("completed", 1),
    ]


async def test_a_journal_from_a_newer_jobtrail_is_left_unread_and_open(followed):
    pack = await followed.pack(1)
    pack.write(began(journal=2), ended(0), done())

    await followed.read(runs(), terminated("7.0"))

    assert (await followed.statuses(), await followed.close(0)) == (["idle"], {})
    [problem] = followed.source.health().problems
    assert problem == LogProblem(str(pack.journal()), "unreadable: it is in format 2, from a newer jobtrail")


async def test_a_closed_allocation_gives_its_unended_tasks_to_a_replacement(followed):
    pack = await followed.pack(3)
    pack.write(began(), started(0), ended(0), started(1))
    await followed.read(runs())
    assert await followed.close(0) == {}

    await followed.read(held("7.0"), aborted("7.0"))
    assert await followed.close(0) == await followed.close(0) == {0: [1, 2]}
    pack.write(ended(1))
    await followed.source.packs.move(followed.record, [Allocation(pack="p1", number=1, rows=[1, 2], key="pack-1")])
    await followed.read()

    assert [(task.status, task.allocation) for task in await followed.tasks()] == [
        ("completed", "7.0"),
        ("idle", None),
        ("idle", None),
    ]
    assert [each.is_closed for each in await packs.allocations(followed.db, "p1")] == [True, False]


async def test_an_allocation_that_succeeded_stays_open_until_its_journal_shows(followed):
    at = now() - 10
    pack = await followed.pack(1, at=at)
    await followed.read(runs(at=at), terminated("7.0", at + 3))
    assert await followed.close(0) == {}

    pack.write(began(at + 1), started(0, at + 1), ended(0, at + 2), done(at + 2))

    assert (await followed.close(0), await followed.statuses()) == ({0: []}, ["completed"])


async def test_results_that_the_scheduler_keeps_are_collected_before_an_allocation_is_closed(followed, monkeypatch):
    async def collect_results(_, allocations):
        if not is_up:
            raise SourceError("The schedd is down.")
        for each in allocations:
            pack.write(began(), ended(0), number=each.number)

    is_up = False
    monkeypatch.setattr(CondorController, "collect_results", collect_results)
    pack = await followed.pack(2)
    await followed.read(runs(), aborted("7.0"))
    with pytest.raises(SourceError):
        await followed.close(0)

    is_up = True

    assert await followed.close(0) == {0: [1]}


async def test_a_task_is_blocked_until_all_of_its_blockers_have_succeeded(followed):
    pack = await followed.pack(2, 1, blockers={2: [0, 1]})
    pack.write(began(), ended(0))
    await followed.read(runs())
    task = (await followed.tasks())[2]
    assert (task.status, task.reason) == ("blocked", "waits for p1.0, p1.1")

    pack.write(ended(1, 7))

    await followed.reaches("completed", "completed", "idle")
    assert (await followed.tasks())[2].since.timestamp() == START + 7


async def test_a_failure_removes_all_that_wait_for_it_even_after_a_restart(followed, monkeypatch):
    monkeypatch.setattr(task_tracker, "TASKS_PER_COMMIT", 2)
    pack = await followed.pack(2, 2, 3, blockers={2: [0, 1], 3: [2], 4: [3], 5: [3, 4], 6: [1]})
    pack.write(began(), ended(0, exit_code=1))
    await followed.read(runs())
    await followed.stop()
    await followed.start()

    await followed.reaches("failed", "idle", *["removed"] * 4, "blocked")
    assert [(task.problem.kind, task.reason) for task in (await followed.tasks())[2:4]] == [
        ("dependency", "its blocker p1.0 failed"),
        ("dependency", "its blocker p1.2 was removed"),
    ]


async def test_a_removal_leaves_ended_tasks_alone_and_is_final(followed):
    pack = await followed.pack(4, blockers={2: [1], 3: [1]})
    pack.write(began(), ended(0), started(1))
    await followed.read(runs())

    assert await followed.source.packs.remove(followed.record, [0, 1, 2], "removed by alice") == 2
    pack.write(ended(1))
    await followed.read()

    kinds = [(task.status, task.problem and task.problem.kind) for task in await followed.tasks()]
    assert kinds == [("completed", None), ("removed", "by_user"), ("removed", "by_user"), ("removed", "dependency")]
    await followed.stop()
    with pytest.raises(NoDaemon):
        await followed.source.packs.remove(followed.record, [0], "too late")


async def test_the_making_of_tasks_goes_on_after_a_restart(followed, monkeypatch):
    monkeypatch.setattr(task_maker, "TASKS_PER_COMMIT", 4)
    with monkeypatch.context() as patch:
        patch.setattr(task_tracker.TaskTracker, "run", lambda _: asyncio.Event().wait())
        await followed.pack(5, 5, blockers={9: [0]})
        assert (await queries.summary(followed.db, Selector())).counts == {"idle": 4, "unmaterialized": 6}
        await followed.stop()

    await followed.start()

    await followed.reaches(*["idle"] * 9, "blocked")
    assert (await queries.summary(followed.db, Selector())).counts == {"idle": 9, "blocked": 1}


@pytest.mark.parametrize(("blockers", "first"), [(None, "completed"), ({4: [0]}, "idle")])
async def test_an_allocation_is_followed_while_the_tasks_of_others_are_made(followed, monkeypatch, blockers, first):
    monkeypatch.setattr(task_maker, "TASKS_PER_COMMIT", 3)
    with monkeypatch.context() as patch:
        patch.setattr(task_tracker.TaskTracker, "run", lambda _: asyncio.Event().wait())
        pack = await followed.pack(2, 3, blockers=blockers)
        pack.write(began(), ended(0))
        pack.write(began(), ended(2), ended(3), number=1)
        await followed.read(runs(0), runs(1))
        assert await followed.statuses() == [first, "idle", "idle"]
        await followed.stop()

    await followed.start()

    await followed.reaches("completed", "idle", "completed", "completed", "idle")


async def test_polls_know_nothing_of_tasks(followed, monkeypatch):
    monkeypatch.setattr(task_maker, "TASKS_PER_COMMIT", 1)
    monkeypatch.setattr(task_tracker.TaskTracker, "run", lambda _: asyncio.Event().wait())
    await followed.pack(2)
    await followed.stop()
    await followed.start()

    for _ in range(3):
        request = followed.source.tracker.poll_request()
        await followed.source.tracker.reconcile(request, Snapshot(time=time.time(), ads=[]), 0)

    assert (request.active, request.search) == ([], frozenset())
    assert (await queries.summary(followed.db, Selector())).counts == {"idle": 1, "unmaterialized": 1}


async def test_an_allocation_that_is_seen_before_its_submit_is_answered_is_marked_at_once(followed):
    pack = await followed.pack(1, is_answered=False)
    pack.write(began(), ended(0))
    await followed.read(runs())
    assert {each.pack for each in await followed.events()} == {"p1"}

    await submit_records.save(followed.db, pack.record)
    await followed.source.tracker.expect_allocations()

    await followed.reaches("completed")


async def test_a_log_of_all_events_waits_for_the_answer_to_a_submit(followed, monkeypatch):
    monkeypatch.setattr("monitor.engine.ingest.allocation_jobs._ANSWER_SECONDS", 600)
    pack = await followed.pack(1, is_answered=False)
    append(followed.other_log, submit("7.0"))
    reading = asyncio.create_task(followed.source.read_logs())
    assert not (await asyncio.wait([reading], timeout=0.2))[0]

    await submit_records.save(followed.db, pack.record)
    await followed.source.tracker.expect_allocations()
    await reading

    assert [(each.job, each.pack) for each in await followed.events()] == [("p1.0", "p1"), ("7.0", "p1")]


async def test_a_tasks_samples_are_stored_once(followed):
    pack = await followed.pack(2, sample_seconds=1)
    lines = [b'{"event":"sample","row":1,"time":%d,"memory_bytes":%d}\n' % (START + at, at * MB) for at in (3, 4, 5)]
    pack.write(began(), b"\n", started(0), started(1), *lines[:2])
    await followed.read(runs())
    pack.journal().write_bytes(journal_text(began(), started(0), started(1), *lines, ended(1, 6)))
    await followed.read()

    other, task = await followed.tasks()
    assert [each.memory_bytes // MB for each in await samples.series(followed.db, task)] == [3, 4, 5]
    assert (other.sample_count, task.sample_count, task.usage.memory_bytes) == (0, 3, 5 * MB)


async def test_many_journals_are_read_with_one_command_and_those_not_begun_with_none(followed, monkeypatch):
    reads, read = [], LocalFiles.read

    async def counted_read(self, ranges):
        reads.extend([len(ranges)] if any(each.path.endswith(".journal") for each in ranges) else [])
        return await read(self, ranges)

    monkeypatch.setattr(LocalFiles, "read", counted_read)
    monkeypatch.setattr(allocation_reader.AllocationReader, "read_changed", lambda _: asyncio.Event().wait())
    pack = await followed.pack(*[1] * 40)
    for number in range(40):
        pack.write(began(), ended(number), number=number)

    await followed.read(*map(runs, range(30)), *(submit(f"7.{number}") for number in range(30, 40)))

    assert (reads, Counter(await followed.statuses())) == ([30], {"completed": 30, "idle": 10})


async def test_a_pack_is_pruned_as_a_whole_and_its_id_is_not_used_again(followed, monkeypatch):
    async def prune():
        await retention.prune_events(followed.db, time.time() + 1, followed.db.last_seq)
        await followed.source.prune(time.time() + 1)
        await submit_records.prune(followed.db)

    monkeypatch.setattr(submit_records, "_KEPT_SECONDS", -1)
    monkeypatch.setattr(submit_records, "UNUSED_TABLE_SECONDS", -1)
    pack = await followed.pack(1, 1, blockers={1: [0]})
    pack.write(began(), ended(0), done())
    await followed.read(runs(), terminated("7.0"))
    await followed.reaches("completed", "idle")
    await prune()
    assert [task.allocation for task in await followed.tasks()] == ["7.0", None]
    assert await followed.db.rows("SELECT 1 FROM param_tables")

    await followed.source.packs.remove(followed.record, [1], "not needed")
    await prune()

    for table in ("jobs", "packs", "allocations", "allocation_rows", "pack_arrays", "task_blockers", "param_pages"):
        assert not await followed.db.rows(f"SELECT 1 FROM {table}"), table
    assert await packs.new_id(followed.db, "pack") == "p2"


@pytest.mark.slow
async def test_a_pack_on_another_host_is_followed_through_kills_and_is_in_a_backup(daemon, ssh_server, folder):
    pack, at = StoredPack(folder, 3000, 3000, at=now() - 30, sample_seconds=1), now() - 30
    await pack.store_for(daemon)
    append(pack.log, runs(0, at), runs(1, at))
    login = f'ssh = "box"\nssh_config = "{ssh_server.ssh_config}"\nread_only = true\n'
    await daemon.start_with(logs_only(pack.log) + login)
    await daemon.kill()
    for number in (0, 1):
        rows = range(3000 * number, 3000 * (number + 1))
        lines = [line for row in rows for line in (started(row, at + 2), ended(row, at + 3, exit_code=row % 2))]
        pack.write(began(at + 1), *lines[:-1], number=number)
    await daemon.start()
    await daemon.reaches("p1.0", "completed", timeout=90)
    await daemon.kill()
    await daemon.start()
    await daemon.reaches("p1.5999", "running", timeout=90)
    assert (await daemon.client.samples("p1.5999")).note == "Its first sample is yet to come."

    append(pack.log, held("7.1", at + 9))

    await daemon.reaches("p1.5999", "idle", timeout=90)
    await daemon.reaches("p1.2999", "running", timeout=90)
    counts = {"completed": 3000, "failed": 2998, "running": 1, "idle": 1}
    assert (await daemon.client.summary("p1")).counts == counts
    events = await daemon.events("p1")
    assert_unbroken(events)
    assert sum(event.job.startswith("p1.") for event in events) == 3 * 6000 - 1
    assert (await jobtrail("backup", folder / "copy.db", "--state-dir", daemon.state_dir)).code == 0
    for table in ("packs", "allocations", "allocation_rows"):
        query = f"SELECT * FROM {table}"
        assert sql(folder / "copy.db", query) == sql(daemon.state_dir / STORE_NAME, query) != []
