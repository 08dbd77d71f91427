"""Where the user's `ssh` logs in to the real sshd, so do we. Where it distrusts a host key, so do we."""

import shutil
from types import SimpleNamespace

import asyncssh
import pytest

from monitor.hosts.host import fetch_login_info
from monitor.hosts.shell import HostLost
from tests.support.daemon import JOBTRAIL, run_command
from tests.support.sources import source
from tests.support.ssh_agent import new_key, running_agent

KEY, KNOWN = "IdentityFile {dir}/key", "UserKnownHostsFile {dir}/known"
JUMP = "ssh -F {dir}/config -W %h:%p gate"
# Each is the lines for `Host ap`, and the transport that they need.
WORKING = {
    "plain": ([KEY, KNOWN], "asyncssh"),
    "no check of host keys": ([KEY, "StrictHostKeyChecking no", "UserKnownHostsFile /dev/null"], "ssh"),
    "accept-new, new host": ([KEY, "StrictHostKeyChecking accept-new", "UserKnownHostsFile {dir}/new"], "ssh"),
    "%n in known_hosts": ([KEY, "UserKnownHostsFile {dir}/known_%n"], "asyncssh"),
    "%n in Match exec": ([KNOWN, 'Match exec "test %n = ap"', KEY], "asyncssh"),
    "bad line in known_hosts": ([KEY, "UserKnownHostsFile {dir}/bad_line"], None),
    "hashed known_hosts": ([KEY, "UserKnownHostsFile {dir}/hashed"], "asyncssh"),
    "known_hosts without the port": ([KEY, "UserKnownHostsFile {dir}/no_port"], "ssh"),
    "space in known_hosts' path": ([KEY, 'UserKnownHostsFile "{dir}/my hosts"'], "ssh"),
    "HostKeyAlias": ([KEY, "HostKeyAlias other", "UserKnownHostsFile {dir}/alias"], "asyncssh"),
    "KnownHostsCommand": ([KEY, "UserKnownHostsFile none", "KnownHostsCommand /bin/cat {dir}/known"], "ssh"),
    "IdentityAgent SSH_AUTH_SOCK": ([KNOWN, "IdentityAgent SSH_AUTH_SOCK", "Agent 1"], "ssh"),
    "IdentityAgent $VAR": ([KNOWN, "IdentityAgent $MY_AGENT", "Agent 1"], "ssh"),
    "only key in the agent": ([KNOWN, "Agent 1"], "asyncssh"),
    "named key seventh in the agent": ([KEY, KNOWN, "Agent 7"], "ssh"),
    "IdentityFile key.pub": (["IdentityFile {dir}/key.pub", KNOWN, "Agent 1"], "ssh"),
    "%h in IdentityFile": (["IdentityFile {dir}/key_%h", KNOWN], "ssh"),
    "absent CertificateFile": ([KEY, KNOWN, "CertificateFile {dir}/none"], "ssh"),
    "key under Match final": ([KNOWN, "IdentityFile {dir}/none", "Match final", KEY], "asyncssh"),
    "ServerAliveInterval 1m": ([KEY, KNOWN, "ServerAliveInterval 1m"], "asyncssh"),
    "Include": (["Include {dir}/included", KNOWN], "asyncssh"),
    "SetEnv and Compression": ([KEY, KNOWN, 'SetEnv LC_X="a b"', "Compression yes"], "asyncssh"),
    "one cipher": ([KEY, KNOWN, "Ciphers aes256-gcm@openssh.com"], "asyncssh"),
    "no session by default": ([KEY, KNOWN, "SessionType none", "RequestTTY force"], "ssh"),
    "ControlMaster, none yet": ([KEY, KNOWN, "ControlMaster auto", "ControlPath {dir}/%C"], "ssh"),
    "~ in ProxyCommand": ([KEY, KNOWN, "ProxyCommand ~/jump %h %p"], "ssh"),
    "$HOME in ProxyCommand": ([KEY, KNOWN, "ProxyCommand $HOME/jump %h %p"], "ssh"),
    "ProxyCommand ssh -W": ([KEY, KNOWN, f"ProxyCommand {JUMP}"], "ssh"),
    "ProxyCommand none before ProxyJump": ([KEY, KNOWN, "ProxyCommand none", "ProxyJump nowhere"], None),
    "ProxyJump with absent files": ([KEY, KNOWN, "ProxyJump gate"], "ssh"),
    "two jumps": ([KEY, KNOWN, "ProxyJump gate,bob@gate"], "ssh"),
}
DISTRUSTED = {
    "unknown": [KEY, "UserKnownHostsFile {dir}/none"],
    "no file at all": [KEY, "UserKnownHostsFile none"],
    "changed": [KEY, "UserKnownHostsFile {dir}/changed"],
    "changed, with accept-new": [KEY, "StrictHostKeyChecking accept-new", "UserKnownHostsFile {dir}/changed"],
    "@revoked": [KEY, "UserKnownHostsFile {dir}/known {dir}/revoked"],
    "RevokedHostKeys": [KEY, KNOWN, "RevokedHostKeys {dir}/host.pub"],
    "known only by its address": [KEY, KNOWN, "HostName localhost", "AddressFamily inet"],
    "known under another alias": [KEY, KNOWN, "HostKeyAlias other"],
    "excluded by a pattern": [KEY, "UserKnownHostsFile {dir}/negated"],
}


