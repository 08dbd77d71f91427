"""What the daemon tells systemd, and takes from it, with the test in systemd's place."""

import asyncio
import contextlib
import os
import signal
import socket
import sqlite3
import sys

import pytest

from monitor import Client
from monitor.model import locations
from tests.support.api import after_running, assert_refused, jsonl_sink, lives, logs_only
from tests.support.daemon import JOBTRAIL, eventually, run_command
from tests.support.logs import append, execute, submit, whole_life
from tests.support.pool import free_port
from tests.support.sources import is_down, source

# As systemd passes a socket: at 3, for this very process.
PASS_STDIN = "sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "sh"


async def test_it_is_ready_only_once_the_socket_answers_and_says_when_it_stops(daemon, log, notifications):
    starting = asyncio.create_task(daemon.follow(log))

    await eventually(lambda: "READY=1" in notifications.lines, pause=0)
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(str(daemon.socket))
    await starting
    await daemon.stop()

    assert "STOPPING=1" in notifications.lines


async def test_the_status_line_counts_jobs_and_names_what_is_down(daemon, log, folder, notifications):
    append(log, whole_life("1.0"), submit("2.0"), submit("2.1"), execute("2.1"))
    far = source("far", ssh=f"127.0.0.1:{free_port()}")

    await daemon.start_with(logs_only(log) + far + jsonl_sink("/dev/null/out"))

    await notifications.status_is("3 jobs: 1 idle, 1 running, 1 completed; source far is down; sink archive is failing")


async def test_each_reload_is_answered_in_the_file_that_the_unit_names(daemon, log, folder):
    daemon.env["JOBTRAIL_RELOAD_ANSWER"] = str(answer := folder / "runtime/reloaded")
    await daemon.start_with(logs_only(log))

    async def reload(config):
        answer.unlink(missing_ok=True)
        (folder / "jobtrail.toml").write_text(config)
        daemon.process.send_signal(signal.SIGHUP)
        await eventually(answer.exists)
        return answer.read_text()

    assert "Did you mean" in await reload("[sink.archive]")
    assert await reload(logs_only(log) + jsonl_sink(folder / "out.jsonl")) == ""
    assert [sink.name for sink in (await daemon.client.health()).sinks] == ["archive"]


@pytest.mark.slow
async def test_the_watchdog_is_fed_through_what_a_restart_would_not_mend(daemon, log, folder, schedd, notifications):
    schedd.script("condor_q", "sleep 100")
    await daemon.start_with(logs_only(log) + source("hung") + source("far", ssh=f"127.0.0.1:{free_port()}"))
    await is_down(daemon, "far")
    await eventually(lambda: schedd.calls)
    await notifications.fed_again()

    # A lock stalls the store as a full disk does.
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "jobtrail.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        append(log, lives(10))
        await eventually(lambda: any("the store can't be written" in line for line in notifications.lines))
        await notifications.fed_again()


@pytest.mark.slow
async def test_the_watchdog_starves_when_a_tracker_is_stuck_though_the_socket_answers(daemon, log, notifications):
    daemon.prefix = after_running(
        "import asyncio\nfrom monitor.store.database import Database\nbegin = Database.begin_commit\n"
        "async def stuck(self, writes, events=()):\n"
        "    if events: print('stuck', flush=True); await asyncio.Future()\n"
        "    return await begin(self, writes)\n"
        "Database.begin_commit = stuck"
    )
    await daemon.follow(log)
    await notifications.fed_again()

    append(log, submit())
    await eventually(lambda: "stuck" in daemon.output)
    await daemon.client.health()
    before = notifications.feeds
    # That nothing happens can only be shown by waiting: this is ten feeds.
    await asyncio.sleep(2)

    assert notifications.feeds <= before + 1
    assert await daemon.client.health()


async def test_commands_that_it_runs_get_none_of_systemds_variables(daemon, folder, schedd, notifications):
    schedd.script("condor_q", f"env >{folder}/env.new; mv {folder}/env.new {folder}/env")
    await daemon.start()

    await eventually((folder / "env").exists)

    assert "NOTIFY_SOCKET" not in (folder / "env").read_text() and "WATCHDOG" not in (folder / "env").read_text()


@pytest.fixture
def passed(folder):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(folder / "passed.sock"))
        listener.listen()
        yield listener


@pytest.mark.slow
async def test_no_request_fails_across_restarts_on_a_passed_socket(passed, log, daemon):
    answers = []

    async def keep_asking():
        while True:
            async with Client(passed.getsockname()) as client:
                answers.append(await client.health())

    async with asyncio.TaskGroup() as tasks:
        asking = tasks.create_task(keep_asking())
        for _ in range(3):
            answers.clear()
            command = *PASS_STDIN, JOBTRAIL, "run", log, "--poll-interval", "off"
            daemon.process = await asyncio.create_subprocess_exec(*command, stdin=passed)
            await eventually(lambda: len(answers) > 20)
            assert await daemon.stop() == 0
        asking.cancel()


async def test_a_refused_config_turns_waiting_clients_away(passed, folder):
    (folder / "c.toml").write_text("nonsense")
    reader, writer = await asyncio.open_unix_connection(passed.getsockname())

    process = await asyncio.create_subprocess_exec(
        *PASS_STDIN, JOBTRAIL, "run", "--config", folder / "c.toml", stdin=passed
    )

    assert await process.wait() == 2
    assert await asyncio.wait_for(reader.read(), 30) == b""
    writer.close()


async def test_a_passed_tcp_socket_is_refused():
    code = "import os, socket, sys; s = socket.create_server(('127.0.0.1', 0)); os.dup2(s.fileno(), 0); "
    code += "os.execvp('sh', sys.argv[1:])"

    assert_refused(await run_command(sys.executable, "-c", code, *PASS_STDIN, JOBTRAIL, "run"), 2, "ListenStream")


def test_a_client_takes_its_users_daemon_else_the_systems(folder, monkeypatch, passed):
    monkeypatch.setattr(locations, "_SYSTEM_SOCKET", system := folder / "passed.sock")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(folder))
    assert locations.client_socket() == system

    for own in (folder / "jobtrail/jobtrail.sock", folder / ".local/state/jobtrail/jobtrail.sock"):
        own.parent.mkdir(parents=True)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(own))
            listener.listen()
            assert locations.client_socket() == own
        # As after kill -9.
        assert own.exists() and locations.client_socket() == system


async def test_a_journal_stream_that_is_not_our_stderr_changes_nothing(daemon, log):
    daemon.env["JOURNAL_STREAM"] = f"{os.stat('/').st_dev}:1"

    await daemon.follow(log)
    await daemon.stop(signal.SIGINT)

    assert "[info" in daemon.output and "\x1b" not in daemon.output
