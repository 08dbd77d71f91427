"""What the views say of jobs that went wrong: one problem, one figure, and a command for just those jobs."""

import asyncio
import contextlib
import csv
import html
import io
import shlex

import pytest
from msgspec import to_builtins

from monitor.daemon.api import view_routes
from tests.support.campaigns import over_memory, ran
from tests.support.daemon import eventually, jobtrail
from tests.support.failing_jobs import KEY_ERROR
from tests.support.logs import CASES, START, append, execute, held, now, released, submit, terminated
from tests.support.recorded_schedd import ad

GB = 1024**3


def squeezed(finished):
    return [" ".join(line.split()) for line in finished.stdout.splitlines()]


async def report_of(*arguments):
    [report] = (await jobtrail("report", *arguments, "--json")).records
    return report


async def test_every_view_gives_a_job_the_same_problem_and_figure(embedded, log):
    append(log, submit(), execute(), over_memory("1.0"))
    client = (await embedded.follow(log)).client
    problem = (await client.job("1.0")).problem
    assert (problem.kind, problem.advice_command) == ("out_of_memory", "jobtrail release local/1.0 --memory 2G")

    [listed], [waited] = [job async for job in client.jobs()], await client.wait(1, fail_on_hold=True)
    [replayed] = (await jobtrail("replay", log, "--json")).records
    assert listed.problem == waited.problem == problem
    assert replayed["problem"] == to_builtins(problem) | {"advice_command": "jobtrail release 1.0 --memory 2G"}
    report, board = await client.report(), await client.board()
    expected = problem.kind, problem.summary, problem.advice, problem.advice_command
    for cause in report.holds[0], board.problems["held"][0]:
        assert (cause.kind, cause.cause, cause.advice, cause.advice_command) == expected
        assert cause.next_request == problem.next_request
    assert report.resources.memory_bytes.suggested == problem.next_request.memory_bytes
    [row] = csv.DictReader(io.StringIO((await embedded.cli("report", "--csv")).stdout))
    assert (row["problem"], row["problem_summary"], row["advice"], row["advice_command"]) == expected

    says = {
        "jobs": expected[1:2],
        "wait --fail-on-hold": expected[1:2],
        "watch --once": expected[1:3],
        "show 1.0": expected,
        "report": expected[1:],
        "report --html -": expected[1:],
    }
    for words, phrases in says.items():
        text = html.unescape((await embedded.cli(*words.split())).stdout)
        assert all(phrase in text for phrase in phrases), (words, text)


@pytest.mark.parametrize("jobs_in_a_cluster", [1, 60])
async def test_the_reports_command_means_all_the_jobs_held_for_that_cause_and_no_others(
    embedded, log, jobs_in_a_cluster
):
    wanted = [f"{cluster}.{proc}" for cluster in (1, 2, 3) for proc in range(jobs_in_a_cluster)]
    append(log, *(submit(job) + execute(job) + over_memory(job) for job in wanted))
    append(log, submit("1.99"), held("1.99"), submit("2.99"), submit("4.0"), execute("4.0"), over_memory("4.0"))
    await embedded.follow(log)

    command = (await embedded.client.report(1, 2, 3)).holds[0].advice_command
    _, action, *words = shlex.split(command)
    selector, request = words[: words.index("--memory")], words[words.index("--memory") :][:2]

    assert (action, request) == ("release", ["--memory", "2G"])
    assert [job["job"] for job in (await embedded.cli("jobs", *selector, "--json")).records] == wanted


async def test_jobs_of_many_clusters_are_named_by_a_selector_only_if_it_means_just_them(embedded, log):
    append(log, *(submit(f"{cluster}.0") + over_memory(f"{cluster}.0") for cluster in range(1, 151)))
    client = (await embedded.follow(log)).client
    everything, all_but_one = await client.report(), await client.report(*range(2, 151))

    command = "jobtrail release --source local --status held --problem out_of_memory --memory 2G --yes"
    assert everything.holds[0].advice_command == command
    assert all_but_one.holds[0].advice_command.split()[2:-3] == [f"local/{n}.0" for n in range(2, 151)]


async def test_a_command_from_a_log_file_has_bare_ids_as_the_daemon_may_know_other_names_and_jobs(log):
    ids = [f"1.{proc}" for proc in range(150)]
    append(log, *(submit(job) + over_memory(job) for job in ids))

    assert (await report_of(log))["holds"][0]["advice_command"] == f"jobtrail release {' '.join(ids)} --memory 2G --yes"
    for words in [
        ("report", log, "1.7", "--csv"),
        ("replay", log, "--events", "--json"),
        ("wait", "1.7", "--log", log, "--fail-on-hold", "--json"),
    ]:
        assert "jobtrail release 1.7 --memory 2G" in (await jobtrail(*words)).stdout, words


async def test_views_select_by_problem_and_a_wait_follows_its_jobs_when_they_are_well_again(embedded, log):
    append(log, submit(), execute(), over_memory("1.0"), submit("2.0"), held("2.0"))
    client, selection = (await embedded.follow(log)).client, {"problem": "out_of_memory"}
    report, board, updates = await client.report(**selection), await client.board(**selection), []
    assert report.counts == board.counts == {"held": 1} and len(board.holds) == 1
    assert report.holds[0].hosts == {"node7": 1} and "running" in report.timeline.counts

    wait = asyncio.create_task(client._remote_wait([], selection, updates.append).result(None))
    await eventually(lambda: updates)
    append(log, released(), execute(at=9), terminated())
    assert (await wait).counts == {"completed": 1}