@pytest.fixture
def files(pool, folder, monkeypatch):
    """Writes the files that the configs name. Gives the user's key, and `config`, which writes a config."""
    name, host_key = (pool.folder / "known_hosts").read_text().split(" ", 1)
    known = f"{name} {host_key}"
    texts = dict.fromkeys(["known", "known_ap", "my hosts", "hashed"], known) | {
        "bad_line": f"nonsense\n{known}",
        "no_port": f"127.0.0.1 {host_key}",
        "alias": f"other {host_key}",
        "changed": f"{name} {new_key().export_public_key().decode()}",
        "revoked": f"@revoked * {host_key}",
        "negated": f"*,!*127.0.0.1* {host_key}",
        "host.pub": host_key,
        "included": KEY.format(dir=folder),
        "jump": f'#!/bin/sh\nexec ssh -F {folder}/config -W "$1:$2" gate\n',
    }
    for file, text in texts.items():
        (folder / file).write_text(text)
    (folder / "jump").chmod(0o755)
    for original, copy in [("key", "key"), ("key", "key_127.0.0.1"), ("key.pub", "key.pub")]:
        shutil.copy(pool.folder / original, folder / copy)
    for variable in ("SSH_AUTH_SOCK", "MY_AGENT"):
        monkeypatch.setenv(variable, str(folder / "agent"))

    def config(lines):
        gate = ["Host gate", "IdentityFile {dir}/none", KEY, "UserKnownHostsFile {dir}/none {dir}/known"]
        rest = ["Host *", "HostName 127.0.0.1", "User alice", f"Port {pool.ssh_port}"]
        (folder / "config").write_text("\n".join(["Host ap", *lines, *gate, *rest, ""]).format(dir=folder))
        return folder / "config"

    return SimpleNamespace(key=asyncssh.read_private_key(folder / "key"), config=config)


async def by_hand(config):
    return await run_command("ssh", "-F", config, "-T", "-oBatchMode=yes", "-oSessionType=default", "ap", "id -un")


@pytest.mark.parametrize(("lines", "transport"), WORKING.values(), ids=WORKING)
async def test_a_config_that_ssh_logs_in_with_serves_us(connect, files, folder, lines, transport):
    # "Agent N" stands for an agent whose Nth key is the right one.
    places = [int(line.split()[1]) for line in lines if line.startswith("Agent")]
    keys = [*(new_key() for _ in range(places[0] - 1)), files.key] if places else []
    config = files.config([line for line in lines if not line.startswith("Agent")])
    await run_command("ssh-keygen", "-H", "-f", folder / "hashed")
    async with running_agent(folder / "agent", keys):
        host = connect("ap", config)
        assert (await fetch_login_info(host.for_files)).user == "alice"
        assert (await by_hand(config)).stdout == "alice\n"
    assert transport in (None, host.connection.login.method.partition(",")[0])


async def test_the_systems_ssh_config_is_read(files, folder):
    config = files.config([KEY, KNOWN])
    (folder / "jobtrail.toml").write_text(source(ssh="ap"))
    with_config = f'mount --bind {config} /etc/ssh/ssh_config && exec "$@"'
    command = JOBTRAIL, "config", "check", "--connect", folder / "jobtrail.toml"
    finished = await run_command("unshare", "--mount", "sh", "-c", with_config, "sh", *command)
    assert "alice on ap" in finished.stdout, finished


@pytest.mark.parametrize("lines", DISTRUSTED.values(), ids=DISTRUSTED)
async def test_a_host_key_that_ssh_refuses_is_refused_by_any_transport(connect, files, lines):
    config = files.config(lines)
    assert "Host key verification failed" in (await by_hand(config)).stderr
    for transport in (None, "asyncssh", "openssh"):
        with pytest.raises(HostLost, match="The host key of ap"):
            await fetch_login_info(connect("ap", config, transport).for_files)
