import pytest

from tests.support.logs import (
    START,
    aborted,
    event,
    evicted,
    execute,
    held,
    released,
    resumed,
    sample,
    submit,
    suspended,
    terminated,
    transfer,
)
from tests.support.story import Story


def statuses(*events):
    return " ".join(Story().log(*events).quiet().statuses())


@pytest.mark.parametrize(("ending", "status"), [({}, "completed"), ({"code": 7}, "failed"), ({"signal": 9}, "failed")])
def test_only_exit_zero_is_success(ending, status):
    job = Story().log(submit(), execute(), terminated(**ending)).job()
    assert (job.status, job.signal) == (status, ending.get("signal"))
    assert job.exit_code == (None if job.signal else ending.get("code", 0))


@pytest.mark.parametrize("delay", [0, 1, 2])
def test_removing_or_holding_a_running_job_never_shows_it_idle(delay):
    assert statuses(submit(), execute(), evicted(at=5), aborted(at=5 + delay)) == "idle running removed"
    assert statuses(submit(), execute(), evicted(at=5), held(at=5 + delay)) == "idle running held"


def test_a_removal_long_after_an_eviction_finds_the_job_idle():
    assert statuses(submit(), execute(), evicted(at=5), aborted(at=8)) == "idle running idle removed"


def test_an_eviction_waits_and_then_has_its_own_time():
    story = Story().log(submit(), execute(), evicted(at=5), sample(at=6))
    assert story.job().status == "running"
    last = story.log(submit("2.0", at=8)).events[-2]
    assert (last.job, last.to, last.cause, last.time.timestamp()) == ("1.0", "idle", "evicted", START + 5)


def test_another_logs_later_times_do_not_settle_an_eviction():
    story = Story().log(submit(), execute(), evicted(at=5)).log(submit("2.0", at=60), file="other.log")
    assert story.log(aborted(at=5)).statuses() == ["idle", "running", "removed"]


def test_a_job_can_start_twice_in_one_second():
    story = Story().log(submit(), execute(at=1), evicted(at=1), execute(at=1))
    assert story.statuses() == ["idle", "running", "idle", "running"]
    assert story.job().starts == 2


def test_a_skipped_status_is_not_filled_in():
    assert statuses(submit(), terminated()) == "idle completed"
    assert statuses(execute(), terminated()) == "running completed"
    assert statuses(held(at=1), released(at=2), held(at=3)) == "held idle held"
    assert statuses(submit(), released(), execute(at=9)) == "idle running"


def test_a_continued_job_is_running():
    assert statuses(submit(), execute(), suspended(), resumed()) == "idle running suspended running"


def test_final_is_final():
    assert statuses(submit(), execute(), terminated(at=5), aborted(at=9), aborted(at=9), execute(at=10)) == (
        "idle running completed"
    )


def test_running_starts_with_input_transfer_which_is_an_activity():
    story = Story().log(submit(), transfer(at=1))
    assert (story.job().status, story.job().activity, story.job().starts) == ("running", "transferring_input", 0)
    assert story.log(execute(at=2)).job().activity is None
    assert story.log(transfer(at=3, what="Started transferring output files")).job().activity == "transferring_output"
    assert story.log(terminated(at=4)).job().activity is None
    assert story.statuses() == ["idle", "running", "completed"]


def test_a_late_transfer_event_does_not_restart_a_held_job():
    assert statuses(submit(), execute(), held(at=5), transfer(at=5)) == "idle running held"


def test_a_lost_connection_is_an_activity_until_it_is_given_up():
    story = Story().log(submit(), execute(), event(22, "Job disconnected, attempting to reconnect", at=3))
    assert (story.job().status, story.job().activity) == ("running", "disconnected")
    story.log(event(24, "Job reconnection failed\n    Job not found", at=9), evicted(at=9)).quiet()
    assert (story.events[-1].cause, story.events[-1].reason) == ("interrupted", "Job not found")


def test_a_hold_reason_lasts_as_long_as_the_hold():
    story = Story().log(submit(), held(reason="no input", code=13))
    assert (story.job().reason, story.job().hold_code) == ("no input", 13)
    assert (story.log(released(), execute(at=9)).job().reason, story.job().hold_code) == (None, None)


def test_run_time_adds_up_over_attempts():
    story = Story().log(
        submit(), execute(at=10, host="a"), evicted(at=40), execute(at=100, host="b"), terminated(at=105)
    )
    assert (story.job().usage.wall_seconds, story.job().hosts) == (35, ["a", "b"])


def test_within_a_file_position_is_order_even_if_the_clock_is_set_back():
    events = submit(at=100), execute(at=101), held(at=50), released(at=51)
    assert Story().log(*events).log(*events, file="copy.log").statuses() == ["idle", "running", "held", "idle"]


def test_a_second_log_repeats_nothing():
    common = submit(), execute(at=0), evicted(at=0), held(at=0)
    story = Story().log(*common, file="nodes.log").log(common[0], transfer(at=0), *common[1:])
    assert story.statuses() == ["idle", "running", "held"]
    assert story.job().starts == 1


def test_an_older_log_only_adds_detail():
    story = Story().log(held(at=50), file="EventLog").log(submit(), execute(), file="EventLog.old")
    assert (story.statuses(), story.job().hosts, story.job().starts) == (["held"], ["node7"], 1)
    assert story.job().submitted_at.timestamp() == START


def test_an_end_beats_any_status_whatever_its_time():
    story = Story().log(submit(), execute(at=50)).log(terminated(at=40, code=1), file="other.log")
    assert story.statuses() == ["idle", "running", "failed"]


def test_what_happened_before_the_watch_began_is_backfill():
    story = Story(watched_since=5).log(submit(), execute(at=4), terminated(at=5))
    assert [event.backfill for event in story.events] == [True, True, False]


def test_a_log_that_an_ad_named_speaks_only_for_that_owners_jobs():
    story = Story().log(submit(), execute(), owners=("alice",))
    story.log(terminated(), submit(at=20), submit("2.0", at=20), file="bobs.log", owners=("bob",))
    assert story.submissions() == ["running"]
    assert story.job("2.0").owner == "bob"
