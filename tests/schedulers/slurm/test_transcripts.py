"""Ends, requeues, reused ids and outages, from rows in the form that squeue and sacct print."""

import re

import pytest
from structlog.testing import capture_logs

from monitor.model.errors import SourceError
from monitor.schedulers.slurm.states import STATES
from tests.support.packages import TOP
from tests.support.recorded_slurm import T0, accounted, queued

RUNNING = queued(state="RUNNING")
OFF = "Slurm accounting storage is disabled"
DOWN = "sacct: error: Problem talking to the database: Connection refused"
NEVER_RAN = {"Start": "None", "NodeList": "None assigned", "AllocTRES": "", "Elapsed": "00:00:00"}
LIVE = {"End": "Unknown"}


@pytest.mark.parametrize("tool", ["squeue", "sacct"])
async def test_what_slurm_itself_ended_has_failed_whatever_the_exit_code(slurm, tool):
    ends = {
        "1": ("OUT_OF_MEMORY", "0:125", "out of memory"),
        "2": ("NODE_FAIL", "0:0", "node failure"),
        "3": ("TIMEOUT", "0:0", "timeout"),
        "4": ("PREEMPTED", "0:0", "preempted"),
        "5": ("BOOT_FAIL", "1:0", "boot failure"),
        "6": ("DEADLINE", "1:0", "deadline"),
    }
    row, code = (queued, "exit_code") if tool == "squeue" else (accounted, "ExitCode")
    await slurm.poll(**{tool: [row(job, state, **{code: exit}) for job, (state, exit, _) in ends.items()]})
    for job, (_, _, reason) in ends.items():
        found = slurm.job(job)
        assert (found.status, found.reason, found.exit_code, found.signal) == ("failed", reason, None, None)


async def test_every_state_is_read_as_the_manual_says(slurm):
    manual = (TOP / "docs" / "slurm.md").read_text()
    table = {
        state: status.strip("`")
        for states, status in re.findall(r"^\| ((?:`[A-Z_]+`,? )+)\| (\S+)", manual, re.MULTILINE)
        for state in re.findall(r"[A-Z_]+", states)
    }
    assert table.keys() == STATES.keys()
    await slurm.poll([queued(str(job), state) for job, state in enumerate(table, 1)])
    for job, (state, status) in enumerate(table.items(), 1):
        assert (slurm.job(str(job)).status if str(job) in slurm.source_jobs.jobs else "unchanged") == status, state


async def test_an_unknown_state_changes_nothing_and_is_logged_once(slurm):
    await slurm.poll([RUNNING, queued("8", "RUNNING")])
    with capture_logs() as logs:
        for _ in range(3):
            await slurm.poll([queued(state="HIBERNATING")], [accounted("8", "HIBERNATING")], later=200)
    assert slurm.statuses("7") == slurm.statuses("8") == ["running"]
    assert [log["state"] for log in logs] == ["HIBERNATING"]


@pytest.mark.parametrize("end", ["NODE_FAIL", "PREEMPTED", "FAILED"])
async def test_an_end_that_a_requeue_follows_is_no_end(slurm, end):
    first = accounted(state=end, End=T0 + 40, Elapsed="00:00:39", TotalCPU="00:30.000")
    again = {"RestartCnt": "1", "SubmitTime": T0 + 70}
    await slurm.poll([RUNNING])
    await slurm.poll([queued(state="COMPLETING", RestartCnt="1")], [first])
    assert (slurm.job().activity, slurm.job().starts) == ("completing", 1)
    await slurm.poll([queued(Reason="BeginTime", **again)], [first])
    await slurm.poll([queued(state="RUNNING", StartTime=T0 + 100, NodeList="n2", **again)], [first])
    second = accounted(Restarts="1", Submit=T0 + 70, Start=T0 + 100, End=T0 + 900, NodeList="n2", TotalCPU="01:00.000")
    await slurm.poll([], [first, second], later=800)
    assert slurm.statuses() == ["running", "idle", "running", "completed"]
    job = slurm.job()
    assert (job.starts, job.hosts, job.usage.cpu_seconds, job.usage.wall_seconds) == (2, ["n1", "n2"], 90, 42)
    assert [(attempt.host, attempt.cpu_seconds) for attempt in job.attempts] == [("n1", None), ("n2", 60)]


