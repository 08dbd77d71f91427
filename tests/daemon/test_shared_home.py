"""Login nodes that share a home, and between which no lock reaches."""

import asyncio
import os
import socket

import pytest
from click.testing import CliRunner

from monitor.cli import main
from monitor.daemon import owner_file
from monitor.model import locations
from monitor.model.errors import UsageError
from tests.support.api import assert_refused, needs_root
from tests.support.daemon import JOBTRAIL, eventually, run_command
from tests.support.logs import append, whole_life
from tests.support.programs import need


@pytest.fixture
def log_in_to(monkeypatch):
    """Gives this process another host's name."""
    return lambda name: monkeypatch.setattr(socket, "gethostname", lambda: name)


@pytest.fixture
def owner(embedded, monkeypatch):
    """The owner file of the embedded daemon's store, which is in the default place."""
    monkeypatch.setattr(owner_file, "TOUCH_SECONDS", 0.05)
    embedded.state_dir = locations.state_dir()
    embedded.state_dir.mkdir(parents=True)
    return embedded.state_dir / "jobtrail.owner"


async def command(*arguments):
    """Runs a command in this process, so that it sees the host name that the test has set."""
    return await asyncio.to_thread(CliRunner().invoke, main, list(map(str, arguments)))


async def refusal(embedded, log):
    with pytest.raises(UsageError) as caught:
        await embedded.follow(log)
    embedded.task = None
    return str(caught.value)


async def test_the_store_names_its_host_until_a_clean_stop_lets_any_host_go_next(embedded, owner, log, log_in_to):
    append(log, whole_life())
    for host in ("login1", "login2"):
        log_in_to(host)
        await embedded.follow(log)
        assert owner.read_text() == f"{host}\n"
        assert await embedded.statuses("1.0") == ["idle", "running", "completed"]
        await embedded.stop()
        assert not owner.exists() and not locations.socket_owner_file(embedded.socket).exists()


@pytest.mark.parametrize(
    ("killed_on", "started_on"), [("login1", "login1"), ("login1", "LOGIN1.a.org"), ("login1.a.org", "login1")]
)
async def test_the_same_host_starts_again_after_a_kill(embedded, owner, log, log_in_to, killed_on, started_on):
    owner.write_text(f"{killed_on}\n")
    log_in_to(started_on)

    await embedded.follow(log)
    await embedded.stop()

    assert not owner.exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("login2\n", "take-over login2"),
        ("login10\n", "take-over login10"),
        ("login1.b.org\n", "take-over login1.b.org"),
        ("", "names no host"),
        # The start of "login10".
        ("login1", "names no host"),
        ("\x1b[2J\n", "names no host"),
    ],
)
async def test_no_other_host_opens_the_store(embedded, owner, log, log_in_to, folder, text, words):
    owner.write_text(text)
    log_in_to("login1.a.org")

    assert words in await refusal(embedded, log)
    for name in ("backup", "restore"):
        result = await command(name, folder / "backup.db")
        assert result.exit_code == 2 and words in result.output

    assert list(embedded.state_dir.iterdir()) == [owner] and owner.read_text() == text


async def test_another_hosts_socket_is_not_taken_for_stale(embedded, log, log_in_to):
    embedded.socket.parent.mkdir()
    with socket.socket(socket.AF_UNIX) as unreachable:
        unreachable.bind(os.fspath(embedded.socket))
    locations.socket_owner_file(embedded.socket).write_text("login1\n")
    log_in_to("login2")

    assert f"on login1 is using {embedded.socket}" in await refusal(embedded, log)
    assert embedded.socket.exists()
    assert "runs on login1" in locations.daemon_elsewhere(embedded.socket)


async def test_a_client_is_told_the_host_only_if_it_is_another(embedded, owner, log, log_in_to):
    assert locations.daemon_elsewhere() is None
    log_in_to("login1")
    await embedded.follow(log)
    assert locations.daemon_elsewhere() is None

    log_in_to("login2")

    assert "runs on login1" in locations.daemon_elsewhere() and "ssh login1" in locations.daemon_elsewhere()


@pytest.mark.parametrize(("text", "named"), [("login1.a.org\n", ["login1"]), ("", [])])
async def test_a_take_over_frees_the_store_and_the_socket(embedded, owner, log, log_in_to, text, named):
    embedded.socket.parent.mkdir()
    for path in (owner, locations.socket_owner_file(embedded.socket)):
        path.write_text(text)
    log_in_to("login2")

    assert (await command("service", "take-over", *named, "--socket", embedded.socket)).exit_code == 0

    await embedded.follow(log)
    assert owner.read_text() == "login2\n"


@pytest.mark.parametrize("named", [["login3"], []])
async def test_a_take_over_must_name_the_right_host(owner, log_in_to, named):
    owner.write_text("login1\n")
    log_in_to("login2")

    result = await command("service", "take-over", *named)

    assert result.exit_code == 2 and "login1" in result.output and owner.exists()


