import pytest

from tests.support.logs import START, aborted, event, evicted, execute, held, released, submit, suspended, terminated
from tests.support.story import Story, ad, snapshot


def running():
    return Story().log(submit(), execute())


def test_a_job_with_no_log_is_followed_by_polls_alone():
    story = Story().poll(1, ad()).poll(30, ad(status=2, entered=20))
    story.poll(60, history=[ad(status=4, entered=50, ExitBySignal=False, ExitCode=7)])
    assert [(each.to, each.cause, each.via, each.time.timestamp() - START) for each in story.events] == [
        ("idle", "observed", "queue", 0),
        ("running", "observed", "queue", 20),
        ("failed", "observed", "history", 50),
    ]
    assert story.job().exit_code == 7


def test_a_poll_finds_the_hold_that_a_submit_event_hides():
    story = Story().log(submit()).poll(0, ad(status=5, HoldReason="submitted on hold", HoldReasonCode=15))
    assert (story.job().status, story.job().hold_code) == ("held", 15)
    assert story.log(released(), execute(at=9)).statuses() == ["idle", "held", "idle", "running"]


@pytest.mark.parametrize("polled_at", [4, 5, 6, 7])
def test_a_poll_that_may_be_older_than_the_log_changes_nothing(polled_at):
    story = running().log(held(at=5)).poll(polled_at, ad(status=2, entered=1))
    assert story.statuses() == ["idle", "running", "held"]


def test_a_poll_from_before_a_second_start_does_not_undo_it():
    assert running().log(execute(at=31)).poll(30, ad(status=1, entered=20)).statuses() == ["idle", "running"]


def test_a_poll_from_before_the_end_does_not_revive_a_job():
    assert running().log(terminated()).poll(60, ad(status=2)).statuses() == ["idle", "running", "completed"]


def test_the_log_does_not_repeat_what_a_poll_saw_first():
    story = running().poll(10, ad(status=5, entered=9)).log(evicted(at=20), held(at=20)).quiet()
    story.poll(30, ad(status=3, entered=29)).log(aborted(at=31, reason="by me"))
    assert (story.statuses(), story.job().reason) == (["idle", "running", "held", "removed"], "by me")


def test_a_log_found_after_a_poll_does_not_take_the_job_back():
    story = Story().poll(30, ad(status=2, entered=20)).log(submit(), held(at=5), released(at=8), execute(at=21))
    assert (story.statuses(), story.submissions()) == (["running"], ["running"])


def test_nor_do_its_events_from_the_second_of_that_poll():
    story = Story().poll(5, ad(status=5, entered=5)).log(submit(), execute(at=5), held(at=5))
    assert story.statuses() == ["held"]


def test_a_poll_does_not_show_a_job_being_removed_as_idle():
    story = running().log(evicted(at=5)).poll(30, history=[ad(status=3, entered=5)])
    assert story.statuses() == ["idle", "running", "removed"]


def test_a_change_that_the_ad_does_not_date_gets_the_polls_time():
    story = running().log(suspended(at=10)).poll(30, ad(status=2, entered=1))
    assert (story.job().status, story.job().since.timestamp()) == ("running", START + 30)


@pytest.mark.parametrize(
    ("attributes", "outcome"),
    [
        ({"status": 4, "ExitBySignal": False, "ExitCode": 0, "ExitSignal": 15}, ("completed", 0, None)),
        ({"status": 4, "ExitBySignal": True, "ExitCode": 0, "ExitSignal": 9}, ("failed", None, 9)),
        ({"status": 4}, ("completed", None, None)),
        ({"status": 3, "LastJobStatus": 4, "ExitBySignal": False, "ExitCode": 2}, ("failed", 2, None)),
        ({"status": 3, "LastJobStatus": 2, "ExitBySignal": True, "ExitSignal": 15}, ("removed", None, None)),
        ({"status": 5, "LastJobStatus": 2, "HoldReasonCode": 1, "ExitCode": 2}, ("held", None, None)),
        ({"status": 6}, ("running", None, None)),
        ({"status": 9}, ("blocked", None, None)),
    ],
)
def test_what_an_ad_means(attributes, outcome):
    job = Story().poll(30, ad(**attributes)).job()
    assert (job.status, job.exit_code, job.signal) == outcome


def test_an_unknown_status_changes_nothing_and_is_no_absence():
    assert running().poll(30, ad(status=77)).poll(60, ad(status=77)).statuses() == ["idle", "running"]


