"""`jobtrail wait` gives the true outcome."""

import pytest

from tests.support.logs import (
    START,
    aborted,
    append,
    event,
    evicted,
    execute,
    held,
    released,
    submit,
    terminated,
    whole_life,
)
from tests.support.recorded_schedd import ad
from tests.support.waits import waiting


@pytest.fixture
def log(folder):
    return folder / "job.log"


@pytest.mark.slow
async def test_exit_codes(daemon, log):
    append(log, whole_life("1.0"), whole_life("2.0"), whole_life("2.1", code=3), submit("3.0"), aborted("3.0"))
    append(log, submit("4.0"), held("4.0"), submit("5.0"), execute("5.0"))
    await daemon.follow(log)
    expected = {
        "1": 0,
        "local/2.0": 0,
        "1 2.0 --timeout 0": 0,
        "99 --timeout 0": 4,
        "2": 1,
        "1 3": 1,
        "4 --fail-on-hold": 1,
        "4 --timeout 0.2": 124,
        "99": 4,
        "1 99": 4,
        "1.1": 4,
        "--batch none": 4,
        "1 5 --any": 0,
        "2.1 5 --any": 1,
        "5 --until running": 0,
        "1 --until running": 0,
        "3 --until running": 1,
        "2.1 --until failed": 0,
        "1 --until done": 2,
        "1 --timeout soon": 2,
    }
    assert {words: (await daemon.cli("wait", *words.split())).code for words in expected} == expected


async def test_it_names_the_jobs_that_did_not_succeed(daemon, log):
    append(log, whole_life("1.0"), whole_life("1.1", code=3))
    await daemon.follow(log)
    assert (await daemon.cli("wait", "1")).stdout == "1.1 failed  exit 3\n2 jobs: 1 completed, 1 failed\n"
    assert [job["exit_code"] for job in (await daemon.cli("wait", "1", "--json")).records] == [0, 3]


async def test_it_outlasts_a_hold_an_eviction_and_a_restart(daemon, log):
    append(log, submit())
    await daemon.follow(log)
    wait = await waiting(daemon, "1")
    append(log, execute(), held(), released(), execute(at=9), evicted(at=10))
    await daemon.reaches("1.0", "idle")
    await daemon.kill()
    append(log, execute(at=20), terminated(at=30))
    await daemon.start()
    assert (await wait).code == 0


async def test_until_sees_a_status_that_the_job_only_passed_through(daemon, log):
    append(log, submit())
    await daemon.follow(log)
    wait = await waiting(daemon, "1.0", "--until", "held")
    append(log, held(), released())
    assert (await wait).code == 0


async def test_jobs_chosen_by_status_are_followed_out_of_it(daemon, log):
    append(log, submit("1.0"), execute("1.0"), submit("2.0"))
    await daemon.follow(log)
    wait = await waiting(daemon, "--status", "running")
    append(log, terminated("1.0", code=1), execute("2.0", at=11))
    assert (await wait).stdout == "1.0 failed  exit 1\n1 job: 1 failed\n"


async def test_a_factory_ends_only_when_it_is_closed(daemon, log):
    append(log, event(35, "Cluster submitted from host: <10.0.0.1:9618>", "1.-1"), whole_life("1.0"))
    await daemon.follow(log)
    wait = await waiting(daemon, "1")
    append(log, whole_life("1.1", at=5, code=1), event(36, "Cluster removed", "1.-1", at=9))
    assert (await wait).code == 1


@pytest.mark.slow
async def test_a_cluster_is_not_done_while_the_queue_has_more_of_it(daemon, log, schedd):
    append(log, whole_life("1.0"))
    await daemon.start(log, "--poll-interval", "1h")
    await daemon.client.refresh()
    schedd.answer(history=[ad("1.1", status=4, ExitCode=2)])
    assert (await daemon.cli("wait", "1")).code == 1


@pytest.mark.slow
async def test_a_dag_goes_by_its_dagman_job(daemon, schedd):
    nodes = [ad("2.0", status=4, ExitCode=1, DAGManJobId=1), ad("4.0", status=4, ExitCode=0, DAGManJobId=3)]
    schedd.answer(history=[ad("1.0", status=4, ExitCode=0), ad("3.0", status=4, ExitCode=1), *nodes])
    await daemon.start()
    assert [(await daemon.cli("wait", "--dag", dag)).code for dag in "139"] == [0, 1, 4]


