"""How sinks connect: logins, proxies, certificate authorities, and a receiver that is slow to answer."""

import os
import shutil
import ssl

import pytest
from apprise.plugins.email import NotifyEmail

from monitor.sinks.notify import NotifySink
from monitor.sinks.webhook import WebhookSink
from tests.support.daemon import run_command
from tests.support.logs import append
from tests.support.programs import need
from tests.support.receivers import HttpReceiver, Mailbox
from tests.support.sink_events import SAMPLE, holds, sink, try_sink, wait_until_delivered


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


async def post(url):
    webhook = WebhookSink(url)
    try:
        await webhook.send([SAMPLE])
    finally:
        await webhook.close()


async def test_no_sink_sends_a_login_from_netrc_but_one_in_its_url(folder, receiver):
    (folder / ".netrc").write_text("default login me password secret\n")
    (folder / ".netrc").chmod(0o600)

    await post(receiver.url)
    await NotifySink(f"json://{receiver.address}/").send([SAMPLE])
    await post(f"http://a:b@{receiver.address}/")

    assert [each.headers.get("authorization") for each in receiver.requests] == [None, None, "Basic YTpi"]


async def test_a_webhook_obeys_the_proxy_variables(receiver, monkeypatch):
    proxy = await HttpReceiver().start()
    monkeypatch.setenv("HTTP_PROXY", f"http://a:b@{proxy.address}")
    await post(receiver.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    await post(receiver.url)
    await proxy.stop()

    [proxied], [direct] = proxy.requests, receiver.requests
    assert (proxied.headers["host"], proxied.headers["proxy-authorization"]) == (receiver.address, "Basic YTpi")
    assert "proxy-authorization" not in direct.headers


@pytest.fixture
async def tls(folder):
    """A server's side of TLS, with a certificate that is its own authority, in the folder `authorities`."""
    need("openssl")
    certificate, key = folder / "authorities" / "site.pem", folder / "key"
    certificate.parent.mkdir()
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=site"
    address = "-addext", "subjectAltName=IP:127.0.0.1"
    await run_command("openssl", *request.split(), *address, "-out", certificate, "-keyout", key)
    await run_command("openssl", "rehash", certificate.parent)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificate, key)
    return context


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "path", "is_trusted"),
    [
        ("SSL_CERT_FILE", "authorities/site.pem", True),
        ("SSL_CERT_DIR", "authorities", True),
        ("REQUESTS_CA_BUNDLE", "authorities/site.pem", False),
    ],
)
async def test_webhooks_chats_and_mail_trust_the_same_authorities(folder, tls, variable, path, is_trusted):
    receiver, mailbox = await HttpReceiver().start(tls), await Mailbox().start(tls)
    # An empty file spares each process the loading of the system's authorities.
    shutil.copy(os.devnull, folder / "none")
    env = {**os.environ, "SSL_CERT_FILE": str(folder / "none"), variable: str(folder / path)}

    hook = await try_sink(folder, sink("webhook", url=receiver.url), env=env)
    both = await try_sink(folder, sink("notify", url=[f"jsons://{receiver.address}/", mailbox.url]), env=env)
    await receiver.stop()
    await mailbox.stop()

    assert (len(receiver.requests), len(mailbox.messages)) == ((2, 1) if is_trusted else (0, 0))
    assert is_trusted or ("verify failed" in hook.stderr and "verify failed" in both.stderr)


async def test_a_relay_that_is_slower_than_the_timeouts_gets_one_copy(embedded, log, mailbox, monkeypatch):
    monkeypatch.setattr(NotifyEmail, "socket_connect_timeout", 0.1)
    mailbox.answer_seconds = 0.5
    await embedded.follow(log, more=sink("notify", url=mailbox.url, digest="off", timeout=0.1))

    append(log, holds("1.0"))
    await wait_until_delivered(embedded)

    assert len(mailbox.messages) == 1
