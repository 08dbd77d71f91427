"""A jump host that refuses our key, and would take a password, is asked once and is never sent one."""

import shutil

import pytest

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import HostLost
from tests.support.programs import need
from tests.support.ssh_agent import new_key
from tests.support.ssh_server import SshServer

JUMP = "-F {config} -W %h:%p gate"


@pytest.fixture
async def gate(folder, ssh_server):
    """A jump host, with the function `lead_through` that writes a way through it into the config of `box`."""
    need("ssh")
    gate = await SshServer(folder / "gate").start()
    gate.takes_passwords = True
    new_key().write_private_key(gate.folder / "key")
    names = {"config": ssh_server.ssh_config, "ssh": shutil.which("ssh"), "dir": folder}
    for script, program in {"by_name": "ssh", "by_path": names["ssh"]}.items():
        (folder / script).write_text(f"#!/bin/sh\n{program} -F {ssh_server.ssh_config} -W $1:$2 gate\n")
        (folder / script).chmod(0o755)

    def lead_through(way):
        box, far = ssh_server.ssh_config.read_text(), gate.ssh_config.read_text().replace("box", "gate")
        ssh_server.ssh_config.write_text(f"{far}{box.replace('box', 'box inner')}Host box\n{way.format(**names)}\n")

    gate.lead_through = lead_through
    yield gate
    await gate.stop()


async def is_refused_each_time(host):
    for _ in range(2):
        with pytest.raises(HostLost, match="was refused"):
            await fetch_login_info(host.for_files)


@pytest.mark.parametrize(
    ("way", "transport"),
    [
        ("ProxyJump gate,inner", None),
        (f"ProxyCommand ssh {JUMP}", "asyncssh"),
        (f"ProxyCommand {{ssh}} -q {JUMP}\nControlPath {{dir}}/master\nControlPersist 1h", "openssh"),
        ("ProxyCommand {dir}/by_name %h %p", None),
        (f"ProxyCommand env A=b {{ssh}} {JUMP}", None),
    ],
)
async def test_it_gets_no_password_and_no_second_try(connect, ssh_server, gate, way, transport):
    gate.lead_through(way)
    host = connect("box", ssh_server.ssh_config, transport)
    await is_refused_each_time(host)
    assert (gate.prompted_logins, len(gate.connections)) == ([], 1)


async def test_an_ssh_that_a_script_runs_by_its_path_is_ended_before_it_sends_a_password(connect, ssh_server, gate):
    gate.lead_through("ProxyCommand {dir}/by_path %h %p")
    await is_refused_each_time(connect("box", ssh_server.ssh_config))
    assert "password" not in gate.prompted_logins and len(gate.connections) == 1


async def test_a_new_key_for_it_is_tried_at_once(connect, ssh_server, gate):
    gate.lead_through(f"ProxyCommand ssh {JUMP}")
    host = connect("box", ssh_server.ssh_config)
    await is_refused_each_time(host)
    gate.key.write_private_key(gate.folder / "key")
    assert (await fetch_login_info(host.for_files)).home == str(ssh_server.home)
