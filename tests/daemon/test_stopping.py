"""However the daemon ends, nothing is lost or repeated, and it can start again."""

import asyncio
import fcntl
import os
import random
import signal
import socket
import stat
import subprocess
import termios

import pytest
from msgspec import json

from monitor import Event
from tests.support.api import after_running, assert_refused, delivered, jsonl_sink, lives, logs_only
from tests.support.daemon import JOBTRAIL, assert_unbroken, eventually, jobtrail, run_command
from tests.support.logs import append, execute, now, submit, terminated, whole_life

# The promise is 5 s, and the daemon's own deadline is 4. Without that deadline these tests would wait for ever.
PATIENCE = 20


def archived(path):
    return [json.decode(line, type=Event) for line in path.read_bytes().splitlines()]


@pytest.mark.slow
async def test_a_restart_repeats_nothing_and_reports_what_happened_meanwhile(daemon, log):
    append(log, whole_life("1.0"), submit("2.0"))
    await daemon.follow(log)
    before = await daemon.events()

    assert await daemon.stop(signal.SIGINT) == 0
    assert not daemon.socket.exists()
    append(log, execute("2.0", now()), terminated("2.0", now()))
    await daemon.follow(log)

    after = await daemon.events()
    assert after[:4] == before
    assert [(event.job, event.to, event.backfill) for event in after[4:]] == [
        ("2.0", "running", False),
        ("2.0", "completed", False),
    ]


@pytest.mark.slow
async def test_after_kills_at_any_moment_each_transition_is_stored_once_and_archived_once(daemon, log, folder):
    chance, archive = random.Random(1), folder / "events.jsonl"
    text, kills, received = lives(2000), 8, []
    # In pieces that end in the middle of events.
    cuts = [0, *sorted(chance.sample(range(len(text)), kills - 1)), len(text)]
    await daemon.start_with(logs_only(log) + jsonl_sink(archive))

    async def subscribe():
        async for event in daemon.client.subscribe():
            received.append(event)

    subscriber = asyncio.create_task(subscribe())
    for kill in range(kills):
        append(log, text[cuts[kill] : cuts[kill + 1]])
        # A subscription resumes only once it has been connected.
        await eventually(lambda: received, pause=0)
        if kill % 2:
            # Just as the sink writes, which is before its cursor is stored.
            size = archive.stat().st_size if archive.exists() else 0
            await eventually(lambda size=size: archive.exists() and archive.stat().st_size != size, pause=0)
        else:
            await asyncio.sleep(chance.uniform(0, 0.1))
        await daemon.kill()
        await daemon.start()
    await delivered(daemon, 6000)
    await eventually(lambda: len(received) >= 6000)
    subscriber.cancel()

    events = await daemon.events()
    assert_unbroken(events)
    assert archived(archive) == events
    assert received == events, "what was received before a kill was already durable"
    assert (await daemon.client.summary()).counts == {"completed": 2000}


@pytest.mark.slow
async def test_a_kill_while_the_store_is_first_made_does_not_spoil_it(daemon, log):
    append(log, whole_life())
    for name in ("jobtrail.db", "jobtrail.db-wal"):
        where = "--state-dir", daemon.state_dir, "--socket", daemon.socket
        process = await asyncio.create_subprocess_exec(JOBTRAIL, "run", log, "--poll-interval", "off", *where)
        try:
            await eventually((daemon.state_dir / name).exists, pause=0)
        finally:
            process.kill()
            await process.wait()

    await daemon.follow(log)

    assert await daemon.statuses("1.0") == ["idle", "running", "completed"]


@pytest.mark.slow
async def test_sigterm_in_a_big_catch_up_ends_it_cleanly_and_the_rest_is_read_later(daemon, log, folder):
    append(log, lives(20_000))
    await daemon.start_with(logs_only(log) + jsonl_sink(folder / "events.jsonl"))
    await eventually((folder / "events.jsonl").exists)

    assert await daemon.stop() == 0

    assert len(archived(folder / "events.jsonl")) < 60_000
    await daemon.start()
    await delivered(daemon, 60_000)
    assert [event.seq for event in archived(folder / "events.jsonl")] == list(range(1, 60_001))


