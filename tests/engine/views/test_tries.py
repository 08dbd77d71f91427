"""Waits, outcomes, counts and finished groups follow a job through its tries."""

import asyncio
import time

import pytest

from monitor.engine.control import after_ok
from monitor.model.control import SubmitContext
from monitor.model.errors import UsageError
from monitor.model.reruns import RerunNote
from monitor.model.selector import IdPattern, Selector
from monitor.store import queries, retention, submit_records
from monitor.store.reruns import LinkStore
from monitor.store.submit_records import SubmitIntent, SubmitRecord
from tests.support.daemon import eventually
from tests.support.logs import append, execute, held, now, released, submit, terminated, whole_life
from tests.support.stepped_policy import SteppedPolicy

pytestmark = pytest.mark.slow

ALERTS = '[alerts]\nheld_too_long = "off"\nidle_too_long = "off"\n'


class Campaign:
    """The batch `scan`. Cluster 1 is in one log, and all later ones are in another."""

    def __init__(self, daemon, folder):
        self.daemon, self.client, self.at = daemon, daemon.client, now()
        self.log, self._other_log = folder / "first.log", folder / "other.log"

    async def begin(self, jobs=2, more=""):
        append(self._other_log)
        append(self.log, *(self.submit(f"1.{proc}") for proc in range(jobs)))
        await self.daemon.follow(self.log, self._other_log, more=more)
        self.policy = await SteppedPolicy(self.daemon).begin()
        return self

    def submit(self, job):
        return submit(job, self.at, notes='[ JobBatchName = "scan" ]')

    async def tell(self, job, *events):
        append(self.log if job.startswith("1.") else self._other_log, *events)
        await self.client.refresh()

    async def end(self, job, code=0):
        await self.tell(job, execute(job, self.at + 1), terminated(job, self.at + 11, code))

    async def rerun(self, old, new, policy="more"):
        await self.policy.link(old, new, policy)
        await self.tell(new, self.submit(new))
        await self.policy.decide()

    async def wait(self, *ids, **options):
        """Starts a wait, and returns its task once it has found nothing to end it yet."""
        progress = asyncio.Event()
        wait = self.client._remote_wait(ids, options, lambda update: progress.set())
        task = asyncio.create_task(wait.result(None))
        await progress.wait()
        assert not task.done()
        return task

    async def verdict(self, *ids, seconds=None, **options):
        """Returns the success of a new wait, and the jobs that it names."""
        return named(await self.client._remote_wait(ids, options, lambda update: None).result(seconds))

    async def has_no_verdict(self, *ids, **options):
        return await self.verdict(*ids, seconds=0, **options) == (None, [])

    async def counts(self, *ids, **filters):
        return (await self.client.summary(*ids, **filters)).counts

    async def groups(self, count):
        async def enough():
            found = await self.daemon.announced()
            return found if len(found) >= count else None

        return [(each.name, each.counts, each.success) for each in await eventually(enough, timeout=90)]


def named(result):
    return result.success, [job.job for job in result.jobs]


@pytest.fixture
def campaign(embedded, folder):
    return Campaign(embedded, folder)


async def test_no_verdict_comes_between_a_failure_and_the_end_of_its_last_try(campaign):
    await campaign.begin(3, ALERTS)
    selectors = [(["1"], {}), ([], {"batch": "scan"}), ([], {"log": campaign.log}), ([], {"status": "idle"})]
    waits = [await campaign.wait(*ids, **filters) for ids, filters in [*selectors, (["1.0"], {})]]

    async def assert_no_verdict():
        for ids, filters in selectors[:3]:
            assert await campaign.has_no_verdict(*ids, **filters)
            assert sum((await campaign.counts(*ids, **filters)).values()) == 3
        assert not any(wait.done() for wait in waits)

    for job, code in [("1.0", 9), ("1.1", 1), ("1.2", 0)]:
        await campaign.end(job, code)
    await assert_no_verdict()
    await campaign.policy.decide("1.0")
    await assert_no_verdict()
    await campaign.policy.link("1.0", "2.0")
    await campaign.policy.decide()
    await assert_no_verdict()
    assert (await campaign.daemon.cli("outcome", "1")).stdout == "running\n"
    await campaign.tell("2.0", campaign.submit("2.0"))
    await assert_no_verdict()
    await campaign.end("2.0", 9)
    await assert_no_verdict()
    await campaign.rerun("2.0", "3.0")
    await campaign.end("3.0")

    assert [named(await wait) for wait in waits] == [(False, ["1.1"])] * 4 + [(True, [])]
    assert (await campaign.daemon.cli("outcome", "1.0")).stdout == "success\n"
    counts = {"completed": 2, "failed": 1}
    assert await campaign.groups(2) == [("1", counts, False), ("scan", counts, False)]
    assert await campaign.counts("1", "3") == await campaign.counts() == counts
    assert await campaign.counts(tries="all") == {"completed": 2, "failed": 3}
    board = await campaign.client.board("1", by="cluster")
    assert [(row.name, row.counts) for row in board.rows] == [("local/1", counts)]
    for report in await campaign.client.report("1"), await campaign.client.report(batch="scan"):
        assert (report.counts, report.slot_seconds) == (counts, 50)
        assert [(each.cause, each.attempts, each.seconds) for each in report.lost] == [("rerun", 2, 20)]
    job = await campaign.client.job("2.0")
    assert (job.status, job.rerun_of, job.rerun_as) == ("failed", "1.0", "3.0")
    assert [(each.job, each.try_number, each.policy) for each in job.tries] == [
        ("1.0", 1, None),
        ("2.0", 2, "more"),
        ("3.0", 3, "more"),
    ]
    assert "3    3.0  policy more" in (await campaign.daemon.cli("show", "1.0")).stdout


