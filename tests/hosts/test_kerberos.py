"""Tickets from a real KDC on loopback, for a login that the real sshd allows by Kerberos alone."""

import os
import time
from importlib.util import find_spec

import pytest

from tests.support.config_check import check, said
from tests.support.daemon import eventually, run_command
from tests.support.pool import free_port
from tests.support.programs import need
from tests.support.sources import is_down, is_up, outages, pool_login, source

CONFIG = """[libdefaults]
default_realm = TESTBED
dns_lookup_kdc = false
dns_canonicalize_hostname = false
qualify_shortname = ""
rdns = false
[realms]
TESTBED = {{
  kdc = 127.0.0.1:{port}
  kdc_listen = 127.0.0.1:{port}
  kdc_tcp_listen = 127.0.0.1:{port}
}}
"""
START = """rm -f /var/lib/krb5kdc/* /etc/krb5kdc/* /etc/krb5.keytab
kdb5_util create -s -P master
for name in kerberos stranger; do kadmin.local addprinc -pw secret $name; done
kadmin.local addprinc -randkey host/127.0.0.1
kadmin.local ktadd host/127.0.0.1
krb5kdc -P /run/krb5kdc.pid </dev/null >/dev/null 2>&1"""


@pytest.fixture
async def login(pool, folder, relay, monkeypatch):
    need("kinit", "klist")
    config = pool.root / "etc/krb5.conf"
    config.write_text(CONFIG.format(port=free_port()))
    monkeypatch.setenv("KRB5_CONFIG", str(config))
    monkeypatch.setenv("KRB5CCNAME", f"FILE:{folder}/tickets")
    await pool.as_root(START)
    yield pool_login(pool, folder, "kerberos", "GSSAPIAuthentication yes", port=relay.port)
    await pool.as_root("kill $(cat /run/krb5kdc.pid)")


@pytest.fixture
def kerberos_transport(transport):
    if transport == "asyncssh" and not find_spec("gssapi"):
        pytest.skip("the kerberos extra is not installed: run `make kerberos`")
    return transport


async def kinit(*arguments):
    finished = await run_command("kinit", *arguments, stdin=b"secret\n")
    assert finished.code == 0, finished


async def test_an_absent_or_expired_ticket_is_named_and_a_new_one_picked_up(daemon, relay, login, kerberos_transport):
    await daemon.start_with(source(transport=kerberos_transport, **login))
    await is_down(daemon, saying="There is no Kerberos ticket")
    await daemon.client.refresh()
    assert relay.connections_tried == 1
    await kinit("kerberos")
    await is_up(daemon)

    await kinit("-l", "1s", "kerberos")
    # In a ticket's last second, klist calls it expired and a login still works.
    expired = time.time() + 3
    await eventually(lambda: time.time() > expired)
    tried = relay.connections_tried
    relay.cut()
    relay.mend()
    await is_down(daemon, saying="The Kerberos ticket has expired: run `kinit`")
    await daemon.client.refresh()
    assert relay.connections_tried == tried + 1
    await kinit("kerberos")
    await is_up(daemon)
    assert await outages(daemon, "ap") == ["source.down", "source.up"] * 2


async def test_renewing_a_ticket_that_was_refused_brings_no_more_tries(daemon, relay, login, kerberos_transport):
    await kinit("stranger")
    await daemon.start_with(source(transport=kerberos_transport, **login))
    await is_down(daemon, saying="was refused")
    await kinit("stranger")
    await daemon.client.refresh()
    assert relay.connections_tried == 1
    await kinit("kerberos")
    await is_up(daemon)


async def test_without_the_extra_a_ticket_is_used_through_ssh(daemon, folder, login):
    (folder / "sitecustomize.py").write_text("import sys; sys.modules['gssapi'] = None")
    daemon.env = {"PYTHONPATH": os.pathsep.join([str(folder), os.environ.get("PYTHONPATH", "")])}
    await kinit("kerberos")
    await daemon.start_with(source(**login) + source("insists", transport="asyncssh", **login))
    await is_up(daemon, "ap")
    await is_down(daemon, "insists", saying="install jobtrail with its `kerberos` extra")


async def test_a_ticket_that_expires_inside_the_session_is_named_and_kinit_cures_it(pool, daemon, folder, login):
    # As at a site whose schedd knows its users by Kerberos.
    needs_ticket = 'klist -s || { echo "AUTHENTICATE:1003:Failed" >&2; exit 1; }; exec /usr/bin/condor_q "$@"'
    await pool.as_root(f"cd /home/kerberos; echo '{needs_ticket}' >condor_q; chmod 755 condor_q")
    config = login["ssh_config"]
    config.write_text(f"GSSAPIDelegateCredentials yes\n{config.read_text()}")
    await kinit("-f", "kerberos")
    keys = {"setup": "PATH=$HOME:$PATH", "owners": ["alice"], **login}
    await daemon.start_with(source("chosen", **keys) + source("openssh", transport="openssh", **keys))
    await is_up(daemon)
    job = await pool.submit("0 0", "hold = true") + ".0"

    # The host is given each new ticket, so this one ends the session that has the long one.
    await kinit("-f", "-l", "20s", "kerberos")
    await is_down(daemon, saying="AUTHENTICATE:1003:Failed. The Kerberos ticket has expired: run `kinit`")
    await pool.run(f"condor_release {job}")
    unlogged = await pool.submit("0 3", log=None) + ".0"
    await pool.run(f'until [ -n "$(condor_history {unlogged} -af ProcId)" ]; do sleep 0.5; done')
    await kinit("-f", "kerberos")
    await is_up(daemon)

    async def have_ended():
        return sorted([each.status async for each in daemon.client.jobs(job, unlogged)]) == ended

    ended = ["completed", "completed", "failed", "failed"]
    await eventually(have_ended, 120)
    for name in ("chosen", "openssh"):
        assert [event.to for event in await daemon.events(f"{name}/{job}")][-3:] == ["idle", "running", "completed"]
        assert await outages(daemon, name) == ["source.down", "source.up"]


async def test_config_check_finds_a_ticket_that_is_absent_not_passed_on_or_expired(folder, login):
    config = login["ssh_config"]
    config.write_text(f"GSSAPIDelegateCredentials yes\n{config.read_text()}")

    async def about_the_ticket():
        return said((await check(folder, source(poll_interval="off", **login)))[1], "ticket")

    assert "This machine has no Kerberos ticket" in await about_the_ticket()
    await kinit("-F", "kerberos")
    assert "The login on ap has no Kerberos ticket. Run `kinit -f`" in await about_the_ticket()
    await kinit("-f", "kerberos")
    assert await about_the_ticket() == "ok: the login has a valid Kerberos ticket"
    await kinit("-l", "1s", "kerberos")
    expired = time.time() + 3
    await eventually(lambda: time.time() > expired)
    assert "has expired. Run `kinit`" in await about_the_ticket()
