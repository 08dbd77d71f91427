"""`group.finished`, from the real daemon on logs and recorded polls."""

import time

import pytest

from tests.support.api import lives, logs_only, sql
from tests.support.daemon import eventually
from tests.support.logs import (
    CORPUS,
    aborted,
    append,
    event,
    execute,
    held,
    now,
    sample,
    submit,
    terminated,
    whole_life,
)
from tests.support.recorded_schedd import ad

GROUPS_ONLY = '[alerts]\nheld_too_long = "off"\nidle_too_long = "off"\n'
POLLED = '[sources.ap]\npoll_interval = "0.2s"\n' + GROUPS_ONLY


async def groups(daemon, count):
    """Waits until this many groups have finished, and returns the kind, name, counts and success of each."""

    async def enough():
        found = await daemon.announced()
        return found if len(found) >= count else None

    # On a busy machine, the daemon may pause for 30 s between two passes.
    found = await eventually(enough, timeout=60, pause=0.2)
    return [(each.kind, each.name, each.counts, each.success) for each in found]


def ended(job, code=0, **more):
    return ad(job, 4, int(time.time()) - 5, ExitCode=code, **more)


def queued(job, **more):
    return ad(job, 2, int(time.time()) - 5, **more)


@pytest.mark.slow
async def test_a_cluster_is_announced_once_when_its_last_job_ends(daemon, log):
    await daemon.start_with(logs_only(log) + GROUPS_ONLY)
    at = now() + 1
    append(log, *(submit(f"1.{proc}", at) for proc in range(3)), terminated("1.0", at, 3), aborted("1.1", at))
    append(log, held("1.2", at), whole_life("2.0", at))
    assert await groups(daemon, 1) == [("cluster", "2", {"completed": 1}, True)]

    await daemon.kill()
    append(log, execute("1.2", at + 3), terminated("1.2", at + 4))
    await daemon.start()
    await groups(daemon, 2)
    await daemon.kill()
    append(log, whole_life("3.0", at + 5))
    await daemon.start()

    assert (await groups(daemon, 3))[1:] == [
        ("cluster", "1", {"completed": 1, "failed": 1, "removed": 1}, False),
        ("cluster", "3", {"completed": 1}, True),
    ]
    assert not any(each.backfill for each in await daemon.announced())


@pytest.mark.slow
async def test_an_old_log_makes_one_backfill_event_however_its_jobs_follow_each_other(embedded, log):
    append(log, lives(8000))
    await embedded.follow(log, more=GROUPS_ONLY)

    assert await groups(embedded, 1) == [("cluster", "1", {"completed": 8000}, True)]
    [finished] = await embedded.announced("1")
    assert (finished.backfill, finished.job, finished.to) == (True, None, None)
    assert finished.time.isoformat() == "2026-01-10T12:00:02+00:00"


async def test_a_group_is_no_part_of_one_jobs_events(embedded, log):
    append(log, whole_life())
    await embedded.follow(log, more=GROUPS_ONLY)
    await groups(embedded, 1)

    assert [each.to for each in (await embedded.client.job("1.0")).events] == ["idle", "running", "completed"]
    assert await embedded.announced("1.0") == []


@pytest.mark.slow
async def test_many_clusters_are_each_announced_and_leave_no_counts_in_the_store(embedded, log):
    # More than the thousand that the store gives at a time.
    clusters = list(range(1, 1101))
    append(log, *(whole_life(f"{cluster}.0") for cluster in clusters))
    await embedded.follow(log, more=GROUPS_ONLY)

    assert sorted(int(name) for _, name, _, _ in await groups(embedded, len(clusters))) == clusters
    assert sql(embedded.state_dir / "jobtrail.db", "SELECT * FROM group_totals") == []


@pytest.mark.slow
async def test_a_factory_is_over_only_when_it_closes_and_fails_if_it_was_cut_short(embedded, log):
    def factory(code, cluster, text):
        return event(code, text, f"{cluster}.-1", at=0 if code == 35 else 20)

    for cluster in (1, 2):
        append(log, factory(35, cluster, "Cluster submitted from host: <1.2.3.4:5>"), whole_life(f"{cluster}.0"))
    append(log, whole_life("3.0"))
    await embedded.follow(log, more=GROUPS_ONLY)
    assert [name for _, name, _, _ in await groups(embedded, 1)] == ["3"]

    append(log, whole_life("1.1", at=10))
    append(log, factory(36, 1, "Cluster removed\n\tMaterialized 2 jobs from 2 items.\tComplete"))
    append(log, factory(36, 2, "Cluster removed\n\tMaterialized 1 jobs from 1 items.\tIncomplete"))

    assert sorted((await groups(embedded, 3))[1:]) == [
        ("cluster", "1", {"completed": 2}, True),
        ("cluster", "2", {"completed": 1}, False),
    ]


@pytest.mark.slow
async def test_a_reused_cluster_id_is_counted_anew(embedded, log):
    append(log, whole_life(code=1))
    await embedded.follow(log, more=GROUPS_ONLY)
    await groups(embedded, 1)

    append(log, whole_life(at=1000))

    assert await groups(embedded, 2) == [
        ("cluster", "1", {"failed": 1}, False),
        ("cluster", "1", {"completed": 1}, True),
    ]


