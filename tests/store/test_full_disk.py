"""A small file system that is really full: the daemon says so, loses nothing, and goes on when there is room."""

import asyncio
import contextlib
import subprocess

import pytest

from tests.support.api import assert_refused, delivered, health_is, jsonl_sink, lines_of, lives, logs_only, needs_root
from tests.support.daemon import assert_unbroken, eventually
from tests.support.logs import append

pytestmark = needs_root


class Disk:
    def __init__(self, path):
        self.path = path

    def fill(self, leaving=0):
        with open(self.path / "ballast", "ab", buffering=0) as ballast:
            with contextlib.suppress(OSError):
                while True:
                    ballast.write(bytes(4096))
            ballast.truncate(ballast.tell() - leaving)

    def make_room(self):
        (self.path / "ballast").unlink()


@pytest.fixture
async def disk(folder, daemon):
    path = folder / "disk"
    path.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", path], capture_output=True, text=True)
    if mount.returncode:
        pytest.skip(f"can't mount a tmpfs: {mount.stderr}")
    yield Disk(path)
    try:
        await daemon.stop()
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)


async def _says_disk_is_full(daemon):
    status = await daemon.cli("status")
    return "disk is full" in status.stdout + status.stderr


async def test_a_full_disk_stalls_the_store_while_the_socket_answers_and_says_so(daemon, disk, log, folder):
    daemon.state_dir = disk.path / "state"
    append(log, lives(10))
    await daemon.start_with(logs_only(log) + jsonl_sink(folder / "events.jsonl"))
    await delivered(daemon, 30)

    disk.fill(leaving=20_000)
    append(log, lives(500, cluster=2))
    health = await health_is(daemon, lambda now: now.store_error)

    assert "disk is full" in health.store_error and health.last_seq == len(lines_of(folder / "events.jsonl")) == 30
    listed = await daemon.cli("jobs")
    assert "10 completed" in listed.stdout and "disk is full" in listed.stderr
    ended = await daemon.cli("wait", "1.0", "--timeout", "30")
    assert ended.code == 0 and "disk is full" in ended.stderr
    assert_refused(await daemon.cli("track", "more.log"), 3, "disk is full")
    disk.make_room()
    await delivered(daemon, 1530)
    assert (await daemon.client.health()).store_error is None
    assert_unbroken(await daemon.events())
    assert len(lines_of(folder / "events.jsonl")) == 1530
    assert daemon.output.count("store is stalled") == daemon.output.count("can be written again") == 1


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_a_daemon_that_ended_on_a_full_disk_waits_for_room_when_it_starts(daemon, disk, log, ending):
    daemon.state_dir = disk.path / "state"
    append(log, lives(10))
    await daemon.follow(log)
    disk.fill()
    append(log, lives(500, cluster=2))
    await health_is(daemon, lambda now: now.store_error)
    assert await getattr(daemon, ending)() in (0, None)
    disk.fill()

    starting = asyncio.create_task(daemon.start())
    await eventually(lambda: daemon.output.count("store is stalled") == 2)
    await eventually(lambda: _says_disk_is_full(daemon))
    if ending == "kill":
        assert "10 completed" in (await daemon.cli("jobs")).stdout
    disk.make_room()
    await starting

    await delivered(daemon, 1530)
    assert_unbroken(await daemon.events())


@pytest.mark.parametrize("room", [0, 45_000])
async def test_a_first_start_on_a_full_disk_waits_for_room(daemon, disk, log, room):
    daemon.state_dir = disk.path / "state"
    append(log, lives(10))
    disk.fill(leaving=room)

    starting = asyncio.create_task(daemon.start(log, "--poll-interval", "off"))
    await eventually(lambda: "store is stalled" in daemon.output or starting.done())
    await eventually(lambda: _says_disk_is_full(daemon))
    disk.make_room()
    await starting

    await delivered(daemon, 30)


async def test_a_sinks_full_disk_holds_up_only_that_sink_and_leaves_no_half_line(daemon, disk, log, folder):
    disk.fill(leaving=10_000)
    append(log, lives(100))
    sinks = jsonl_sink(disk.path / "events.jsonl", "cramped") + jsonl_sink(folder / "events.jsonl", "roomy")
    await daemon.start_with(logs_only(log) + sinks)

    health = await health_is(daemon, lambda now: now.sinks[0].last_error and now.sinks[1].lag == 0)

    assert "No space left" in health.sinks[0].last_error and health.sinks[0].lag == 300
    assert not (disk.path / "events.jsonl").read_bytes().endswith(b"\n")
    disk.make_room()
    await delivered(daemon, 300)
    assert (disk.path / "events.jsonl").read_bytes() == (folder / "events.jsonl").read_bytes()


async def test_a_full_disk_under_stderr_costs_only_log_lines(daemon, disk, log):
    disk.fill()
    daemon.prefix = "sh", "-c", f'exec "$@" 2>>{disk.path}/stderr', "sh"
    append(log, lives(100))
    await daemon.start_with(logs_only(log) + '[sinks.diary]\ntype = "log"\n')
    await delivered(daemon, 300)

    disk.make_room()
    append(log, lives(1, cluster=2))
    await delivered(daemon, 303)

    assert ["job=2.0" in line for line in (disk.path / "stderr").read_text().splitlines()] == [True] * 3
    disk.fill()
    append(log, lives(100, cluster=3))
    await delivered(daemon, 603)
    assert await daemon.stop() == 0