async def test_a_node_failure_is_final_once_no_requeue_has_followed(slurm):
    failure = accounted(state="NODE_FAIL", End=T0 + 58)
    await slurm.poll([RUNNING])
    await slurm.poll([], [failure])
    assert slurm.statuses() == ["running"]
    await slurm.poll([], [failure])
    assert slurm.statuses() == ["running", "failed"]
    assert slurm.job().ended_at.timestamp() == T0 + 58


async def test_a_requeue_between_two_polls_is_a_second_attempt(slurm):
    await slurm.poll([RUNNING])
    await slurm.poll([queued(state="RUNNING", RestartCnt="1", SubmitTime=T0 + 40, StartTime=T0 + 50, NodeList="n2")])
    assert slurm.statuses() == ["running"]
    assert (slurm.job().starts, [attempt.host for attempt in slurm.job().attempts]) == (2, ["n1", "n2"])


@pytest.mark.slow
@pytest.mark.parametrize("pause", [0, 20])
async def test_requeueing_an_ended_job_makes_a_new_submission(slurm, pause):
    await slurm.poll([queued(state="FAILED", exit_code="3:0", EndTime=T0 + 30)])
    first = accounted(state="REQUEUED", End=T0 + 30)
    await slurm.poll([queued(RestartCnt="1", SubmitTime=T0 + 30 + pause)], [first])
    for _ in range(2):
        await slurm.poll([], [first, accounted(Restarts="1", Submit=T0 + 30 + pause, Start=T0 + 70, End=T0 + 80)])
    assert [each.status for each in slurm.source_jobs.jobs["7"]] == ["failed", "completed"]
    assert slurm.statuses() == ["idle", "completed"]


async def test_a_resized_job_stays_one_job(slurm):
    rows = [accounted(state="RESIZING", End=T0 + 40), accounted(Submit=T0 + 40, Start=T0 + 40, End=T0 + 50)]
    await slurm.poll([RUNNING])
    for _ in range(2):
        await slurm.poll([], rows)
    assert [event.to for event in slurm.events] == ["running", "completed"]


