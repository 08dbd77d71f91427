"""Jobs that a poll vouches for without an ad, and how far back an absent one is looked for."""

from msgspec.structs import replace

from tests.support.logs import START, execute, submit
from tests.support.story import Story, ad, reconcile, snapshot


def poll(story, at, *queue, cursor=None, **fields):
    """`cursor` is what the poll before gave."""
    reconcile(story.polls, story.polls.next_request(cursor), replace(snapshot(START + at, queue), **fields), 0)
    return story.quiet()


def test_an_unchanged_job_is_not_absent():
    story = Story().poll(10, ad("1.0"), ad("2.0"))
    for at in (20, 30, 40):
        poll(story, at, unchanged={"1.0"})
    assert (story.statuses("1.0"), story.statuses("2.0")) == (["idle"], ["idle", "missing"])


def test_an_unchanged_ad_still_corrects_a_log():
    story = Story().log(submit(), execute(at=9)).poll(10, ad(entered=9))
    assert story.statuses() == ["idle", "running"]
    assert poll(story, 20, unchanged={"1.0"}).statuses() == ["idle", "running", "idle"]


def test_a_poll_that_lacks_a_part_applies_its_ads_and_counts_no_absence():
    story = Story().poll(10, ad("1.0"), ad("2.0"))
    for at in (20, 30, 40):
        poll(story, at, ad("2.0", status=5, entered=15), history_error="accounting is down")
    assert (story.statuses("1.0"), story.statuses("2.0")) == (["idle"], ["idle", "held"])


def test_the_search_for_an_absent_job_goes_back_only_to_when_it_was_last_known_to_be_queued():
    story = Story()
    poll(story, 10, ad("1.0"), cursor="a")
    poll(story, 20, ad("1.0"), cursor="b")
    poll(story, 30, cursor="c")
    assert story.polls.next_request("d").search_since == "c"
    poll(story, 40, cursor="d")
    poll(story.log(submit("2.0", at=25), submit("3.0", at=45)), 50, cursor="e")
    question = story.polls.next_request("f")
    assert (question.search, question.search_since) == ({2, 3}, "b")


def test_a_job_from_before_the_first_poll_is_looked_for_in_all_of_history():
    story = poll(Story().log(submit(at=5)), 10, cursor="a")
    question = story.polls.next_request("b")
    assert (question.search, question.search_since) == ({1}, None)