@pytest.mark.slow
async def test_jobs_that_retention_took_still_count(embedded, log):
    append(log, submit("1.0"), submit("1.1"), terminated("1.0", code=1))
    await embedded.start_with('[daemon]\nretention = "3s"\n' + logs_only(log) + GROUPS_ONLY)

    async def is_pruned():
        return list(await embedded.jobs()) == ["1.1"]

    await eventually(is_pruned)
    append(log, terminated("1.1", at=now()))

    assert await groups(embedded, 1) == [("cluster", "1", {"completed": 1, "failed": 1}, False)]


@pytest.mark.slow
async def test_a_batch_waits_for_all_of_its_clusters_and_its_name_can_be_used_again(daemon, schedd):
    first, other = ended("1.0", 2, JobBatchName="scan"), ended("3.0", JobBatchName="scan", Owner="bob")
    last = queued("2.0", JobBatchName="scan")
    schedd.answer(queue=[last], history=[first, other])
    await daemon.start_with(POLLED.replace("poll_interval", 'owners = ["*"]\npoll_interval'))
    await groups(daemon, 3)
    assert [each.owner for each in await daemon.announced() if each.kind == "batch"] == ["bob"]

    schedd.answer(history=[last | {"JobStatus": 4}], queue=[])
    assert (await groups(daemon, 5))[4] == ("batch", "scan", {"completed": 1, "failed": 1}, False)

    schedd.answer(history=[ended("4.0", JobBatchName="scan")])
    assert (await groups(daemon, 7))[6] == ("batch", "scan", {"completed": 1}, True)


@pytest.mark.slow
async def test_a_dag_is_announced_alone_with_its_managers_verdict_and_not_between_nodes(daemon, schedd):
    def node(job, code, dag=1):
        return ended(job, code, DAGManJobId=dag, JobBatchName="a.dag+1")

    manager = queued("1.0", JobBatchName="a.dag+1")
    schedd.answer(queue=[manager], history=[node("2.0", 1), ended("9.0")])
    await daemon.start_with(POLLED)
    assert [name for _, name, _, _ in await groups(daemon, 1)] == ["9"]

    # A retry, and a DAG within the DAG.
    schedd.answer(history=[node("3.0", 0), node("4.0", 0), node("5.0", 0, dag=4), manager | {"JobStatus": 4}], queue=[])
    await groups(daemon, 2)
    schedd.answer(history=[ended("10.0")])

    assert (await groups(daemon, 3))[1:] == [
        ("dag", "1.0", {"completed": 4, "failed": 1}, True),
        ("cluster", "10", {"completed": 1}, True),
    ]
    assert [each.kind for each in await daemon.announced(dag=1)] == ["dag"]


@pytest.mark.slow
async def test_a_missing_job_fails_its_cluster_and_its_late_end_says_nothing_more(daemon, schedd):
    lost = queued("1.1")
    schedd.answer(queue=[lost], history=[ended("1.0")])
    await daemon.start_with(POLLED)
    await daemon.reaches("1.1", "running")
    schedd.answer(queue=[])
    assert await groups(daemon, 1) == [("cluster", "1", {"completed": 1, "missing": 1}, False)]

    schedd.answer(history=[lost | {"JobStatus": 4}, ended("2.0")])
    await daemon.reaches("1.1", "completed")

    assert [name for _, name, _, _ in await groups(daemon, 2)] == ["1", "2"]


@pytest.mark.slow
async def test_only_the_chosen_kinds_are_announced(daemon, schedd):
    schedd.answer(history=[ended("1.0", JobBatchName="scan")])
    await daemon.start_with(POLLED + 'groups = ["Batch"]\n')

    assert await groups(daemon, 1) == [("batch", "scan", {"completed": 1}, True)]


async def test_logs_are_enough_where_polls_have_never_worked(daemon, schedd, log):
    schedd.script("condor_q", "exit 1")
    append(log, whole_life())
    await daemon.start(log)

    assert await groups(daemon, 1) == [("cluster", "1", {"completed": 1}, True)]


def of_batch(job, at):
    return submit(job, at, schedd="<10.9.9.9:9618>", notes='[ JobBatchName = "scan" ]')


async def test_a_job_that_only_an_old_log_knows_does_not_hold_up_a_later_batch_of_its_name(daemon, log, schedd):
    append(log, of_batch("1.0", now() - 600), execute("1.0", now() - 590))
    schedd.answer(history=[ended("2.0", JobBatchName="scan")])
    await daemon.start_with(POLLED.replace("poll_interval", f'logs = ["{log}"]\npoll_interval'))

    assert (await groups(daemon, 2))[1] == ("batch", "scan", {"completed": 1}, True)


@pytest.mark.slow
async def test_without_polls_a_batch_waits_for_a_job_that_was_alive_within_a_day_of_it(embedded, log):
    later = 5 * 86400
    append(log, of_batch("1.0", 0), of_batch("2.0", 0), execute("2.0"), sample("2.0", later - 3600))
    append(log, of_batch("3.0", later), terminated("3.0", later + 9))
    await embedded.follow(log, more=GROUPS_ONLY)
    await groups(embedded, 1)

    append(log, terminated("2.0", later + 20))

    assert (await groups(embedded, 3))[2] == ("batch", "scan", {"completed": 2}, True)


async def test_a_dag_is_announced_as_one_with_polls_off(embedded):
    await embedded.follow(CORPUS / "dag_retry" / "*.log", more=GROUPS_ONLY)

    [(kind, _, counts, success)] = await groups(embedded, 1)
    assert (kind, counts["failed"] > 0, success) == ("dag", True, True)
