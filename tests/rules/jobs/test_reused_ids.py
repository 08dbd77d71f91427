from itertools import combinations, product

import pytest

from tests.support.logs import START, event, execute, submit, terminated, whole_life
from tests.support.story import Story, ad

OLD_END = ad(status=4, entered=2, ExitCode=1)


def test_two_submit_events_in_one_file_are_two_submissions():
    story = Story().log(whole_life(code=1), submit(at=2), execute(at=2))
    assert story.submissions() == ["failed", "running"]
    assert len({event.submission for event in story.events}) == 2


def test_a_copy_of_that_file_adds_no_third():
    events = whole_life(code=1), submit(at=9), execute(at=10)
    story = Story().log(*events).log(*events, file="copy.log")
    assert (story.submissions(), len(story.events)) == (["failed", "running"], 5)


def test_the_old_jobs_history_does_not_end_the_new_job():
    story = Story().log(submit(at=100), execute(at=101)).poll(130, history=[OLD_END])
    assert story.submissions() == ["failed", "running"]


def test_the_old_jobs_log_does_not_end_the_new_job():
    for old_log in (whole_life(code=1), terminated(at=2, code=1)):
        story = Story().poll(130, ad(status=2, submitted=100)).log(old_log)
        assert story.submissions() == ["failed", "running"]


def test_an_ad_queued_after_the_end_is_a_new_job():
    assert Story().log(whole_life()).poll(130, ad(submitted=100)).submissions() == ["completed", "idle"]


def test_an_ad_with_another_global_id_is_a_new_job_and_the_old_one_goes_missing():
    story = Story().poll(30, ad()).poll(130, ad(submitted=100)).poll(160, ad(submitted=100))
    assert story.submissions() == ["missing", "idle"]


def test_a_factorys_job_is_queued_long_before_its_submit_event():
    assert Story().log(submit(at=500)).poll(530, ad()).submissions() == ["idle"]
    assert Story().poll(530, ad()).log(submit(at=500), execute(at=540)).submissions() == ["running"]


@pytest.mark.parametrize("forged_at", [0, 110, 10**5])
def test_another_owners_log_cannot_end_a_job_in_advance(forged_at):
    story = Story().log(submit(at=forged_at), terminated(at=10**6), file="bobs.log", owners=("bob",))
    story.poll(130, ad(submitted=100, UserLog="/home/alice/job.log"))
    assert (story.job().owner, story.job().status) == ("alice", "idle")
    assert story.log(submit(at=100), execute(at=140), owners=("alice",)).job().status == "running"


def test_an_ad_does_not_join_another_schedds_job_of_the_same_id():
    elsewhere = submit(at=1000, schedd="<10.1.1.1:9618?sock=schedd_1_2>") + terminated(at=1010, code=1)
    story = Story().log(elsewhere).poll(2000, ad(status=2))
    assert sorted(story.submissions()) == ["failed", "running"]


def test_an_ad_joins_its_job_after_the_schedd_has_moved():
    assert Story().log(submit(schedd="<10.1.1.1:9618>")).poll(2000, ad(status=2)).submissions() == ["running"]


def opened(at):
    return event(35, "Cluster submitted from host: <10.0.0.1:9618>", "1.-1", at)


def test_a_factorys_job_that_is_made_again_after_a_schedd_crash_is_one_job():
    events = opened(0), submit(), whole_life(at=2), event(36, "Cluster removed", "1.-1", at=9)
    story = Story().log(*events).log(*events, file="copy.log")
    assert (story.submissions(), story.statuses()) == (["completed"], ["idle", "running", "completed"])


@pytest.mark.parametrize("dates_its_making", [False, True])
@pytest.mark.parametrize("polled", list(product([False, True], repeat=3)), ids=str)
def test_a_job_that_is_made_again_under_a_new_global_id_is_one_job_in_any_order_of_log_and_polls(
    polled, dates_its_making
):
    def made(at, **more):
        dated = {"JobMaterializeDate": START + at} if dates_its_making else {}
        return ad(GlobalJobId=f"ap#1.0#{START + at}", **dated, **more)

    factories = [ad(JobMaterializeNextProcId=1, TotalSubmitProcs=1)]
    polls = [
        lambda story: story.poll(1, made(0), factories=factories),
        lambda story: story.poll(25, made(20), factories=factories),
        lambda story: story.poll(50, history=[made(20, status=4, entered=40, ExitCode=0)]),
    ]
    polls = [poll for poll, happens in zip(polls, polled, strict=True) if happens]
    steps = len(polls) + 3
    for turns_of_log in combinations(range(steps), 3):
        story, next_polls = Story(), iter(polls)
        log = iter([opened(0) + submit(), submit(at=20), execute(at=30) + terminated(at=40)])
        for turn in range(steps):
            story = story.log(next(log)) if turn in turns_of_log else next(next_polls)(story)
        assert story.submissions() == ["completed"], turns_of_log


def test_a_new_factory_with_the_same_id_makes_new_jobs():
    assert Story().log(opened(0), submit(), opened(50), whole_life(at=50)).submissions() == ["idle", "completed"]


def test_a_submit_event_from_after_a_job_was_polled_is_another_jobs():
    assert Story().poll(30, ad(status=5)).log(whole_life(at=44, code=3)).submissions() == ["held", "failed"]


def test_an_id_that_is_used_many_times_is_as_many_jobs_in_any_number_of_logs():
    lives = [whole_life(at=10 * number, code=number % 2) for number in range(100)]

    story = (
        Story()
        .log(*lives[50:])
        .log(*lives, file="copy.log")
        .poll(2000, history=[ad(status=4, submitted=400, entered=402, ExitCode=0)])
    )

    assert story.submissions() == ["completed", "failed"] * 50
    assert len(story.events) == 300