async def test_a_reused_id_means_its_latest_job(daemon, log):
    append(log, whole_life("1.0", code=1), whole_life("1.1", code=1), whole_life("1.0", at=100))
    await daemon.follow(log)
    assert (await daemon.cli("wait", "1")).code == 0


async def test_a_wait_that_began_on_the_old_job_of_a_reused_id_fails(daemon, log):
    append(log, submit())
    await daemon.follow(log)
    wait = await waiting(daemon, "1.0")
    append(log, whole_life(at=100))
    assert (await wait).stdout.startswith("1.0 missing")


@pytest.mark.slow
async def test_it_polls_before_it_chooses_its_jobs(daemon, schedd):
    schedd.answer(queue=[ad("1.0", submitted=START)])
    await daemon.start("--poll-interval", "1h")
    await daemon.client.refresh()
    schedd.answer(queue=[ad("1.0", submitted=START), ad("2.0")])
    assert (await daemon.cli("wait", "--status", "idle", "--timeout", "0")).stdout == "2 jobs: 2 idle\n"


@pytest.mark.slow
async def test_it_sees_a_job_that_a_poll_adds_to_its_batch(daemon, log, schedd):
    first = ad("1.0", submitted=START, JobBatchName="scan")
    schedd.answer(queue=[first])
    append(log, submit("1.0"), submit("2.0", schedd="<10.1.1.1:9618>"), held("2.0"))
    await daemon.start(log, "--poll-interval", "1s")
    wait = await waiting(daemon, "--batch", "scan", "--fail-on-hold")
    schedd.answer(queue=[first, ad("2.0", status=5, submitted=START, JobBatchName="scan")])
    assert (await wait).code == 1


@pytest.mark.slow
async def test_it_does_not_guess_while_the_schedd_is_down(daemon, schedd):
    done = ad("1.0", status=4, submitted=START, JobBatchName="scan")
    schedd.answer(history=[done])
    await daemon.start()
    await daemon.client.refresh()
    schedd.script("condor_q", "exit 1")
    for words in (["--batch", "scan"], ["2"]):
        finished = await daemon.cli("wait", *words, "--timeout", "0.1")
        assert (finished.code, "local is down" in finished.stderr) == (124, True)
    assert (await daemon.cli("wait", "1")).code == 0
    wait = await waiting(daemon, "--batch", "scan")
    schedd.answer(history=[done, ad("2.0", status=4, ExitCode=1, JobBatchName="scan")])
    schedd.mend()
    assert (await wait).code == 1


@pytest.mark.slow
async def test_a_job_that_its_factory_has_yet_to_make_is_waited_for(daemon, log):
    append(log, event(35, "Cluster submitted from host: <10.0.0.1:9618>", "1.-1"), whole_life("1.0"))
    await daemon.follow(log)
    made, never_made = await waiting(daemon, "1.1"), await waiting(daemon, "1.7")
    append(log, whole_life("1.1", at=5), event(36, "Cluster removed", "1.-1", at=9))
    assert ((await made).code, (await never_made).code) == (0, 4)


@pytest.mark.slow
async def test_a_factory_that_was_removed_part_way_did_not_succeed(daemon, log):
    for cluster, ending in [(1, "Complete"), (2, "Incomplete")]:
        append(log, event(35, "Cluster submitted", f"{cluster}.-1"), whole_life(f"{cluster}.0"))
        append(log, event(36, f"Cluster removed\n\tMaterialized 1 jobs from 0 items.\t{ending}", f"{cluster}.-1", 9))
    await daemon.follow(log)
    assert [(await daemon.cli("wait", each)).code for each in ("1", "2", "2.0")] == [0, 1, 0]
    append(log, whole_life("2.0", at=100))
    assert (await daemon.cli("wait", "2")).code == 0


@pytest.mark.slow
async def test_until_sees_a_status_that_came_and_went_while_the_daemon_was_down(daemon, log):
    append(log, submit())
    await daemon.follow(log)
    wait = await waiting(daemon, "1.0", "--until", "held")
    await daemon.kill()
    append(log, held(), released(), execute(at=9), terminated())
    await daemon.start()
    assert (await wait).code == 0


@pytest.mark.slow
async def test_jobs_chosen_by_status_give_their_outcome_though_the_schedd_goes_down(daemon, log, schedd):
    append(log, submit())
    schedd.answer(queue=[ad(submitted=START)])
    await daemon.start(log)
    wait = await waiting(daemon, "--status", "idle")
    schedd.script("condor_q", "exit 1")
    await daemon.client.refresh()
    append(log, execute(), terminated())
    assert (await wait).code == 0
