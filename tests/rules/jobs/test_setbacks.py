"""What a job's record keeps of what went wrong on its way: failed starts, holds, lost CPU time and wrong dates."""

import pytest

from monitor.model.evidence import Hold, ScriptEnd
from monitor.rules.jobs.setbacks import MAX_FAILED_STARTS
from tests.support import log_formats
from tests.support.logs import (
    CASES,
    CORPUS,
    START,
    aborted,
    event,
    evicted,
    execute,
    held,
    post_script,
    released,
    submit,
    terminated,
    transfer,
)
from tests.support.story import Story, ad, snapshot


def case(name):
    return (CASES / f"{name}.log").read_bytes()


def exception(at, reason="Error from slot1_2@node4: no sandbox"):
    return event(7, f"Shadow exception!\n\t{reason}", at=at)


def reconnect_failed(at):
    return event(24, "Job reconnection failed\n    Lease expired\n    Can not reconnect to n5, rescheduling job", at=at)


def with_usage(text, cpu_minutes, total_minutes=None, gpus=None):
    """Adds the figures of a run to an eviction or a termination."""
    lines = [f"\t\tUsr 0 00:{cpu_minutes:02}:00, Sys 0 00:00:00  -  Run Remote Usage"]
    if total_minutes:
        lines.append(f"\t\tUsr 0 00:{total_minutes:02}:00, Sys 0 00:00:00  -  Total Remote Usage")
    if gpus:
        lines.append("\tPartitionable Resources :    Usage  Request Allocated")
        lines.append(f"\t   GPUs (Average)       :     {gpus}        1         1")
    return text.replace(b"\n...\n", "\n".join(["", *lines, "...\n"]).encode())


def failures(job):
    return [(each.time.timestamp() - START, each.host, each.reason) for each in job.failed_starts]


def test_failed_starts_are_counted_once_with_their_reason_and_host_and_change_no_status():
    story = Story().log(case("failed-starts")).log(case("failed-starts"), file="copy.log")
    job = story.job()

    assert (story.statuses(), job.failed_start_count, job.starts, job.hosts) == (["idle"], 3, 0, [])
    assert [(each.host, each.reason) for each in job.failed_starts] == [
        ("node3.example.org", "Job not found at execution machine")
    ] * 3
    assert job.problem.kind == "cannot_start"


def test_a_start_can_fail_while_the_input_is_sent_or_after_a_run_or_a_release():
    story = Story().log(submit(), transfer(at=1), exception(2), execute(at=10), exception(20), reconnect_failed(30))
    story.log(execute(at=40), held(at=50), released(at=60), exception(70, "Out of file descriptors"))

    assert failures(story.job()) == [
        (2, "node4", "Error from slot1_2@node4: no sandbox"),
        (30, "n5", "Lease expired"),
        (70, None, "Out of file descriptors"),
    ]


@pytest.mark.parametrize(
    "events",
    [
        [submit(), execute(), reconnect_failed(9), exception(9)],
        [submit(), execute(), released(at=4), evicted(at=5)],
        [submit(), transfer(), evicted(at=5), aborted(at=5)],
        [exception(9), reconnect_failed(20)],
    ],
    ids=["two events for one loss", "a quick hold", "a removal during the transfer", "a log without its beginning"],
)
def test_what_is_no_failed_start(events):
    assert Story().log(*events).quiet().job().failed_start_count == 0


def test_only_the_latest_failed_starts_are_kept_and_a_good_start_ends_the_problem():
    job = Story().log(submit(), *map(exception, range(1, 301)), execute(at=400)).job()

    assert (job.failed_start_count, len(job.failed_starts), failures(job)[-1][0]) == (300, MAX_FAILED_STARTS, 300)
    assert job.problem is None


@pytest.mark.parametrize("write", [log_formats.as_json, log_formats.as_xml])
def test_failed_starts_and_post_scripts_are_read_in_every_format(write):
    events = [
        log_formats.ad(0),
        log_formats.ad(24, Reason="Lease expired", StartdName="slot1@n5"),
        log_formats.ad(5, TerminatedNormally=True, ReturnValue=0),
        log_formats.ad(16, TerminatedNormally=False, TerminatedBySignal=9),
    ]
    job = Story().log(*map(write, events)).job()

    assert (failures(job), job.post_script, job.signal) == ([(0, "n5", "Lease expired")], ScriptEnd(None, 9), None)


def test_a_failed_post_script_leaves_the_job_completed():
    story = Story().log(case("post-script-failed"))
    job = story.job()

    assert (story.statuses()[-1], job.exit_code, job.post_script) == ("completed", 0, ScriptEnd(2))
    assert job.problem.kind == "script_failed"
    assert Story().log(submit(), terminated(), post_script(code=0)).job().problem is None