async def test_a_take_over_is_refused_while_the_daemon_lives(embedded, owner, log, log_in_to, monkeypatch):
    monkeypatch.setattr(owner_file, "_TOUCHES_AWAITED", 600)
    log_in_to("login1")
    await embedded.follow(log)
    log_in_to("login2")
    # A new lock file stands for a lock that does not reach the other node.
    (embedded.state_dir / "jobtrail.lock").unlink()

    result = await command("service", "take-over", "login1")

    assert result.exit_code == 2 and "login1 is still running" in result.output and owner.exists()


async def test_a_daemon_whose_store_was_taken_over_stops_and_leaves_the_new_owner(embedded, owner, log):
    await embedded.follow(log)

    owner.write_text("another-host\n")

    task, embedded.task = embedded.task, None
    await eventually(task.done)
    assert "taken over" in str(task.exception().exceptions[0])
    assert owner.read_text() == "another-host\n"


@pytest.mark.parametrize(
    ("host", "running_on", "patterns"),
    [
        ("login1", None, ["login1", "login1.*"]),
        ("login1.a.org", None, ["login1", "login1.a.org"]),
        ("login2", "login1", ["login1", "login1.*"]),
    ],
)
async def test_the_user_units_are_tied_to_the_daemons_host(folder, owner, log_in_to, host, running_on, patterns):
    log_in_to(host)
    if running_on:
        owner.write_text(f"{running_on}\n")
    umask = os.umask(0o077)

    result = await command("service", "install", "--user")

    os.umask(umask)
    assert f"only on {running_on or host}" in result.output
    for name in ("jobtrail.service", "jobtrail.socket"):
        lines = (folder / ".config/systemd/user" / name).read_text().splitlines()
        assert [line for line in lines if line.startswith("Condition")] == [f"ConditionHost=|{p}" for p in patterns]


def on_host(name):
    """A prefix that runs a command in a UTS namespace with this host name."""
    return "unshare", "--uts", "sh", "-c", f'hostname {name} && exec "$@"', "sh"


@pytest.mark.real
@needs_root
async def test_a_daemon_moves_between_real_host_names_only_by_a_take_over(daemon, log):
    append(log, whole_life())
    daemon.state_dir, daemon.prefix = locations.state_dir(), on_host("login1")
    await daemon.follow(log)
    await daemon.kill()
    await daemon.start()
    await daemon.kill()

    on_login2 = *on_host("login2"), JOBTRAIL
    assert_refused(await run_command(*on_login2, "run", "--poll-interval", "off"), 2, "on login1")
    assert (await run_command(*on_login2, "service", "take-over", "login1", "--socket", daemon.socket)).code == 0

    daemon.prefix = on_host("login2")
    await daemon.start()
    assert await daemon.statuses("1.0") == ["idle", "running", "completed"]


@pytest.mark.real
@needs_root
@pytest.mark.parametrize(("host", "holds"), [("login1", True), ("login1.a.org", True), ("login10", False)])
async def test_systemd_starts_the_user_unit_only_on_its_host(folder, host, holds):
    need("systemd-analyze")
    await run_command(*on_host("login1"), JOBTRAIL, "service", "install", "--user")
    lines = (folder / ".config/systemd/user/jobtrail.service").read_text().splitlines()
    conditions = [line for line in lines if line.startswith("Condition")]

    result = await run_command(*on_host(host), "systemd-analyze", "condition", *conditions)

    assert conditions and (result.code == 0) == holds


@pytest.fixture
async def small_disk(daemon):
    """The daemon's state folder, on a file system of its own with little room and few inodes."""
    daemon.state_dir.mkdir()
    mounted = await run_command("mount", "-t", "tmpfs", "-o", "size=4m,nr_inodes=20", "tmpfs", daemon.state_dir)
    assert mounted.code == 0, mounted.stderr
    yield daemon.state_dir
    await daemon.stop()
    await run_command("umount", daemon.state_dir)


@pytest.mark.real
@needs_root
async def test_on_a_full_disk_the_owner_file_still_names_its_host(small_disk):
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(5 << 20))
    owner = owner_file.OwnerFile.of_store(small_disk)

    owner.acquire()

    assert locations.owner_host(small_disk / "jobtrail.owner") == socket.gethostname() and owner.touch()
    owner.release()
    assert os.listdir(small_disk) == ["filler"]


@pytest.mark.real
@needs_root
async def test_with_no_room_for_an_owner_file_the_socket_says_so_until_there_is(daemon, small_disk, log):
    (small_disk / "jobtrail.lock").touch()
    with pytest.raises(OSError, match="No space"):
        for number in range(20):
            (small_disk / f"filler{number}").touch()

    starting = asyncio.create_task(daemon.follow(log))

    async def names_the_cause():
        return "No space left" in (await daemon.cli("status")).stderr

    await eventually(names_the_cause)
    for filler in small_disk.glob("filler*"):
        filler.unlink()
    await starting