async def test_a_suspended_job_that_is_cancelled_never_shows_as_running(slurm):
    for state in ("RUNNING", "SUSPENDED", "COMPLETING"):
        await slurm.poll([queued(state=state)])
    await slurm.poll([queued(state="CANCELLED", EndTime=T0 + 85)])
    assert [(event.to, event.time.timestamp() - T0) for event in slurm.events] == [
        ("running", 1),
        ("suspended", 60),
        ("removed", 85),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("restarts", ["0", "1"])
@pytest.mark.parametrize("ago", [20, 10**7])
async def test_an_old_record_with_its_id_never_ends_a_live_job(slurm, restarts, ago):
    old = accounted(Submit=T0 - ago - 9, Start=T0 - ago - 8, End=T0 - ago, Restarts=restarts, TotalCPU="09:00.000")
    await slurm.poll([RUNNING], [old])
    await slurm.poll([RUNNING], [old])
    assert slurm.statuses() == ["running"]
    for _ in range(2):
        await slurm.poll([], [old])
    assert slurm.statuses() == ["running", "missing"]
    assert slurm.job().usage.cpu_seconds is None


@pytest.mark.parametrize("restarts", ["0", "1"])
async def test_a_new_job_with_its_id_does_not_end_a_lost_one(slurm, restarts):
    await slurm.poll([queued(state="RUNNING", RestartCnt=restarts)])
    for _ in range(2):
        await slurm.poll([queued(state="COMPLETED", SubmitTime=T0 + 50, StartTime=T0 + 51, EndTime=T0 + 52)])
    assert [each.status for each in slurm.source_jobs.jobs["7"]] == ["missing", "completed"]


async def test_without_accounting_a_job_that_leaves_unseen_is_missing(slurm):
    await slurm.poll([RUNNING, queued("12_[1-2]")], OFF)
    for _ in range(2):
        snapshot = await slurm.poll([queued("12_[1]")], OFF)
    assert snapshot.history_error is None
    assert (slurm.statuses("7"), slurm.statuses("12_2")) == (["running", "missing"], ["idle", "missing"])


@pytest.mark.slow
async def test_nothing_is_lost_while_accounting_is_down_or_catching_up(slurm):
    await slurm.poll([RUNNING])
    for _ in range(3):
        snapshot = await slurm.poll([], DOWN, later=1000)
    assert "slurmdbd" in snapshot.history_error
    slurm.restart()
    for _ in range(3):
        await slurm.poll([], [])
    assert slurm.statuses() == ["running"]
    await slurm.poll([], [accounted(End=T0 + 500), accounted("8", "FAILED", End=T0 + 600, ExitCode="3:0")], later=5)
    assert (slurm.statuses("7"), slurm.statuses("8")) == (["running", "completed"], ["failed"])


@pytest.mark.slow
async def test_a_record_that_never_gets_its_end_is_missing_in_the_end(slurm):
    await slurm.poll([RUNNING])
    for _ in range(3):
        await slurm.poll([], [accounted(state="RUNNING", **LIVE)])
    assert slurm.statuses() == ["running"]
    for _ in range(2):
        await slurm.poll([], [accounted(state="RUNNING", **LIVE)], later=300)
    assert slurm.statuses() == ["running", "missing"]


@pytest.mark.slow
@pytest.mark.parametrize(("away", "status"), [(3600, "removed"), (40 * 86400, "missing")])
async def test_a_task_with_no_record_was_cancelled_unless_that_may_have_been_purged(slurm, away, status):
    await slurm.poll([queued("12_[1-2]")])
    rest = [queued("12_[2]")], [accounted("12_[2]", "PENDING", **LIVE, **NEVER_RAN)]
    slurm.now += away
    for _ in range(2):
        slurm.restart()
        for _ in range(2):
            await slurm.poll(*rest)
    assert slurm.statuses("12_1") == ["idle", status]


async def test_a_job_that_slurm_refused_has_no_code_or_signal(slurm):
    refused = queued("7", "FAILED", Reason="BadConstraints", exit_code="0:1", NodeList="")
    await slurm.poll([refused], [accounted("8", "FAILED", ExitCode="1:0", **NEVER_RAN)])
    for job in map(slurm.job, "78"):
        assert (job.status, job.reason, job.exit_code, job.signal) == ("failed", "could not start", None, None)


async def test_the_queue_s_exit_code_outlasts_the_one_that_sacct_cuts_to_seven_bits(slurm):
    await slurm.poll([queued(state="FAILED", exit_code="255:0")], [])
    await slurm.poll([], [accounted(state="FAILED", ExitCode="127:0")])
    assert (slurm.job().exit_code, slurm.job().usage.cpu_seconds) == (255, 0)


@pytest.mark.slow
async def test_a_long_absence_is_read_in_steps_that_the_site_allows(slurm):
    await slurm.poll()
    rows = [accounted(str(day), Submit=T0 + day * 86400 - 9, End=T0 + day * 86400) for day in range(1, 5)]
    slurm.now += 4 * 86400
    for _ in range(9):
        snapshot = await slurm.poll([], rows, widest=100_000, later=130)
    assert snapshot.history_error is None
    assert sorted(event.job for event in slurm.events) == ["1", "2", "3", "4"]


async def test_a_poll_reads_only_the_new_part_of_accounting(slurm):
    for _ in range(3):
        snapshot = await slurm.poll([], [accounted()], later=200)
    assert (snapshot.ads, slurm.statuses(), len(slurm.calls)) == ([], ["completed"], 3)


async def test_parts_that_never_started_keep_their_ids_after_they_leave_the_queue(slurm):
    await slurm.poll([queued("3+0"), queued("3+1", JobID="4")])
    for _ in range(2):
        slurm.restart()
        await slurm.poll([], [accounted(job, "CANCELLED by 1000", End=T0 + 40, **NEVER_RAN) for job in "34"])
    assert list(slurm.source_jobs.jobs) == ["3+0", "3+1"]
    assert slurm.statuses("3+0") == slurm.statuses("3+1") == ["idle", "removed"]


async def test_steps_are_not_jobs_and_give_the_peak_memory(slurm):
    steps = [
        accounted("7.batch", "CANCELLED", MaxRSS="11649024"),
        accounted("7.0", "FAILED", MaxRSS="34996224", TRESUsageInTot="cpu=00:00:00,mem=139665408,pages=1"),
    ]
    job = accounted(NodeList="n[08-10],gpu1", AllocTRES="cpu=4,gres/gpu:a100=2,mem=1.50G", Timelimit="1-02:00:00")
    await slurm.poll([], [job, *steps])
    job = slurm.job()
    assert (list(slurm.source_jobs.jobs), job.status, job.usage.memory_bytes) == (["7"], "completed", 139665408)
    assert job.hosts == ["n08", "n09", "n10", "gpu1"]
    assert (job.request.gpus, job.request.memory_bytes, job.request.wall_seconds) == (2, 1536 << 20, 26 * 3600)


async def test_an_older_sacct_serves_too(slurm):
    lacks = ["Restarts", "StdOut", "StdErr"]
    await slurm.poll([RUNNING], lacks=lacks)
    runs = [accounted(state="NODE_FAIL", End=T0 + 35), accounted(Submit=T0 + 36, Start=T0 + 40, End=T0 + 45)]
    for _ in range(2):
        await slurm.poll([], runs, lacks=lacks)
    assert ([event.to for event in slurm.events], slurm.job().starts) == (["running", "completed"], 2)


@pytest.mark.parametrize(
    ("answer", "problem"),
    [
        ({"squeue": [RUNNING, queued("8")], "cut": -30}, "cut short"),
        ({"squeue": [queued("12_[1,4,...]")]}, "not a job id"),
        ({"squeue": [queued("12_[0-9999999999]")]}, "more tasks than Slurm allows"),
        ({"squeue": "slurm_load_jobs error: Unable to contact slurm controller", "sacct": DOWN}, "slurmctld.*slurmdbd"),
    ],
)
async def test_a_bad_answer_is_an_error_that_names_its_cause(slurm, answer, problem):
    with pytest.raises(SourceError, match=problem):
        await slurm.poll(**answer)


async def test_a_range_that_has_not_changed_costs_no_ads(slurm):
    await slurm.poll([queued("12_[1-500]")])
    for _ in range(3):
        assert (await slurm.poll([queued("12_[1-500]")])).ads == []
    await slurm.poll([queued("12_[1-500]", Partition="long")])
    assert (slurm.statuses("12_500"), slurm.job("12_500").queue) == (["idle"], "long")


async def test_an_end_is_told_until_it_is_applied_and_again_only_with_more_to_say(slurm):
    ended = [queued(state="COMPLETED")]
    await slurm.poll(ended, applied=False, later=5)
    await slurm.poll(ended, later=5)
    assert (slurm.statuses(), slurm.job().usage.cpu_seconds) == (["completed"], None)
    assert (await slurm.poll(ended, later=5)).ads == []
    await slurm.poll(ended, [accounted(TotalCPU="00:02.600")], later=5)
    assert slurm.job().usage.cpu_seconds == 3
