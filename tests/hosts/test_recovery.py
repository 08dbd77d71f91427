"""A session is replaced when its credentials may have expired, and when the machine has slept or changed networks."""

import asyncio
import sys
import time
from types import SimpleNamespace

import pytest

from monitor.hosts import interruptions, ssh_connection
from monitor.model.errors import SourceError
from tests.support import logs
from tests.support.daemon import eventually, run_command
from tests.support.recorded_schedd import ad
from tests.support.relay import Relay
from tests.support.sources import is_down, is_up, source
from tests.support.ssh_agent import new_key


async def fail_polls(host, count):
    return [await host.note_result(SourceError("condor_q failed: exit 1")) for _ in range(count)][-1]


@pytest.mark.slow
async def test_a_token_that_expired_in_the_session_is_cured_by_a_new_login(embedded, ssh_server, schedd, folder):
    schedd.script("condor_q", f'[ "$TOKEN" = "$(cat {folder}/token)" ] || {{ echo Token expired >&2; exit 1; }}')
    (folder / "token").write_text("new")
    ssh_server.env = schedd.env | {"TOKEN": "old"}
    # With `setup`, the old login's variables are remembered, and must be forgotten.
    login = {"ssh": "box", "ssh_config": ssh_server.ssh_config, "setup": f"PATH={schedd.folder}:$PATH"}
    await embedded.start_with(source(poll_interval=0.2, **login))
    ssh_server.env["TOKEN"] = "new"
    await is_down(embedded, saying="Token expired")
    await is_up(embedded)
    assert ssh_server.sessions == 2


async def test_the_old_session_finishes_its_script_and_no_third_is_opened_meanwhile(
    connect, ssh_server, folder, monkeypatch
):
    monkeypatch.setattr(ssh_connection, "RENEWAL_SECONDS", (0, 0))
    host = connect("box", ssh_server.ssh_config)
    old = await host.for_control.session()
    slow = asyncio.create_task(host.for_control.run(f"until [ -e {folder}/go ]; do sleep 0.05; done", doing="a submit"))
    recovery = asyncio.create_task(host.wait_for_recovery())
    await fail_polls(host, 3)
    await recovery
    await fail_polls(host, 3)
    assert await host.for_scheduler.session() is not old and old.is_open and ssh_server.sessions == 2
    (folder / "go").touch()
    assert (await slow).code == 0
    await eventually(lambda: not old.is_open)


async def test_if_the_new_login_is_refused_the_old_session_serves_on(connect, ssh_server):
    host = connect("box", ssh_server.ssh_config)
    old = await host.for_files.session()
    new_key().write_private_key(ssh_server.folder / "key")
    await fail_polls(host, 3)
    await eventually(lambda: host.connection.renewal_problem)
    assert "exit 1. A new login might mend that, but failed. The login to box was refused" in str(
        await fail_polls(host, 5)
    )
    assert await host.for_files.session() is old and len(ssh_server.connections) == 2


@pytest.mark.slow
async def test_after_a_suspend_it_reconnects_and_catches_up_without_waiting_for_a_poll(
    embedded, ssh_server, schedd, monkeypatch
):
    asleep = []
    monkeypatch.setattr(interruptions, "time", SimpleNamespace(time=lambda: time.time() + sum(asleep)))
    monkeypatch.setattr(interruptions, "TICK_SECONDS", 0.1)
    monkeypatch.setattr(ssh_connection, "CHECK_SECONDS", 0.3)
    # So that only the suspend can end the silence.
    monkeypatch.setattr("monitor.hosts.session.SILENT_SECONDS", 3600)
    ssh_server.env = schedd.env
    async with Relay(ssh_server.port) as relay:
        (ssh_server.folder / "known_hosts").write_bytes(b"* " + ssh_server.host_key.export_public_key())
        login = {"ssh": f"box:{relay.port}", "ssh_config": ssh_server.ssh_config}
        await embedded.start_with(source(poll_interval="1h", logs=["job.log"], **login))
        relay.forget_connections()
        logs.append(ssh_server.home / "job.log", logs.whole_life("1.0"))
        schedd.answer(queue=[ad("2.0")])
        asleep.append(3600)
        await embedded.reaches("1.0", "completed")
        await embedded.reaches("2.0", "idle")
        assert relay.connections_tried == 2
        await embedded.stop()


NEW_ADDRESS = """
import asyncio, fcntl, socket, struct
from monitor.hosts.interruptions import interruptions

async def main():
    events = interruptions()
    first = asyncio.ensure_future(anext(events))
    assert not (await asyncio.wait([first], timeout=1.5))[0]
    # SIOCSIFFLAGS with IFF_UP, by which loopback gains its addresses.
    fcntl.ioctl(socket.socket(), 0x8914, struct.pack("16sH22x", b"lo", 1))
    print(await first)

asyncio.run(main())
"""


@pytest.mark.real
async def test_a_new_address_is_noticed_as_a_change_of_network():
    finished = await run_command("unshare", "--net", sys.executable, "-c", NEW_ADDRESS)
    assert finished.stdout == "network\n", finished
