"""What the pages make of commands, of a job's record and of events, with no browser."""

import subprocess

import pytest

from monitor.model.errors import UsageError
from monitor.render.job_story import job_story
from monitor.web.action_command import ActionCommand, shell_line
from monitor.web.templating import make_environment
from tests.support.daemon import eventually
from tests.support.logs import append, evicted, execute, held, released, submit, terminated, whole_life


def test_advice_is_read_as_an_action_and_spelled_as_it_was():
    advice = "jobtrail release ap/1 ap/2.3 --status held --batch 'a b' --memory 4G"
    command = ActionCommand.parse(f"{advice} --yes")
    assert command == ("release", ["ap/1", "ap/2.3"], {"status": ["held"], "batch": ["a b"]}, {"memory": "4G"})
    assert str(command) == advice


@pytest.mark.parametrize("advice", ["", "jobtrail submit -- id", "jobtrail hold 1 --memory 4G", "jobtrail remove '1"])
def test_any_other_command_is_refused(advice):
    with pytest.raises(UsageError):
        ActionCommand.parse(advice)


def test_a_command_that_is_shown_means_the_same_to_a_shell():
    words = ["a b", "$(id)", "it's\n\\n", "\x1b[31m"]
    line = shell_line(["printf", "%s|", *words])
    assert line.isprintable() and subprocess.check_output(["bash", "-c", line], text=True).split("|")[:-1] == words


@pytest.mark.parametrize(("status", "is_well"), [("running", True), ("failed", False), ("held", False)])
def test_a_board_with_no_list_of_problems_says_all_is_well_only_if_its_counts_do(status, is_well):
    shown = make_environment().get_template("parts.html").module.no_problems({"completed": 2, status: 1})
    assert ("No job has a problem." in shown, "No problem is known yet" in shown) == (is_well, not is_well)


async def test_a_story_has_each_attempt_in_its_place(embedded, log):
    append(log, submit(), execute(at=1), evicted(at=5), execute(at=5, host="node8"), held(at=9), released(at=9))
    append(log, execute(at=20), terminated(at=20, code=3))
    await embedded.follow(log)
    assert [(step.title, step.detail) for step in job_story(await embedded.client.job("1.0"))] == [
        ("Submitted", ""),
        ("Attempt 1 started on node7", "ran for 4s"),
        ("Evicted", ""),
        ("Attempt 2 started on node8", "ran for 4s"),
        ("Held", "via condor_hold (by user alice)"),
        ("Released", "via condor_release (by user alice)"),
        ("Attempt 3 started on node7", "ran for 0s"),
        ("Failed", "exit 3"),
    ]


@pytest.mark.slow
async def test_the_latest_events_of_a_type_are_found_among_transitions(embedded, log, monkeypatch):
    monkeypatch.setattr("monitor.store.latest_events._EVENTS_PER_QUERY", 2)
    await embedded.follow(log, more='\n[alerts]\ngroups = ["cluster"]\n')

    async def latest(after=0, limit=10, type="group.finished"):
        events, _ = await embedded.client._latest_events([type], after, limit)
        return [event.name for event in events]

    for cluster in "123":
        append(log, whole_life(f"{cluster}.0"))

        async def has_finished(name=cluster):
            return name in await latest()

        await eventually(has_finished)
    assert (await latest(), await latest(limit=2), await latest(type="job.action")) == (list("321"), list("32"), [])
    assert await latest(after=(await embedded.announced())[1].seq) == ["3"]
    with pytest.raises(UsageError, match="type can't be"):
        await latest(type="job.transition")
