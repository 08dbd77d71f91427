"""The commands, as a script or a pipe sees them."""

import asyncio
import json
import os
import signal

import pytest

from tests.support.api import assert_refused, http, lives
from tests.support.daemon import JOBTRAIL, eventually, jobtrail, run_command
from tests.support.logs import append, execute, held, submit, terminated, whole_life

REASON = "Error from slot1@node7: " + "the job has gone over its memory limit, " * 5 + "so raise it"


@pytest.fixture
async def four_jobs(embedded, log):
    """A daemon with a completed job, a failed one, a held one and one that a signal killed."""
    append(log, whole_life("1.0"), whole_life("1.1", code=3), submit("2.0"), held("2.0", reason=REASON, code=34))
    append(log, submit("3.0"), execute("3.0"), terminated("3.0", signal=9))
    return await embedded.follow(log)


@pytest.fixture
async def many_jobs(embedded, log):
    """A daemon with more jobs than fit in one page of the API, or in a pipe."""
    append(log, lives(1200))
    return await embedded.follow(log)


def shell(script, daemon):
    """Runs a bash script, in which "$0" is the installed `jobtrail`."""
    return run_command("bash", "-o", "pipefail", "-c", script, JOBTRAIL, env=environment(daemon))


def environment(daemon):
    return os.environ | {"JOBTRAIL_SOCKET": str(daemon.socket)}


async def test_in_a_pipe_each_job_is_one_whole_line(four_jobs):
    result = await four_jobs.cli("jobs", env=os.environ | {"COLUMNS": "40"})

    assert (result.code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "JOB  STATUS     SINCE                DETAIL",
        "1.0  completed  2026-01-10 12:00:02  exit 0",
        "1.1  failed     2026-01-10 12:00:02  exit 3",
        f"2.0  held       2026-01-10 12:00:05  over memory limit; {REASON}",
        "3.0  failed     2026-01-10 12:00:10  signal 9 (SIGKILL)",
        "4 jobs: 1 held, 1 completed, 2 failed",
    ]


async def test_json_is_the_sockets_own_records(four_jobs):
    assert (await four_jobs.cli("jobs", "--json")).records == (await http(four_jobs, "/v1/jobs")).body["jobs"]
    assert (await four_jobs.cli("events", "--json")).records == (await http(four_jobs, "/v1/events")).body["events"]
    assert (await four_jobs.cli("show", "2", "--json")).records == [(await http(four_jobs, "/v1/jobs/local/2.0")).body]
    assert (await four_jobs.cli("status", "--json")).records[0]["last_seq"] == 11


async def test_neither_json_nor_a_piped_table_is_cut_short(many_jobs):
    assert len((await many_jobs.cli("jobs", "--json")).records) == 1200
    assert len((await many_jobs.cli("events", "--json")).records) == 3600
    assert (await many_jobs.cli("jobs")).stdout.count("exit 0") == 1200


async def test_a_reader_that_leaves_early_ends_the_command_quietly(many_jobs):
    result = await shell('"$0" events | head -n 1', many_jobs)

    assert (result.code, len(result.stdout.splitlines()), result.stderr) == (141, 1, "")


@pytest.mark.parametrize("command", ["status --json", "jobs"])
async def test_output_that_a_full_disk_did_not_take_is_a_failure(many_jobs, command):
    assert_refused(await shell(f'"$0" {command} >/dev/full', many_jobs), 1, "No space left")


@pytest.mark.slow
async def test_closed_or_full_streams_do_not_change_the_exit_code(four_jobs):
    assert await shell('"$0" jobs <&- >&- 2>&-', four_jobs) == (0, "", "")
    assert await shell('"$0" jobs 99 2>/dev/full', four_jobs) == (4, "", "")


@pytest.mark.slow
async def test_text_that_the_locale_cannot_spell_is_escaped(embedded, log):
    append(log, submit(), held(reason="größe"))
    await embedded.follow(log)
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}

    assert r"gr\xf6\xdfe" in (await embedded.cli("jobs", env=ascii_only)).stdout
    assert (await embedded.cli("jobs", "--json", env=ascii_only)).records[0]["reason"] == "größe"


async def test_flags_select_and_a_log_may_be_relative(four_jobs, log):
    result = await four_jobs.cli(
        "jobs", "1", "2", "--status", "failed,held", "--log", log.name, "--json", cwd=log.parent
    )

    assert [job["job"] for job in result.records] == ["1.1", "2.0"]


async def test_show_gives_a_jobs_history_in_the_readers_zone(four_jobs):
    result = await four_jobs.cli("show", "2.0", env=os.environ | {"TZ": "America/Chicago"})

    lines = result.stdout.splitlines()
    assert lines[0] == f"local/2.0 is held since 2026-01-10 06:00:05: {REASON}"
    assert "hold code  34, subcode 0" in lines
    assert [line.split()[2:5] for line in lines[-2:]] == [["idle", "submitted", "log"], ["held", "held", "log"]]


