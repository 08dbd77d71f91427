"""Getting in, and being kept out, against the SSH server in the test process."""

import asyncio
import os
import shutil

import pytest

from monitor.hosts import ssh_login
from monitor.hosts.destination import Destination
from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import HostLost
from monitor.model.errors import UsageError
from tests.support import logs
from tests.support.daemon import run_command
from tests.support.pool import free_port
from tests.support.sources import is_down, is_up, outages, source
from tests.support.ssh_agent import new_key, running_agent
from tests.support.ssh_server import SshServer


def prepend(path, text):
    path.write_text(f"{text}\n{path.read_text()}")


async def home_on(host):
    return (await fetch_login_info(host.for_files)).home


@pytest.fixture
def box(connect, ssh_server, transport):
    return connect("box", ssh_server.ssh_config, transport)


@pytest.fixture
async def agent(folder, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(folder / "agent"))
    async with running_agent(folder / "agent"):
        yield


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("ap", (None, "ap", None)),
        ("me@site.org@ap.example.org:2222", ("me@site.org", "ap.example.org", 2222)),
        ("ssh://me@[::1]:22", ("me", "::1", 22)),
    ],
)
def test_a_destination_has_a_user_a_host_and_a_port(text, parts):
    assert Destination.parse(text) == parts


@pytest.mark.parametrize("text", ["", "-v", "-v@ap", "ap x", "ap;x", "ap:0", "ap:65536", "ap:/logs"])
def test_what_ssh_could_take_for_an_option_or_a_command_is_no_destination(text):
    with pytest.raises(UsageError, match="is not an SSH host"):
        Destination.parse(text)


async def test_the_users_own_config_key_and_known_hosts_serve_by_default(connect, ssh_server, folder):
    (folder / ".ssh").mkdir()
    shutil.copy(ssh_server.folder / "key", folder / ".ssh/id_ed25519")
    shutil.copy(ssh_server.folder / "known_hosts", folder / ".ssh")
    (folder / ".ssh/config").write_text("Include more\n")
    (folder / ".ssh/more").write_text(f"Host box\n  HostName 127.0.0.1\n  Port {ssh_server.port}\n")
    assert await home_on(connect("box")) == str(ssh_server.home)


async def test_absent_files_in_ssh_config_are_passed_over_as_ssh_does(box, ssh_server, folder):
    known = f"UserKnownHostsFile {folder}/none\nGlobalKnownHostsFile {ssh_server.folder}/known_hosts"
    prepend(ssh_server.ssh_config, f"IdentityFile {folder}/none\n{known}")
    assert await home_on(box) == str(ssh_server.home)


async def test_settings_for_a_login_by_hand_are_not_in_the_way(box, ssh_server):
    prepend(ssh_server.ssh_config, "RequestTTY force\nRemoteCommand tmux attach\nForwardAgent yes")
    assert await home_on(box) == str(ssh_server.home)


async def test_a_config_that_ssh_rejects_is_quoted(connect, ssh_server):
    prepend(ssh_server.ssh_config, "Nonsense yes")
    with pytest.raises(HostLost, match=r"ssh can't use its settings: .*Bad configuration option: nonsense"):
        await home_on(connect("box", ssh_server.ssh_config))


@pytest.mark.parametrize(("setting", "client"), [("", "AsyncSSH"), ("PreferredAuthentications publickey", "OpenSSH")])
async def test_a_refusal_brings_no_try_with_the_other_transport(connect, ssh_server, setting, client):
    prepend(ssh_server.ssh_config, setting)
    new_key().write_private_key(ssh_server.folder / "key")
    with pytest.raises(HostLost, match="was refused"):
        await home_on(connect("box", ssh_server.ssh_config))
    [connection] = ssh_server.connections
    assert client in connection.get_extra_info("client_version")


async def test_a_host_whose_algorithms_asyncssh_lacks_is_left_to_ssh(connect, ssh_server, monkeypatch):
    monkeypatch.setattr("monitor.hosts.asyncssh_transport.get_kex_algs", lambda: [b"ecdh-sha2-nistp256"])
    await ssh_server.stop()
    await ssh_server.start(kex_algs=["curve25519-sha256"])
    assert await home_on(connect("box", ssh_server.ssh_config)) == str(ssh_server.home)
    assert (len(ssh_server.connections), ssh_server.logins_tried) == (2, 1)


async def test_a_machine_without_ssh_still_logs_in(connect, ssh_server, folder, monkeypatch):
    ssh_server.env = {"PATH": os.environ["PATH"]}
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(folder))
        assert await home_on(connect("box", ssh_server.ssh_config)) == str(ssh_server.home)


async def test_a_jump_host_is_gone_through(box, ssh_server, folder):
    jump = await SshServer(folder / "jump").start()
    try:
        prepend(ssh_server.ssh_config, jump.ssh_config.read_text().replace("box", "gate") + "Host box\nProxyJump gate")
        assert await home_on(box) == str(ssh_server.home)
        assert len(jump.connections) == 1
    finally:
        await jump.stop()