@pytest.mark.slow
async def test_sigterm_ends_a_daemon_whose_loop_is_stuck_on_a_log_that_nobody_reads(daemon, log, folder):
    append(log, lives(500))
    (folder / "c.toml").write_text(logs_only(log) + '[sinks.diary]\ntype = "log"\n')
    command = JOBTRAIL, "run", "--config", folder / "c.toml", "--state-dir", daemon.state_dir, "--socket", daemon.socket
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:

        def is_full():
            unread = int.from_bytes(fcntl.ioctl(process.stderr, termios.FIONREAD, bytes(4)), "little")
            return unread > fcntl.fcntl(process.stderr, fcntl.F_GETPIPE_SZ) * 0.85

        try:
            await eventually(is_full)
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


# A disk that hangs, such as a dead NFS server, can't be had on demand.
HUNG_DISK = """
import os, threading
fsync = os.fsync
def hang(descriptor):
    if threading.current_thread() is threading.main_thread():
        return fsync(descriptor)
    print("hanging", flush=True)
    threading.Event().wait()
os.fsync = hang
"""
BUGGY_TRACKER = """
from monitor.engine.ingest.tracker import Tracker
read = Tracker.read
async def buggy(self, evidence, *more, **options):
    if any(getattr(seen, "job", None) == "13.0" for _, batch in evidence for seen in batch):
        raise OSError("a bug \\x1b[2J")
    await read(self, evidence, *more, **options)
Tracker.read = buggy
"""


@pytest.mark.slow
async def test_sigterm_ends_a_daemon_with_a_stuck_thread(daemon, log, folder):
    append(log, whole_life())
    daemon.prefix = after_running(HUNG_DISK)
    await daemon.start_with(logs_only(log) + jsonl_sink(folder / "events.jsonl"))
    await eventually(lambda: "hanging" in daemon.output)

    assert await asyncio.wait_for(daemon.stop(), PATIENCE) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bug", "words"),
    [
        (HUNG_DISK + BUGGY_TRACKER, r"OSError: a bug \x1b[2J"),
        ("from monitor.store import retention; retention.prune_events = None", "TypeError"),
        ("from monitor.sinks.delivery.sink_config import SinkConfig; del SinkConfig.takes", "AttributeError"),
    ],
    ids=["tracker, with a stuck thread too", "retention", "delivery"],
)
async def test_a_bug_in_a_task_ends_the_daemon_with_a_traceback_and_exit_1(log, folder, bug, words):
    append(log, whole_life())
    archive = folder / "events.jsonl"
    (folder / "c.toml").write_text('[daemon]\nretention = "2s"\n' + logs_only(log) + jsonl_sink(archive))

    running = asyncio.create_task(run_command(*after_running(bug), JOBTRAIL, "run", "--config", folder / "c.toml"))
    await eventually(lambda: running.done() or archive.exists())
    append(log, whole_life("13.0"))
    result = await running

    assert result.code == 1 and "Traceback" in result.stderr and words in result.stderr


async def test_a_second_daemon_is_refused_on_the_same_state_folder_or_socket(daemon, log, folder):
    await daemon.follow(log)
    run = "run", log, "--poll-interval", "off"

    same_state = await jobtrail(*run, "--state-dir", daemon.state_dir, "--socket", folder / "other.sock")
    same_socket = await jobtrail(*run, "--state-dir", folder / "other", "--socket", daemon.socket)

    assert_refused(same_state, 2, "already using", daemon.state_dir, "--state-dir")
    assert_refused(same_socket, 2, "already using", daemon.socket, "--socket")
    append(log, whole_life())
    await daemon.reaches("1.0", "completed")


async def test_a_stale_socket_is_no_daemon_and_is_not_in_the_way(daemon, log):
    await daemon.follow(log)
    await daemon.kill()
    assert stat.S_ISSOCK(daemon.socket.stat().st_mode)

    assert_refused(await daemon.cli("status"), 3, "No daemon")
    await daemon.start()

    assert (await daemon.cli("status")).code == 0


async def test_another_programs_live_socket_is_left_alone(folder, log):
    with socket.socket(socket.AF_UNIX) as theirs:
        theirs.bind(os.fspath(folder / "theirs.sock"))
        theirs.listen()

        result = await jobtrail("run", log, "--poll-interval", "off", "--socket", folder / "theirs.sock")

    assert_refused(result, 2, "Another program")
    assert (folder / "theirs.sock").exists()