@pytest.mark.parametrize("command", ["jobs 99", "jobs --status idle --json", "show 99.0", "events --source ap"])
async def test_a_selector_that_matches_nothing_exits_4(four_jobs, command):
    assert_refused(await four_jobs.cli(*command.split()), 4, "lists them all")


async def test_having_no_jobs_is_not_an_error(embedded, log):
    await embedded.follow(log)

    assert await embedded.cli("jobs") == (0, "No jobs.\n", "")
    assert await embedded.cli("events", "--json") == (0, "", "")


async def test_a_cluster_given_to_show_and_a_cursor_that_is_gone_exit_2(four_jobs):
    assert_refused(await four_jobs.cli("show", "1"), 2, "several jobs", "local/1.0")
    assert_refused(await four_jobs.cli("events", "--after", "500"), 2, "Start again from 0")


async def test_follow_prints_each_event_as_it_comes_until_interrupted(four_jobs, log):
    pipe = asyncio.subprocess.PIPE
    follower = await asyncio.create_subprocess_exec(
        JOBTRAIL, "events", "--follow", "--after", "10", "--json", stdout=pipe, stderr=pipe, env=environment(four_jobs)
    )
    try:
        async with asyncio.timeout(60):
            assert json.loads(await follower.stdout.readline())["seq"] == 11
            append(log, submit("4.0"))
            assert json.loads(await follower.stdout.readline())["job"] == "4.0"
    finally:
        follower.send_signal(signal.SIGINT)
    assert (await follower.communicate(), follower.returncode) == ((b"", b""), 130)


async def test_a_tracked_log_is_backfill_and_stays_followed_after_a_restart(four_jobs, folder):
    append(folder / "more.log", submit("7.0"))

    result = await four_jobs.cli("track", "more.log", "later.log", cwd=folder)
    await four_jobs.stop()
    append(folder / "more.log", execute("7.0"))
    await four_jobs.start()

    known, awaited = result.stdout.splitlines()
    assert known == f"Following {folder}/more.log" and awaited.startswith(f"Following {folder}/later.log (waiting")
    assert [(event.to, event.backfill) for event in await four_jobs.events(7)] == [("idle", True), ("running", True)]


async def test_a_host_without_condor_q_and_bad_logs_are_shown_in_status_and_are_not_fatal(daemon, log, folder):
    append(log, whole_life())
    (folder / "notes.txt").write_text("Dear diary,\nnothing ran today.\n" * 50)
    await daemon.start(log, folder / "notes.txt", folder / "later.log")
    if (await daemon.client.refresh()).sources[0].status == "up":
        pytest.skip("needs a machine without HTCondor")

    status, jobs = await daemon.cli("status"), await daemon.cli("jobs")

    assert status.code == 0
    assert "local: condor_q is not on this host's PATH" in status.stdout and "--poll-interval off" in status.stdout
    assert "notes.txt: not a user log" in status.stdout and "later.log: waiting" in status.stdout
    assert "1 completed" in jobs.stdout and "may be out of date, as local is down" in jobs.stderr
    append(folder / "later.log", whole_life("2.0"))
    await daemon.reaches("2.0", "completed")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", [None, "runtime"])
async def test_with_no_flags_the_daemon_and_its_clients_agree_on_xdg_folders(folder, log, monkeypatch, runtime):
    if runtime:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder / runtime))
    (folder / ".config/jobtrail").mkdir(parents=True)
    (folder / ".config/jobtrail/jobtrail.toml").write_text('[sources.mine]\npoll_interval = "off"\n')
    socket = folder / (runtime or ".local/state") / "jobtrail/jobtrail.sock"
    append(log, whole_life())
    process = await asyncio.create_subprocess_exec(JOBTRAIL, "run", log)

    async def listed():
        return socket.exists() and (await jobtrail("jobs", "--json")).records

    try:
        [job] = await eventually(listed, 60)
    finally:
        process.terminate()
        await process.wait()
    assert job["source"] == "mine" and (folder / ".local/state/jobtrail/jobtrail.db").exists()


@pytest.mark.slow
async def test_without_a_terminal_the_demo_ends_by_itself_and_leaves_nothing(folder):
    (folder / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(folder / "tmp"), "JOBTRAIL_SOCKET": str(folder / "real.sock")}

    result = await jobtrail("demo", env=env)

    assert (result.code, result.stderr) == (0, "")
    shown = ["over memory limit", "again with 128 MiB", "12 completed, 4 failed", "since succeeded", "with mass=900"]
    assert [words for words in shown if words not in result.stdout] == []
    assert [path.name for path in folder.rglob("*")] == ["tmp"]