@pytest.mark.parametrize("only", ["yes", "no"])
async def test_a_locked_key_is_used_as_soon_as_the_agent_has_it(agent, box, ssh_server, folder, only):
    key = ssh_server.folder / "key"
    shutil.copy(key, folder / "unlocked")
    ssh_server.key.write_public_key(f"{key}.pub")
    await run_command("ssh-keygen", "-p", "-N", "a passphrase", "-f", key)
    prepend(ssh_server.ssh_config, f"IdentitiesOnly {only}")
    with pytest.raises(HostLost, match="was refused"):
        await home_on(box)
    await run_command("ssh-add", folder / "unlocked")
    assert await home_on(box) == str(ssh_server.home)


@pytest.mark.parametrize("fault", ["unknown", "changed", "no file"])
async def test_an_untrusted_host_key_is_refused_until_it_is_known(box, ssh_server, fault):
    known_hosts = ssh_server.folder / "known_hosts"
    right = known_hosts.read_bytes()
    known_hosts.write_bytes(b"%s %s" % (right.split()[0], new_key().export_public_key()) if fault == "changed" else b"")
    if fault == "no file":
        known_hosts.unlink()
    with pytest.raises(HostLost, match=r"host key of box.* Run `ssh -F \S+ box` once, check the fingerprint"):
        await home_on(box)
    assert ssh_server.logins_tried == 0
    known_hosts.write_bytes(right)
    assert await home_on(box) == str(ssh_server.home)


@pytest.mark.parametrize("setting", ["", "LogLevel QUIET"])
async def test_a_refused_login_is_tried_once_however_often_it_is_wanted(box, ssh_server, setting):
    prepend(ssh_server.ssh_config, setting)
    new_key().write_private_key(ssh_server.folder / "key")
    shells = [box.for_files, box.for_searches, box.for_scheduler] * 3
    errors = await asyncio.gather(*map(fetch_login_info, shells), return_exceptions=True)
    assert all("The login to box was refused" in str(error) for error in errors)
    assert len(ssh_server.connections) == 1


async def test_a_refused_login_is_tried_again_after_the_pause(box, ssh_server, monkeypatch):
    monkeypatch.setattr(ssh_login, "REFUSED_LOGIN_PAUSE", 0)
    new_key().write_private_key(ssh_server.folder / "key")
    with pytest.raises(HostLost, match="was refused"):
        await home_on(box)
    ssh_server.key.write_private_key(ssh_server.folder / "key")
    assert await home_on(box) == str(ssh_server.home)


async def test_a_login_that_gives_no_shell_is_quoted(box, ssh_server, folder):
    ssh_server.shell = str(folder / "nologin")
    (folder / "nologin").write_text("#!/bin/sh\necho This account is closed.\nexit 1\n")
    (folder / "nologin").chmod(0o755)
    with pytest.raises(HostLost, match="This account is closed"):
        await home_on(box)


async def test_a_machine_without_ssh_says_so(connect, folder, monkeypatch):
    monkeypatch.setenv("PATH", str(folder))
    with pytest.raises(HostLost, match="Can't run ssh: No such file"):
        await home_on(connect("box", transport="openssh"))


@pytest.mark.slow
async def test_sources_with_one_login_share_one_connection(daemon, ssh_server, schedd):
    ssh_server.env = schedd.env
    login = {"ssh": "box", "ssh_config": ssh_server.ssh_config, "logs": ["*.log"]}
    await daemon.start_with(source("one", **login) + source("two", **login))
    await is_up(daemon)
    await daemon.client.refresh()
    assert len(ssh_server.connections) == 1


@pytest.mark.slow
async def test_each_failing_source_gets_one_line_and_stops_no_other(daemon, ssh_server, folder, transport):
    text = ssh_server.ssh_config.read_text()
    (folder / "no_key").write_text(text.replace("/key", "/none"))
    (folder / "no_host_key").write_text(text.replace("/known_hosts", "/none"))
    ssh_server.env = {"SHELL": "/bin/sh", "PATH": os.defpath}
    if shutil.which("condor_q", path=f"{os.defpath}:/usr/local/bin"):
        pytest.skip("this machine has HTCondor")
    failing = {
        "unreachable": (f"box:{free_port()}", ssh_server.ssh_config, "Can't reach box: "),
        "refused": ("box", folder / "no_key", "The login to box was refused"),
        "untrusted": ("box", folder / "no_host_key", "The host key of box"),
        "bare": ("box", ssh_server.ssh_config, "condor_q is not on this host's PATH"),
    }
    tables = [source(name, ssh=ssh, ssh_config=file, transport=transport) for name, (ssh, file, _) in failing.items()]
    await daemon.start_with("".join(tables) + source("good", "off", logs=[folder / "job.log"]))
    for name, (*_, words) in failing.items():
        await is_down(daemon, name, saying=words)
    await daemon.client.refresh()

    logs.append(folder / "job.log", logs.whole_life())
    await daemon.reaches("1.0", "completed")
    status = " ".join((await daemon.cli("status")).stdout.split())
    for name, (*_, words) in failing.items():
        assert words in status
        assert daemon.output.count(words) == 1
        assert await outages(daemon, name) == ["source.down"]
    assert await outages(daemon, "good") == []
