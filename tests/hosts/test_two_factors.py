"""A login that the real sshd allows only after a prompt, through the user's own `ssh`."""

import asyncio
import contextlib

import pytest

from monitor.hosts import ssh_login
from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import HostLost
from tests.support.daemon import eventually, run_command
from tests.support.sources import is_down, is_up, outages, pool_login, source


@pytest.fixture
def prompts(folder, monkeypatch):
    """A file with each prompt that was shown. The user answers correctly."""
    (folder / "askpass").write_text(f'#!/bin/sh\necho "$1" >>{folder}/prompts\necho 123456\n')
    (folder / "askpass").chmod(0o755)
    (folder / "prompts").touch()
    monkeypatch.setenv("SSH_ASKPASS", str(folder / "askpass"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    return folder / "prompts"


@contextlib.asynccontextmanager
async def logged_in_by_hand(login, host="ap"):
    master = await asyncio.create_subprocess_exec("ssh", "-nN", "-F", login["ssh_config"], host)
    try:
        yield
    finally:
        master.terminate()
        await master.wait()


def challenges(pool):
    """How often sshd has asked for the second factor."""
    return (pool.root / "var/log/sshd.log").read_text().count("Postponed keyboard-interactive for twofactor")


async def test_a_login_made_by_hand_is_shared_and_nothing_else_prompts(pool, daemon, folder, relay, prompts):
    master = "ControlMaster auto", f"ControlPath {folder}/master"
    login, before = pool_login(pool, folder, "twofactor", *master, port=relay.port), challenges(pool)
    await daemon.start_with(source(logs=["*.log"], **login))
    await is_down(daemon, saying="log in once with `ssh -F")
    for _ in range(2):
        async with logged_in_by_hand(login):
            await is_up(daemon)
        await is_down(daemon, saying="was refused")
    await daemon.client.refresh()
    assert len(prompts.read_text().splitlines()) == challenges(pool) - before == 2
    # Two by hand, and one of ours at the start and after each master's end.
    assert relay.connections_tried == 5
    assert await outages(daemon, "ap") == ["source.down", "source.up"] * 2 + ["source.down"]


async def test_the_users_master_outlives_the_daemon(pool, daemon, folder, prompts):
    login = pool_login(pool, folder, "twofactor", "ControlMaster auto", f"ControlPath {folder}/master")
    async with logged_in_by_hand(login):
        await eventually((folder / "master").exists)
        await daemon.start_with(source(**login))
        await is_up(daemon)
        assert await daemon.stop() == 0
        assert (await run_command("ssh", "-F", login["ssh_config"], "ap", "id -un")).stdout == "twofactor\n"
    assert len(prompts.read_text().splitlines()) == 1


async def test_a_jump_host_that_wants_a_prompt_gets_no_answer_at_all(pool, connect, folder, prompts, transport):
    login = pool_login(pool, folder, "alice", "Host gate", "User twofactor", "Host ap", "ProxyJump gate")
    before = challenges(pool)
    with pytest.raises(HostLost, match="was refused"):
        await fetch_login_info(connect(**login, transport=transport).for_files)
    assert (prompts.read_text(), challenges(pool)) == ("", before)


async def test_a_refusal_points_to_a_control_master(pool, connect, folder):
    with pytest.raises(HostLost, match="For two factors, set ControlMaster"):
        await fetch_login_info(connect(**pool_login(pool, folder, "twofactor")).for_files)


async def test_a_full_master_is_no_refusal_and_one_free_session_serves_every_source(pool, daemon, folder, prompts):
    login = pool_login(pool, folder, "twofactor", "ControlMaster auto", f"ControlPath {folder}/master")
    pipe = asyncio.subprocess.PIPE
    async with logged_in_by_hand(login):
        await eventually((folder / "master").exists)
        command = "ssh", "-F", login["ssh_config"], "ap", "echo; cat"
        sessions = [await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe) for _ in range(10)]
        for session in sessions:
            await session.stdout.readline()
        await daemon.start_with("".join(source(name, logs=["*.log"], **login) for name in ("one", "two", "three")))
        await is_down(daemon, saying="has no session left")
        await sessions.pop().communicate(b"bye")
        await is_up(daemon)
        assert [(await session.communicate(b"still here"))[0] for session in sessions] == [b"still here"] * 9
    assert len(prompts.read_text().splitlines()) == 1


async def test_a_master_whose_network_has_gone_is_passed_by_and_left_running(pool, connect, folder, relay, monkeypatch):
    monkeypatch.setattr("monitor.hosts.session.PING_SECONDS", 1)
    monkeypatch.setattr("monitor.hosts.session.SILENT_SECONDS", 4)
    monkeypatch.setattr(ssh_login, "MASTER_SECONDS", 4)
    login = pool_login(pool, folder, "alice", "ControlMaster auto", f"ControlPath {folder}/master", port=relay.port)
    async with logged_in_by_hand(login):
        await eventually((folder / "master").exists)
        host = connect(**login)
        await fetch_login_info(host.for_files)
        assert relay.connections_tried == 1
        relay.forget_connections()
        with pytest.raises(HostLost, match="stopped answering"):
            await fetch_login_info(host.for_files)

        async def logs_in():
            with contextlib.suppress(HostLost):
                return await fetch_login_info(host.for_files)

        assert (await eventually(logs_in)).user == "alice"
        assert (await run_command("ssh", "-F", login["ssh_config"], "-O", "check", "ap")).code == 0


async def test_a_login_by_hand_to_the_jump_host_is_picked_up(pool, connect, folder, prompts):
    gate = "Host gate", "User twofactor", "ControlMaster auto", f"ControlPath {folder}/master"
    login = pool_login(pool, folder, "alice", *gate, "Host ap", "ProxyJump gate")
    host = connect(**login)
    with pytest.raises(HostLost, match=r"refused by the jump host twofactor@127.0.0.1"):
        await fetch_login_info(host.for_files)
    async with logged_in_by_hand(login, "gate"):
        await eventually((folder / "master").exists)
        assert (await fetch_login_info(host.for_files)).user == "alice"
