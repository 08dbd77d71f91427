"""A sink's table: its errors, its secrets, and when two are the same."""

import base64
import re

import pytest
from aiohttp import web

from monitor.daemon import config
from monitor.model.errors import UsageError
from monitor.sinks.delivery.secrets import conceal
from tests.support.api import health_is, http, logs_only
from tests.support.daemon import jobtrail
from tests.support.logs import append
from tests.support.packages import TOP
from tests.support.pool import free_port
from tests.support.sink_events import fails, sink, try_sink

HOOK = "http://127.0.0.1:1/hook"


@pytest.fixture
def load(folder):
    def load(text):
        (folder / "c.toml").write_text(text)
        return config.load(folder / "c.toml").sinks["out"]

    (folder / "secret").write_text("whsec_not base64 SECRET!")
    (folder / "empty").write_text("\r\n")
    return load


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (sink("webhook"), "needs the key `url` or `url_file`"),
        (sink("webhook", url="ftp://SECRET"), "the url must be one URL"),
        (sink("webhook", url="http://a:SECRET/"), "the url must be one URL"),
        (sink("webhook", url=HOOK, url_file="secret"), "not both"),
        (sink("webhook", url=HOOK, secret="SECRET"), 'no key "secret". Did you mean "secret_file"?'),
        (sink("webhook", url=HOOK, secret_file="secret"), "must hold whsec_ and then base64"),
        (sink("webhook", url=HOOK, secret_file="empty"), "is empty"),
        (sink("webhook", url=HOOK, secret_file="absent"), "No such file"),
        (sink("webhook", url=HOOK, secret_file="/dev/zero"), "is over 64 KiB"),
        (sink("webhook", url=HOOK, headers={"A": "SECRET\r\nB: c"}), "one line"),
        (sink("webhook", url=HOOK, headers={"Webhook-Id": "a"}), "set by the sink itself"),
        (sink("notify", url=["json://localhost", "nosuch://SECRET"]), "can't use URL number 2"),
        (sink("command", command="echo hello"), "command: Expected a list"),
        (sink("command", command=[]), "must list a program"),
        (sink("nats", url="nats://localhost", subject="a.>"), "subject must be words"),
        (sink("nats", url="nats://localhost", user="me"), "go together"),
        (sink("log", digest="soon"), 'digest: "soon" is not a duration'),
        (sink("log", timeout=0), "timeout must be at least"),
        (sink("log", id=48.10), "id: Expected text in quotes"),
        (sink("log", owner=[]), "one or more"),
        (sink("log", status="hold"), 'Did you mean "held"?'),
        ("[sources.ap]\n" + sink("log", source="app"), 'no source "app". Did you mean "ap"?'),
        ("[sources.ap]\n" + sink("log", id=["ap/1", "far/2"]), 'no source "far"'),
        (sink("log", owners="me"), 'Did you mean "owner"?'),
    ],
)
def test_a_bad_table_is_refused_with_its_cause_and_no_secret(load, capsys, table, words):
    with pytest.raises(UsageError) as refusal:
        load(table)

    assert "[sinks.out]" in str(refusal.value) and words in str(refusal.value)
    assert "SECRET" not in str(refusal.value) + capsys.readouterr().err


def test_a_sink_can_name_a_child_source_that_is_not_in_the_file(load):
    assert load("[sources.cern]\n" + sink("log", source="cern.bigbird11")).selector.sources == ("cern.bigbird11",)


def test_every_recipe_and_url_in_the_manual_is_valid(folder):
    manual = "".join((TOP / "docs" / page).read_text() for page in ("notifications.md", "sinks.md"))
    urls = re.findall(r"(?m)^\|[^|`]+\| `(\w+://.+)` \|$", manual)
    (folder / "chat.urls").write_text("\r\n".join(["# Everyone", *urls]))
    for name in ("hook.secret", "hook.token", "nats.password"):
        (folder / name).write_text("whsec_c2VjcmV0\n")
    (folder / "c.toml").write_text("".join(re.findall(r"(?s)```toml\n(.*?)```", manual)))

    sinks = config.load(folder / "c.toml").sinks

    assert {each.type for each in sinks.values()} == {"notify", "webhook", "command", "nats", "jsonl", "log"}
    assert len(urls) == 6


def test_notify_digests_what_matters_unless_told_otherwise(load):
    loaded = load(sink("notify", url="json://localhost"))

    assert (loaded.digest, loaded.backfill) == (300, False)
    assert loaded.on == {
        "failed",
        "held",
        "missing",
        "job.alert",
        "job.action",
        "group.finished",
        "source.down",
        "source.up",
    }


def test_two_configs_are_equal_until_their_table_or_a_secret_changes(load, folder):
    table = sink("webhook", url_file="url", since="2h")
    (folder / "url").write_text(f"{HOOK}/SECRET")
    loaded = load(table)

    assert loaded == load(table) != load(table + 'owner = "me"')
    (folder / "url").write_text(HOOK)
    assert loaded != load(table) and "SECRET" not in repr(loaded) + repr(loaded.sink)


async def test_no_secret_is_shown_even_if_the_receiver_quotes_it(daemon, log, folder, receiver):
    closed = f"127.0.0.1:{free_port()}"
    (folder / "token").write_text("Bearer SECRET-header")
    quotes = "no /hook/SECRET-path?key=SECRET for SECRET-header", "no SECRET-topic for me:SECRET-word"
    receiver.answer = lambda body: web.Response(status=403, text=quotes[b"SECRET-topic" in body])
    tables = {
        "echo": ("webhook", {"url": f"{receiver.url}/SECRET-path?key=SECRET", "header_files": {"A": "token"}}),
        "closed": ("webhook", {"url": f"http://me:SECRET-word@{closed}/SECRET-path"}),
        "chat": ("notify", {"url": f"ntfy://me:SECRET-word@{receiver.address}/SECRET-topic", "digest": 0}),
        "broker": ("nats", {"url": f"nats://me:SECRET-word@{closed}"}),
    }
    await daemon.start_with(logs_only(log) + "".join(sink(kind, name, **keys) for name, (kind, keys) in tables.items()))
    await daemon.client.refresh()
    append(log, fails("1.0"))
    health = await health_is(daemon, lambda now: all(each.last_error for each in now.sinks))

    path = folder / "jobtrail.toml"
    shown = [await jobtrail("config", "check", path), await jobtrail("sink", "test", "chat", "--config", path)]
    shown += [await http(daemon, "/v1/health"), daemon.output]

    assert health.sinks[0].last_error == "HTTP 403 Forbidden: no /hook/***?key=*** for ***"
    assert "SECRET" not in str(shown)


@pytest.mark.parametrize(("kind", "scheme"), [("webhook", "http"), ("notify", "json")])
async def test_a_login_is_hidden_as_it_was_sent(folder, receiver, kind, scheme):
    sent = base64.b64encode(b"me:p@ss word").decode()
    receiver.answer = lambda _: web.Response(status=401, text=f"bad header: Basic {sent}")

    result = await try_sink(folder, sink(kind, url=f"{scheme}://me:p%40ss%20word@{receiver.address}/"))

    assert receiver.requests[0].headers["authorization"] == f"Basic {sent}"
    assert "bad header: Basic ***" in result.stderr


@pytest.mark.parametrize("quoted", ["é/+SECRET", r"\xc3\xa9/+SECRET", r"\u00e9\/+SECRET", "%C3%A9%2F%2BSECRET"])
def test_a_secret_is_hidden_however_an_answer_escapes_it(quoted):
    assert conceal(f"no {quoted}.", ["é/+SECRET"]) == "no ***."