async def test_a_wait_for_any_job_or_for_a_hold_passes_over_what_a_policy_retries(campaign):
    await campaign.begin(3)
    first, on_hold = await campaign.wait("1", any=True), await campaign.wait("1", fail_on_hold=True)
    running = await campaign.wait("1.0", until="running")

    await campaign.tell("1.0", terminated("1.0", campaign.at + 1, 9), held("1.1", campaign.at + 1, "Memory", 34))
    assert await campaign.has_no_verdict("1", any=True) and await campaign.has_no_verdict("1", fail_on_hold=True)
    assert (await campaign.daemon.cli("outcome", "1", "--fail-on-hold")).stdout == "running\n"
    await campaign.tell("1.1", released("1.1", campaign.at + 2))
    await campaign.rerun("1.0", "2.0")
    await campaign.tell("2.0", execute("2.0", campaign.at + 3), held("2.0", campaign.at + 4, "Disk", 34))
    assert (await running).success and not on_hold.done()
    await campaign.policy.decide()

    assert named(await on_hold) == (False, ["2.0"])
    assert (await campaign.daemon.cli("outcome", "1", "--fail-on-hold")).stdout == "failed\n"
    await campaign.end("1.1", 9)
    await campaign.end("1.2", 1)
    await campaign.policy.decide("1.1")
    assert named(await first) == (False, ["1.2"])


async def test_a_verdict_stands_and_a_rerun_by_hand_is_a_new_group(campaign):
    await campaign.begin(2, ALERTS)
    await campaign.end("1.0", 1)
    await campaign.end("1.1")
    await campaign.policy.decide()
    await campaign.groups(2)

    campaign.at += 20
    await campaign.rerun("1.0", "2.0", policy=None)
    assert await campaign.counts(batch="scan") == {"completed": 1, "idle": 1}
    assert await campaign.verdict("1") == (False, ["1.0"])
    await campaign.end("2.0")

    assert await campaign.verdict("1") == (False, ["1.0"])
    assert await campaign.verdict("2") == await campaign.verdict(batch="scan") == (True, [])
    assert (await campaign.groups(4))[2:] == [("2", {"completed": 1}, True), ("scan", {"completed": 1}, True)]


async def test_a_batch_that_is_mended_by_hand_before_its_end_succeeds(campaign):
    await campaign.begin(2, ALERTS)
    await campaign.end("1.0", 1)
    await campaign.rerun("1.0", "2.0", policy=None)
    await campaign.end("2.0")
    await campaign.end("1.1")

    assert sorted(await campaign.groups(3)) == [
        ("1", {"completed": 1, "failed": 1}, False),
        ("2", {"completed": 1}, True),
        ("scan", {"completed": 2}, True),
    ]


async def test_a_link_outlasts_a_restart_and_passes_over_an_older_job_with_the_new_id(campaign):
    await campaign.begin(1)
    await campaign.tell("2.0", whole_life("2.0"))
    await campaign.end("1.0", 9)
    await campaign.policy.link("1.0", "2.0")
    await campaign.policy.decide()
    wait = await campaign.wait("1")

    await campaign.daemon.stop()
    await campaign.daemon.start()
    assert await campaign.has_no_verdict("1")
    await campaign.tell("2.0", campaign.submit("2.0"))
    await campaign.end("2.0", 1)
    await campaign.policy.decide()

    assert named(await wait) == (False, ["2.0"])
    tries = [(job.status, job.rerun_of) async for job in campaign.client.jobs(tries="all")]
    assert tries == [("failed", None), ("completed", None), ("failed", "1.0")]