def test_a_job_is_missing_after_two_polls_in_a_row_without_it():
    story = running().poll(30).poll(60, ad(status=2)).poll(90)
    assert story.job().status == "running"
    assert story.polls.next_request(None).search == {1}
    assert story.poll(120).poll(150).statuses() == ["idle", "running", "missing"]
    assert story.events[-1].cause == "vanished"


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        (lambda story: story.poll(90, ad(status=2, entered=1)), "running"),
        (lambda story: story.poll(90, history=[ad(status=4, entered=10)]), "completed"),
        (lambda story: story.log(held(at=10)), "held"),
        (lambda story: story.log(evicted(at=70)).quiet(), "idle"),
        (lambda story: story.log(event(6, "Image size of job updated: 1", at=70)), "running"),
    ],
)
def test_any_evidence_ends_missing(evidence, status):
    assert evidence(running().poll(30).poll(60)).statuses() == ["idle", "running", "missing", status]


def test_reading_the_same_events_again_is_no_sign_of_life():
    assert running().poll(30).poll(60).log(submit(), execute(), file="copy.log").job().status == "missing"


def test_another_schedds_job_is_never_missing():
    story = Story().log(submit(schedd="<10.1.1.1:9618?sock=schedd_1_2>"), execute("2.0"))
    assert [event.to for event in story.poll(30).poll(60).poll(90).events] == ["idle", "running"]


def test_a_job_submitted_after_a_poll_began_is_not_absent_from_it():
    assert Story().log(submit(at=31)).poll(30).poll(60).statuses() == ["idle"]


def test_another_owners_job_in_a_log_is_asked_for_by_its_cluster():
    story = running().poll(30).poll(60, ad(status=2, Owner="bob"))
    question = story.polls.next_request(None)
    assert (story.job().status, question.also, question.search) == ("running", {1}, set())


def test_a_job_that_was_gone_before_the_watch_began_vanishes_as_backfill():
    assert Story(watched_since=20).log(submit()).poll(30).poll(60).events[-1].backfill
    assert not Story(watched_since=20).log(submit()).poll(30, ad()).poll(60).poll(90).events[-1].backfill


def test_a_factory_is_open_until_it_is_gone():
    story = Story().log(event(35, "Cluster submitted from host: <1.2.3.4:9618>", "1.-1"), submit())
    story.poll(5, factories=[{"ClusterId": 1, "TotalSubmitProcs": 5, "JobMaterializeNextProcId": 1}])
    factory = story.log(submit("1.1", at=6)).factories[1]
    assert (factory.open, factory.total, factory.made) == (True, 5, 2)
    story.log(event(36, "Cluster removed", "1.-1", at=9))
    story.poll(8, factories=[{"ClusterId": 1, "TotalSubmitProcs": 5, "JobMaterializeNextProcId": 2}])
    assert not story.factories[1].open


def test_a_job_that_a_factory_makes_between_polls_is_in_its_batch_at_once():
    factory = {"ClusterId": 1, "TotalSubmitProcs": 5, "JobMaterializeNextProcId": 1}
    story = Story().poll(5, factories=[factory | {"Owner": "me", "JobBatchName": "scan", "UserLog": "/job.log"}])
    story.log(submit("1.1", at=6), submit("2.0", at=6), file="/job.log")
    assert [(event.job, event.owner, event.batch) for event in story.events] == [
        ("1.1", "me", "scan"),
        ("2.0", None, None),
    ]


def test_a_factory_with_no_log_ends_when_a_poll_no_longer_lists_it():
    story = Story().poll(5, factories=[{"ClusterId": 1, "TotalSubmitProcs": 5, "JobMaterializeNextProcId": 1}])
    assert not story.poll(35).factories[1].open


def test_the_further_nodes_of_a_parallel_job_are_not_jobs():
    story = Story().log(submit(), held(), held(), released(), released("1.1"))
    story.poll(30, ad(JobUniverse=11, entered=8), ad("1.1", JobUniverse=11, entered=8))
    assert list(story.source_jobs.jobs) == ["1.0"]


def test_the_events_of_a_log_that_a_poll_found_have_the_ads_batch():
    story = Story()
    story.source_jobs.expect(
        snapshot(START + 130, [ad(submitted=100, JobBatchName="scan"), ad("2.0", Owner="bob")]).ads
    )
    story.log(submit(), terminated(), submit(at=100), terminated("2.0", at=100), owners=("alice",))
    assert [(event.job, event.batch) for event in story.events] == [("1.0", None), ("1.0", None), ("1.0", "scan")]


def test_a_log_that_others_can_write_to_speaks_only_for_jobs_that_a_poll_has_shown_to_be_its_owners():
    shared = {"owners": ("alice",), "shared": True}
    story = Story().log(event(35, "Cluster submitted", "3.-1"), submit("1.0"), submit("2.0"), **shared).poll(3, ad())
    story.log(execute("1.0", at=5), execute("2.0", at=5), **shared)
    assert [(each.job, each.to) for each in story.events] == [("1.0", "idle"), ("1.0", "running")]
    assert not story.factories
