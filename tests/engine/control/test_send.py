"""`submit --send`, to the local back end on a host that is reached by SSH."""

import asyncio
import os

import pytest

from monitor.client.sending import PIECE_BYTES
from tests.support.daemon import jobtrail

pytestmark = pytest.mark.slow


def tree(folder):
    """Returns the names of all that is in a folder, but for the files of submissions."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if "/.jobtrail/" not in f"{path}/")


async def test_files_replace_files_and_folders_merge(workstation):
    laptop, work = workstation.laptop, workstation.home / "work"
    (laptop / "data" / "deep").mkdir(parents=True)
    odd = ["-rf", ".hidden", "a\nb $(x) 'q'", os.fsdecode(b"caf\xe9"), "long" * 50]
    for name in [*odd, "old", "link", "deep/x"]:
        (laptop / "data" / name).write_text("new")
    (laptop / "outside").write_text("followed")
    (laptop / "data" / "pointer").symlink_to("../outside")
    (laptop / "data" / "deep").chmod(0o555)
    (work / "data").mkdir(parents=True)
    for path in (work / "data" / "old", work / "data" / "kept", workstation.home / "victim"):
        path.write_text("old")
    (work / "data" / "link").symlink_to(workstation.home / "victim")

    await workstation.client.submit("true", send=[laptop / "data"], workdir="work")

    sent = {name: (work / "data" / name).read_text() for name in [*odd, "old", "link", "deep/x", "kept", "pointer"]}
    assert sent == dict.fromkeys(sent, "new") | {"kept": "old", "pointer": "followed"}
    assert (workstation.home / "victim").read_text() == "old"
    assert sorted(os.listdir(work)) == [".jobtrail", "data"]


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda path: path.symlink_to("../elsewhere"), "data is a link"),
        (lambda path: path.touch(), "data is a file"),
        (lambda path: (path / "x").mkdir(parents=True), "data/x is a folder"),
    ],
)
async def test_nothing_is_put_in_place_if_something_is_in_the_way(workstation, make, problem):
    laptop, home = workstation.laptop, workstation.home
    for folder in (laptop / "data", home / "work", home / "elsewhere"):
        folder.mkdir()
    (laptop / "a").touch()
    (laptop / "data" / "x").touch()
    make(home / "work" / "data")
    before = tree(home / "work")
    with pytest.raises(ValueError, match=problem):
        await workstation.client.submit("true", send=[laptop / "a", laptop / "data"], workdir="~/work")
    assert (tree(home / "work"), tree(home / "elsewhere")) == (before, [])
    assert not await workstation.daemon.jobs()


async def test_mistakes_are_refused_before_anything_is_sent(workstation):
    laptop = workstation.laptop
    for folder in ("one", "two", "loop", "broken"):
        (laptop / folder).mkdir()
        (laptop / folder / "x").touch()
    (laptop / "loop" / "up").symlink_to(".")
    (laptop / "broken" / "link").symlink_to("nowhere")
    os.mkfifo(laptop / "pipe")
    for arguments, problem in {
        "--send one --send absent -- true": "absent: No such file",
        "--send one/x --send two/x -- true": "each would be x",
        "--send loop -- true": "a link to a folder that holds it",
        "--send broken -- true": "link: No such file",
        "--send pipe -- true": "neither a file nor a folder",
        "--send one/x -- ./one/x": "./one/x would not be in the job's new folder",
        "--send one --count 0 -- true": "--count must be at least 1",
        "--send one --key ../up -- true": "A key is",
        "--send one --workdir /dev/null/x -- true": "Can't work in /dev/null/x",
    }.items():
        done = await jobtrail("submit", "--socket", workstation.daemon.socket, *arguments.split(), cwd=laptop)
        assert done.code == 2 and problem in done.stderr, done
    await workstation.start("read_only = true")
    with pytest.raises(PermissionError, match="read-only"):
        await workstation.client.submit("true", send=laptop / "one")
    assert not (workstation.home / "jobtrail-jobs").exists()


async def test_a_used_key_sends_nothing_again(workstation):
    (file := workstation.laptop / "x").write_text("first")
    first = await workstation.client.submit("true", send=file, key="k")
    file.write_text("second")
    assert (await workstation.client.submit("true", send=file, key="k")).ids == first.ids
    assert (workstation.home / "jobtrail-jobs" / "k" / "x").read_text() == "first"


async def test_what_a_killed_client_left_is_deleted_a_day_later(workstation):
    work = workstation.home / "work"
    for name in (".jobtrail-send-old", ".jobtrail-send-new"):
        (work / name).mkdir(parents=True)
        (work / name / "archive").touch()
    os.utime(work / ".jobtrail-send-old" / "archive", (0, 0))
    (workstation.laptop / "x").touch()
    await workstation.client.submit("true", send=workstation.laptop / "x", workdir="work")
    assert sorted(os.listdir(work)) == [".jobtrail", ".jobtrail-send-new", "x"]


async def test_a_file_that_changes_on_the_way_is_not_put_in_place(workstation):
    (file := workstation.laptop / "x").write_bytes(bytes(4 * PIECE_BYTES))
    with pytest.raises(ValueError, match="changed while it was being sent"):
        await workstation.client.submit("true", send=file, workdir="work", on_progress=lambda _: os.truncate(file, 9))
    assert not os.listdir(workstation.home / "work")


async def test_a_send_outlasts_a_lost_connection_and_a_killed_daemon(workstation, ssh_server):
    (file := workstation.laptop / "x").write_bytes(data := os.urandom(5 * PIECE_BYTES))
    is_midway = asyncio.Event()

    def on_progress(progress):
        if progress.done_bytes == PIECE_BYTES:
            ssh_server.connections[-1].abort()
        if progress.done_bytes == 3 * PIECE_BYTES:
            workstation.daemon.process.kill()
            is_midway.set()

    sending = asyncio.create_task(workstation.client.submit("true", send=file, workdir="work", on_progress=on_progress))
    await is_midway.wait()
    assert not (workstation.home / "work" / "x").exists()
    await workstation.daemon.process.wait()
    await workstation.daemon.start()
    await sending
    assert (workstation.home / "work" / "x").read_bytes() == data


async def test_on_this_machine_a_file_in_place_is_left_alone_and_none_there_is_replaced(daemon, folder):
    await daemon.start("--scheduler", "local")
    for name in ("here", "other"):
        (folder / name).mkdir()
        (folder / name / "x").write_text(name)
    inode = (folder / "here" / "x").stat().st_ino
    for key, path in {"a": ".", "b": "../other/x"}.items():
        arguments = "--socket", daemon.socket, "--key", key, "--send", path, "--wait", "--", "cp", "x", "seen"
        done = await jobtrail("submit", *arguments, cwd=folder / "here")
        assert done.code == 0, done
    assert (folder / "here" / "x").stat().st_ino == inode
    assert [(folder / name / "seen").read_text() for name in ("here", "jobtrail-jobs/b")] == ["here", "other"]