async def test_a_new_try_that_a_log_shows_before_its_submit_is_answered_waits_for_its_link(campaign, monkeypatch):
    await campaign.begin(1)
    await campaign.end("1.0", 9)
    db, is_waiting, unanswered = campaign.daemon.supervisor.db, asyncio.Event(), LinkStore.unanswered_submits
    context = SubmitContext(key="again", workdir="/scan", folder="/scan/again", user="alice", time=time.time())
    note = RerunNote(policy="more", origins=[], tries=[])
    intent = SubmitIntent(source="local", context=context, command=(), began_at=time.time(), rerun=note)
    await submit_records.save_intent(db, intent)

    async def note_waiting(store):
        if keys := await unanswered(store):
            is_waiting.set()
        return keys

    monkeypatch.setattr(LinkStore, "unanswered_submits", note_waiting)
    reading = asyncio.create_task(campaign.tell("2.0", campaign.submit("2.0")))
    await is_waiting.wait()
    assert await campaign.counts() == {"failed": 1}
    await submit_records.save(db, SubmitRecord(source="local", context=context, clusters=[2], files=[], done_by=0))
    await campaign.policy.link("1.0", "2.0")
    await reading

    assert await campaign.counts() == {"idle": 1}
    assert await unanswered(LinkStore(db, "local")) == []


async def test_pages_of_any_size_have_each_latest_try_once_and_in_order(campaign):
    await campaign.begin(5)
    for old, new in ("1.0", "2.0"), ("1.3", "4.0"):
        await campaign.end(old, 9)
        await campaign.rerun(old, new)
    await campaign.tell("3.0", *(campaign.submit(f"3.{proc}") for proc in range(3)))
    selector = Selector(ids=(IdPattern.parse("1"), IdPattern.parse("3"))).by_latest_try()

    for size in 1, 2, 3:
        pages = [await queries.jobs(campaign.policy.db, selector, None, size)]
        while pages[-1].next:
            pages.append(await queries.jobs(campaign.policy.db, selector, pages[-1].next, size))
        listed = [job.job for page in pages for _, job in page.jobs]
        assert listed == ["1.1", "1.2", "1.4", "2.0", "3.0", "3.1", "3.2", "4.0"]


async def test_a_rerun_that_never_appears_leaves_the_old_try_to_decide(campaign, monkeypatch):
    await campaign.begin(1)
    await campaign.end("1.0", 9)
    await campaign.policy.link("1.0", "2.0")
    await campaign.policy.decide()
    links = LinkStore(campaign.policy.db, "local")
    await links.drop_hopeless()
    assert await campaign.has_no_verdict("1")

    monkeypatch.setattr("monitor.store.reruns._LATE_SECONDS", -1)
    await links.drop_hopeless()

    assert await campaign.verdict("1") == (False, ["1.0"])


async def test_after_ok_names_the_latest_tries(campaign, monkeypatch):
    monkeypatch.setattr(after_ok, "_POLICY_SECONDS", 0)
    await campaign.begin(3)
    supervisor = campaign.daemon.supervisor

    async def waited_for():
        return await after_ok.unfinished_ids(supervisor.db, supervisor.sources["local"], ["1"])

    await campaign.end("1.0", 9)
    await campaign.end("1.1")
    with pytest.raises(UsageError, match="A policy may yet rerun a job of 1"):
        await waited_for()
    await campaign.rerun("1.0", "2.0")
    assert await waited_for() == ["1.2", "2.0"]
    await campaign.end("1.2")
    await campaign.end("2.0")
    assert await waited_for() == []


async def test_a_job_is_pruned_only_with_all_of_its_tries(campaign):
    await campaign.begin(2)
    await campaign.tell("9.0", whole_life("9.0"))
    await campaign.end("1.0", 9)
    await campaign.end("1.1")
    await campaign.rerun("1.0", "2.0")
    await campaign.end("2.0", 9)
    await campaign.rerun("2.0", "3.0")
    db, source = campaign.daemon.supervisor.db, campaign.daemon.supervisor.sources["local"]

    async def left_by_pruning():
        await retention.prune_events(db, time.time() + 100, db.last_seq)
        await source.prune(time.time() + 100)
        return list(await campaign.daemon.jobs())

    assert await left_by_pruning() == ["1.0", "1.1", "2.0", "3.0"]
    await campaign.end("3.0")
    assert await left_by_pruning() == []
    assert await db.rows("SELECT * FROM reruns") == []
