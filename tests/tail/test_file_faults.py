"""The real daemon, while things happen to its logs."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.support.daemon import assert_unbroken, eventually
from tests.support.file_faults import FAULTS, padding
from tests.support.logs import append, event, execute, held, released, submit, terminated, whole_life

STORY = ["idle", "running", "held", "idle", "running", "completed"]
# Root reads any file, unless it gives up these.
AS_A_USER = ("setpriv", "--bounding-set=-dac_override,-dac_read_search") if os.geteuid() == 0 else ()


async def problems(daemon):
    await daemon.client.refresh()
    return {problem.path: problem.problem for problem in (await daemon.source()).problems}


@pytest.mark.slow
@pytest.mark.parametrize("given_as", ["names", "a folder"])
@pytest.mark.parametrize("state", ["up", "down"])
async def test_no_event_is_lost_or_repeated_whatever_happens_to_the_file(daemon, folder, host, state, given_as):
    logs = {fault: (f"{n}.0", folder / "logs" / fault.__name__ / "job.log") for n, fault in enumerate(FAULTS, 1)}
    for job, log in logs.values():
        log.parent.mkdir(parents=True)
        append(log, submit(job), execute(job), padding(600))
    await daemon.follow(*host, *([log for _, log in logs.values()] if given_as == "names" else [folder / "logs"]))
    assert len(await daemon.events()) == 2 * len(FAULTS)

    if state == "down":
        await daemon.kill()
    for fault, (job, log) in logs.items():
        fault(log, [held(job, 5), released(job, 8)], [execute(job, 9), terminated(job, 10)])
    if state == "down":
        await daemon.start()
    for job, _ in logs.values():
        await daemon.reaches(job, "completed")
    await daemon.client.refresh()
    stories = {fault.__name__: await daemon.statuses(job) for fault, (job, _) in logs.items()}
    assert stories == dict.fromkeys(stories, STORY)

    await daemon.stop()
    await daemon.start()
    await daemon.client.refresh()
    events = await daemon.events()
    assert_unbroken(events)
    assert len(events) == len(STORY) * len(FAULTS)


@pytest.mark.slow
@pytest.mark.parametrize("state", ["up", "down"])
async def test_an_unreadable_log_is_shown_and_then_read_on_from_where_it_was(daemon, folder, ssh_server, host, state):
    closed_file, in_closed_folder = folder / "job.log", folder / "closed" / "job.log"
    in_closed_folder.parent.mkdir()
    logs = {"1.0": closed_file, "2.0": in_closed_folder}
    for job, log in logs.items():
        append(log, submit(job), execute(job))
    daemon.prefix = AS_A_USER
    if AS_A_USER:
        login_shell = folder / "ssh" / "shell"
        login_shell.write_text(f'#!/bin/sh\nexec {" ".join(AS_A_USER)} sh "$@"\n')
        login_shell.chmod(0o755)
        ssh_server.shell = str(login_shell)
    await daemon.follow(*host, *logs.values())

    if state == "down":
        await daemon.kill()
    with open(closed_file, "ab") as first, open(in_closed_folder, "ab") as second:
        closed_file.chmod(0)
        in_closed_folder.parent.chmod(0)
        first.write(held("1.0") + released("1.0"))
        second.write(held("2.0") + released("2.0"))
    if state == "down":
        await daemon.start()
    shown = await problems(daemon)
    assert shown[str(closed_file)] == "unreadable: Permission denied"
    assert "its folder is closed" in shown[str(in_closed_folder)]
    assert "Permission denied" in (await daemon.cli("status")).stdout
    assert ((await daemon.source()).unread_bytes, len(await daemon.events())) == (len(held() + released()), 4)

    closed_file.chmod(0o644)
    in_closed_folder.parent.chmod(0o755)
    for job, log in logs.items():
        append(log, execute(job, 9), terminated(job))
        await daemon.reaches(job, "completed")
        assert await daemon.statuses(job) == STORY
    assert await problems(daemon) == {}
    assert daemon.output.count("can't read a log") == 1


@pytest.mark.slow
async def test_damage_is_logged_once_with_file_and_offset_and_counted_across_rotation_and_restart(daemon, folder, host):
    log = folder / "job.log"
    append(log, submit(), b"\0" * 300, execute(), event(99, "New"))
    await daemon.follow(*host, log)
    await daemon.kill()
    append(log, held()[:-4], released())
    log.rename(f"{log}.old")
    append(log, execute(at=9), terminated())
    await daemon.start()
    await daemon.reaches("1.0", "completed")
    assert await daemon.statuses("1.0") == STORY
    assert (await daemon.source()).damaged_events == 3
    reports = [line for line in daemon.output.splitlines() if "damage in a log" in line]
    assert len(reports) == 3
    assert str(log) in reports[0] and str(len(submit())) in reports[0].partition("offset")[2]


async def test_only_regular_files_are_read(daemon, folder, host):
    pipe, becomes_a_pipe, log = folder / "pipe.log", folder / "first.log", folder / "job.log"
    os.mkfifo(pipe)
    (folder / "zero.log").symlink_to("/dev/zero")
    (folder / "loop.log").symlink_to("loop.log")
    (folder / "notes.log").write_text("Dear diary,\n")
    append(becomes_a_pipe, submit("2.0"))
    # Bytes in a pipe are gone once anyone has read them.
    with open(os.open(pipe, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as both_ends:
        both_ends.write(whole_life("3.0"))
        await daemon.follow(*host, folder, *folder.glob("*.log"))
        becomes_a_pipe.unlink()
        os.mkfifo(becomes_a_pipe)
        append(log, whole_life("1.0"))
        await daemon.reaches("1.0", "completed")
        shown = await problems(daemon)
        assert both_ends.read() == whole_life("3.0")
    assert {os.path.basename(path): problem.partition(":")[0] for path, problem in shown.items()} == {
        "pipe.log": "not a regular file",
        "first.log": "not a regular file",
        "zero.log": "not a regular file",
        "loop.log": "waiting for it",
        "notes.log": "not a user log",
    }
    assert (await daemon.jobs()).keys() == {"1.0", "2.0"}


async def test_a_write_that_inotify_does_not_tell_of_is_found(daemon, folder):
    log, elsewhere = folder / "logs" / "job.log", folder / "other name"
    log.parent.mkdir()
    append(log, submit())
    os.link(log, elsewhere)
    await daemon.follow(log)
    # Like another NFS client's write, this makes no event in the log's own folder.
    append(elsewhere, execute(), terminated())
    await daemon.reaches("1.0", "completed")
    assert await daemon.statuses("1.0") == ["idle", "running", "completed"]


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["max_inotify_watches", "max_inotify_instances"])
async def test_logs_are_followed_when_inotify_has_run_out(daemon, folder, limit):
    # The limits under /proc/sys/user are the namespace's own.
    daemon.prefix = ("unshare", "-Ur", "sh", "-ec", f'echo 0 >/proc/sys/user/{limit}; exec "$@"', "sh")
    if not shutil.which("unshare") or subprocess.run([*daemon.prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs user namespaces")
    log = folder / "job.log"
    append(log, submit())
    await daemon.follow(log)
    append(log, execute())
    log.rename(f"{log}.old")
    append(log, terminated())
    await daemon.reaches("1.0", "completed")
    assert await daemon.statuses("1.0") == ["idle", "running", "completed"]


@pytest.mark.slow
async def test_nothing_is_lost_when_the_inotify_queue_overflows(daemon, folder):
    log, noise = folder / "logs" / "job.log", [folder / "logs" / name for name in "ab"]
    log.parent.mkdir()
    append(log, submit())
    await daemon.follow(log)
    await eventually(lambda: "inotify wd" in subprocess.getoutput(f"cat /proc/{daemon.process.pid}/fdinfo/*"))
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        # The default queue holds 16,384 events, and merges neighbours that are alike.
        for path in noise * 10_000:
            append(path, b"x")
        append(log, terminated())
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    await daemon.reaches("1.0", "completed")
    assert await daemon.statuses("1.0") == ["idle", "completed"]
