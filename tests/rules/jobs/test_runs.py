"""What a job is taken to have held, where the evidence of its attempts is not whole."""

from monitor.model.observations import AccountedRun, Observation
from monitor.model.records import Request, Usage
from monitor.model.status import Cause, JobStatus
from monitor.rules.jobs.machine import apply_ad
from monitor.rules.jobs.runs import Loss, RunFlags, runs_of
from monitor.rules.jobs.tracked import TrackedJob
from tests.support.logs import START, execute, submit, terminated
from tests.support.story import Story, ad


def runs(story):
    found, flags = runs_of(story.source_jobs.jobs["1.0"][-1])
    return [(run.host, run.started_at - START, run.seconds, run.cpu_seconds, run.loss) for run in found], flags


def test_a_restarted_job_that_only_the_history_has_keeps_its_total_and_its_last_run():
    ended = ad(
        status=4,
        entered=1000,
        NumJobStarts=3,
        JobStartDate=START + 100,
        JobCurrentStartDate=START + 900,
        LastRemoteHost="slot1@b",
        RemoteWallClockTime=400,
        RemoteUserCpu=50,
        CumulativeRemoteUserCpu=250,
    )

    found, flags = runs(Story().poll(2000, history=[ended]))

    assert found == [(None, 100, 300, 200, Loss.EVICTION), ("b", 900, 100, 50, Loss.NONE)]
    assert not flags & (RunFlags.NO_TIME | RunFlags.NO_CPU_TIME)


def test_an_attempt_whose_end_nothing_logged_lasts_until_the_next():
    story = Story().log(submit(), execute(at=10, host="a"), execute(at=40, host="b"), terminated(at=100))

    assert runs(story)[0] == [("a", 10, 30, None, Loss.EVICTION), ("b", 40, 60, None, Loss.NONE)]


def test_the_run_of_a_job_that_went_missing_has_no_known_length():
    story = Story().poll(20, ad(status=2, entered=10, NumJobStarts=1, JobStartDate=START + 10))
    story.poll(1000).poll(2000).poll(3000)

    assert story.job().status == "missing"
    assert runs(story)[1] & RunFlags.NO_TIME


def test_a_log_that_begins_after_the_submission_gives_no_wait():
    assert runs(Story().log(execute(), terminated()))[1] & RunFlags.NO_WAIT


def test_a_requeued_job_is_divided_among_the_nodes_of_each_run():
    job = TrackedJob.new("hpc", "7", "s", 50)
    history = [
        AccountedRun(10, 40, ("a", "b"), 30, submitted_at=5, request=(8, None, None), is_requeued=True),
        AccountedRun(60, 100, ("c",), 35, submitted_at=50, request=(2, None, None)),
    ]
    ended = Observation(job="7", time=100, via="history", cause=Cause.OBSERVED, status=JobStatus.COMPLETED)
    ended.submitted, ended.started, ended.starts, ended.hosts, ended.runs = 50, 60, 2, ["a", "b", "c"], history
    ended.usage, ended.request = Usage(wall_seconds=65), Request(cpus=2)
    apply_ad(job, ended, 200, 0, [])

    found, _ = runs_of(job)

    assert [(run.host, run.seconds * run.cores / run.host_count, run.loss) for run in found] == [
        ("a", 120, Loss.EVICTION),
        ("b", 120, Loss.EVICTION),
        ("c", 70, Loss.NONE),
    ]
    assert [run.queued_at for run in found] == [5, None, None]

    # The same, where the first run was reported as a job that had ended.
    job.shares_id = True
    assert [(run.host, run.queued_at, run.seconds) for run in runs_of(job)[0]] == [("c", 50, 35)]