def test_a_removed_job_keeps_the_hold_that_it_was_in_and_no_earlier_one():
    story = Story().log(case("oom-then-removed"))

    assert (story.job().hold_before_removal.code, story.job().hold_code) == (34, None)
    assert story.events[-1].problem.kind == "out_of_memory"
    assert Story().log(submit(), held(), released(), aborted(at=9)).job().hold_before_removal is None
    assert Story().log(submit(), held(code=16), aborted(at=9)).job().hold_before_removal is None


def test_the_history_alone_tells_of_the_hold_before_a_removal():
    story = Story().apply(snapshot(2e9, history=(CORPUS / "rm_held" / "history.json").read_bytes()))
    released_first = ad(status=3, LastJobStatus=1, LastHoldReason="x", LastHoldReasonCode=34)

    assert story.job("49.0").hold_before_removal == Hold("via condor_hold (by user alice)", 1, 0)
    assert Story().poll(9, history=[released_first]).job().hold_before_removal is None


def test_a_poll_adds_a_hold_that_the_log_of_a_removed_job_lacks():
    last = ad(status=3, entered=5, LastJobStatus=5, LastHoldReason="submitted on hold", LastHoldReasonCode=15)

    assert Story().log(submit(), aborted()).poll(9, history=[last]).job().hold_before_removal.code == 15


def test_cpu_time_is_the_sum_of_the_attempts_whatever_the_total_covers():
    def cpu_minutes(total):
        events = [submit(), execute(), with_usage(evicted(), 10), execute(at=9), released(at=10)]
        events += [with_usage(evicted(at=11), 1), execute(at=20), with_usage(terminated(at=30), 6, total)]
        return Story().log(*events).log(*events, file="copy.log").job().usage.cpu_seconds / 60

    assert Story().log(case("cpu-after-eviction")).job().usage.cpu_seconds == 960
    assert (cpu_minutes(total=6), cpu_minutes(total=17)) == (17, 17)


def test_the_use_of_gpus_is_the_latest_figure_and_not_the_highest():
    def running(share):
        return ad(status=2, entered=20, JobStartDate=START + 1, GPUsAverageUsage=share)

    first_run = submit(), execute(), with_usage(evicted(), 1, gpus=0.99)
    story = Story().log(*first_run).poll(30, running(0.95)).poll(60, running(0.05))
    assert story.job().usage.average_gpus == 0.05

    assert story.log(*first_run, file="read-late.log").job().usage.average_gpus == 0.05
    assert (
        story.log(with_usage(terminated(at=70), 1, gpus=0.02)).poll(69, running(0.5)).job().usage.average_gpus == 0.02
    )


@pytest.mark.parametrize(("code", "status"), [(3, "completed"), (0, "failed"), (1, "failed")])
def test_a_job_is_judged_by_its_own_success_exit_code(code, status):
    queued, ended = ad(JobSuccessExitCode=3), ad(status=4, entered=10, ExitCode=code, JobSuccessExitCode=3)
    stories = [Story().log(submit()).poll(5, queued).log(terminated(code=code)), Story().poll(20, history=[ended])]
    for read_before_the_poll in (b"", submit()):
        story = Story().log(read_before_the_poll)
        story.source_jobs.expect(snapshot(START + 20, history=[ended]).ads)
        stories.append(story.log((submit() + terminated(code=code)).removeprefix(read_before_the_poll)))

    assert [(each.job().status, each.job().exit_code) for each in stories] == [(status, code)] * 4
    assert {each.job().problem is None for each in stories} == {status == "completed"}


def test_a_success_exit_code_that_comes_after_the_end_is_only_noted():
    ended = ad(status=4, entered=10, ExitCode=3, JobSuccessExitCode=3)
    job = Story().log(submit(), terminated(code=3)).poll(20, history=[ended]).job()

    assert (job.status, job.success_exit_code) == ("failed", 3)


def test_polls_correct_a_job_again_once_its_date_in_the_future_is_taken_back():
    in_queue = ad(status=5, entered=20, HoldReasonCode=1)
    story = Story().log(submit(), submit("2.0"), execute(at=7200), execute("2.0", at=40))

    assert [job.id for job in story.polls.take_back_future_times(START + 31)] == ["1.0"]
    assert story.poll(30, in_queue).statuses() == ["idle", "running"]
    assert story.poll(40, in_queue).job().since.timestamp() == START + 40
    assert story.log(released(at=50), terminated(at=60)).statuses()[2:] == ["held", "idle", "completed"]
