"""Jobs with one problem get one piece of advice, and a command that reaches just them."""

from monitor.rules.advice import groups
from monitor.rules.advice.groups import SHORT_IDS_LENGTH, ProblemGroup
from tests.support.problems import GB, NO_INPUT, OVER_MEMORY, diagnosed, held_for


def over(id, limit=2048, source="ap"):
    return held_for(OVER_MEMORY.format(limit=limit, used=limit), 34, id=id, source=source)


def test_the_command_names_each_job_with_its_source_and_the_largest_figure():
    problem = ProblemGroup([over("1.0"), over("1.0", 4096, "other"), over("1.2")]).problem()

    assert (problem.summary, problem.advice) == ("over memory limit", "Ask for 8 GB of memory.")
    assert problem.advice_command == "jobtrail release ap/1.0 other/1.0 ap/1.2 --memory 8G"


def test_a_summary_that_all_share_is_kept():
    assert ProblemGroup([over("1.0"), over("1.1")]).problem().summary == "over memory limit of 2 GB"


def test_the_command_answers_the_question_that_more_than_ten_jobs_bring():
    commands = [ProblemGroup(over(f"1.{n}") for n in range(count)).problem().advice_command for count in (10, 11)]

    assert [command.endswith(" --yes") for command in commands] == [False, True]


def test_an_id_stays_one_word_for_the_shell():
    command = ProblemGroup([over("5[1].srv;rm")]).problem().advice_command

    assert command == "jobtrail release 'ap/5[1].srv;rm' --memory 4G"


def test_a_job_that_has_moved_on_or_ended_is_not_released():
    group = ProblemGroup([over("1.0"), diagnosed("failed", id="1.1", step_out_of_memory=True)])
    group.add(over("1.2"), is_current=False)

    assert group.problem().advice_command == "jobtrail release ap/1.0 --memory 4G"


def test_no_figure_is_given_for_ended_jobs_of_which_one_has_none():
    known = diagnosed("failed", step_out_of_memory=True, requested_memory_bytes=GB)

    assert ProblemGroup([known, diagnosed("failed", step_out_of_memory=True)]).problem().next_request is None


def test_ended_jobs_get_a_rerun_of_those_that_it_takes_and_that_have_a_figure():
    def ran_out(id, had=GB, **story):
        return diagnosed("failed", id=id, step_out_of_memory=True, requested_memory_bytes=had, **story)

    others = [
        ran_out("2.0", None),
        ran_out("2.1", rerun_as="3.0"),
        ran_out("2.2", dag="1.0"),
        ran_out("2.3", pack="p1"),
    ]
    group = ProblemGroup([ran_out("1.0"), *others, ran_out("1.1", 2 * GB)])
    assert group.problem().advice_command == "jobtrail rerun ap/1.0 ap/1.1 --memory 4G"
    assert diagnosed("failed", exit_code=1).problem.advice_command is None

    group.add_unnamed(5000)
    assert group.problem().advice_command is None
    exact = "jobtrail rerun ap/1 --status failed --problem out_of_memory --memory 4G --yes"
    assert group.problem(selector_is_exact=True).advice_command == exact


def test_many_jobs_are_named_by_a_selector_only_if_it_is_exact():
    ids = [f"{7 + n % 2}.{n}" for n in range(500)]
    group = ProblemGroup(map(over, ids))

    assert group.problem().advice_command == f"jobtrail release ap/{' ap/'.join(ids)} --memory 4G --yes"
    words = "ap/7 ap/8 --status held --problem out_of_memory"
    assert (str(group.selector_to_check()), group.command_jobs) == (words, 500)
    assert group.problem(selector_is_exact=True).advice_command == f"jobtrail release {words} --memory 4G --yes"


def test_no_command_is_longer_than_its_bound(monkeypatch):
    monkeypatch.setattr(groups, "MAX_IDS_LENGTH", SHORT_IDS_LENGTH)
    group = ProblemGroup()
    for cluster in range(200):
        group.add(over(f"{cluster}.0"))
        command = group.problem(selector_is_exact=True).advice_command
        assert command is None or len(command) < SHORT_IDS_LENGTH + 100

    assert (command, group.selector_to_check()) == (None, None)


def test_advice_names_no_one_file_for_jobs_that_lack_different_ones():
    jobs = [held_for(NO_INPUT.format(path=f"/data/{n}.dat"), 13, id=f"1.{n}") for n in range(2)]

    problem = ProblemGroup(jobs).problem()

    assert (problem.summary, ".dat" in problem.advice) == ("missing input file", False)
    assert problem.advice_command == "jobtrail release ap/1.0 ap/1.1"