async def test_no_request_is_lowered_where_a_job_ran_out_even_if_it_was_then_removed_or_released(log):
    memory = (await report_of(CASES / "oom-then-removed.log"))["resources"]["memory_bytes"]
    assert (memory["over"], memory["suggested"]) == (1, 4 * GB)

    rerun = ran("1.0", queued=20, memory=50, request=3072, cpus=4, cpu=10).removeprefix(submit())
    append(log, submit(), execute(), over_memory("1.0"), released(), rerun)
    resources = (await report_of(log))["resources"]
    assert [resources[name]["suggested"] for name in ("memory_bytes", "disk_bytes", "cpus")] == [3 * GB, GB, 4]


async def test_running_jobs_count_up_to_the_end_of_a_log_file():
    report = await report_of(CASES / "lost-share-running.log")
    assert (report["slot_seconds"], report["lost"][0]["seconds"]) == (20 * 3600, 600)
    assert (report["changed_at"], report["running_seconds"]["max"]) == ("2026-03-02T10:00:00Z", 10 * 3600)


async def test_every_view_shows_how_long_a_job_has_run_so_far(embedded, log):
    began = now() - 2 * 86400 - 5 * 3600
    append(log, submit(at=began - 9), execute(at=began))
    await embedded.follow(log)
    says = {"jobs": "2d 5h so far", "show 1.0": "run time 53:0", "watch --once": " 2d 5h ", "report": "far 1 2d 5h"}
    for words, phrase in says.items():
        assert phrase in "\n".join(squeezed(await embedded.cli(*words.split()))), words
    [row] = csv.DictReader(io.StringIO((await embedded.cli("report", "--csv")).stdout))
    assert int(row["running_seconds"]) // 3600 == 53


async def test_show_and_report_tell_of_failed_starts(embedded):
    await embedded.follow(CASES / "failed-starts.log")
    shown, reported = squeezed(await embedded.cli("show", "1.0")), squeezed(await embedded.cli("report"))

    assert "is idle" in shown[0] and "3 failed starts:" in shown
    assert sum(line.endswith("node3.example.org Job not found at execution machine") for line in shown) == 3
    assert "1 3 1.0 node3.example.org (3) Job not found at execution machine" in reported


async def test_a_failed_post_script_is_told_of_though_the_job_completed(embedded):
    await embedded.follow(CASES / "post-script-failed.log")
    shown = squeezed(await embedded.cli("show", "1.0"))

    assert "is completed" in shown[0] and "POST script exit 2" in shown
    assert (await embedded.client.board()).failures == {"POST script failed with exit 2": 1}
    assert "POST script failed with exit 2" in (await embedded.cli("wait", "1")).stdout
    assert (await embedded.cli("outcome", "1.0")).stdout == "failed\n"
    assert "1.0 (node fit)" in (await embedded.cli("report")).stdout


async def test_a_hold_for_spooling_is_no_trouble_in_any_view(embedded, log):
    append(log, submit(), held(reason="Spooling input data files", code=16), submit("2.0"), held("2.0"))
    client = (await embedded.follow(log)).client

    assert ((await client.report(1)).holds, (await client.board(1)).holds) == ([], {})
    outcomes = [(await embedded.cli("outcome", id, "--fail-on-hold")).stdout for id in "12"]
    assert outcomes == ["running\n", "failed\n"]


@pytest.mark.slow
async def test_failures_are_grouped_by_their_line_of_stderr_which_other_users_do_not_see(failures, monkeypatch):
    daemon, client = failures.daemon, failures.daemon.client
    for proc in range(3):
        failures.add(f"1.{proc}", f"Traceback\n{KEY_ERROR}\n", Cmd="/home/a/fit.sh", Arguments=f"--mass {proc}")
    failures.add("2.0", "OSError: no file /data/7.root\n")
    failures.add("2.1", "OSError: no file /data/8.root\n", ExitCode=2)
    failures.add("3.0", "")
    async with contextlib.aclosing(client.boards()) as boards:
        await anext(boards)
        await failures.poll()

        async def with_three_causes():
            board = await anext(boards)
            return len(board.failures) == 3 and board

        board = await eventually(with_three_causes)
    report = await client.report()

    assert board.failures == {each.cause: each.jobs for each in report.failures}
    (commonest, count), (folded, _), plain = board.failures.items()
    assert (commonest, count, plain) == (f"exit 1: {KEY_ERROR}", 3, ("exit 1", 1))
    assert folded.startswith("OSError: no file") and "root" not in folded
    for words in "report", "report --csv", "jobs", "show 1.0":
        assert "/home/a/fit.sh --mass 0" in (await daemon.cli(*words.split())).stdout, words

    monkeypatch.setattr(view_routes, "is_own_user", lambda _: False)
    report, board = await client.report(), await client.board()
    assert board.failures == {each.cause: each.jobs for each in report.failures} == {"exit 1": 5, "exit 2": 1}
    assert not report.commands and not any(each.command for each in [*report.failures, *board.problems["failed"]])


async def test_show_notes_a_success_exit_code_that_came_after_the_end(failures, log):
    append(log, ran("1.0", code=3))
    await failures.daemon.reaches("1.0", "failed")
    failures.schedd.answer(history=[ad("1.0", 4, START, START + 11, ExitCode=3, JobSuccessExitCode=3)])
    await failures.daemon.client.refresh()

    shown = (await failures.daemon.cli("show", "1.0")).stdout
    assert "is failed" in shown and "By its success_exit_code = 3, exit 3 is a success." in shown
