"""Where the `notify` sink sends one owner's messages, and what `config check` and `sink test` say of that."""

import socket
from urllib.parse import unquote

import pytest

from monitor.daemon import config
from monitor.daemon.config.mistakes import find_mistakes
from monitor.model.errors import UsageError
from monitor.sinks.delivery.secrets import url_without_secrets
from monitor.sinks.recipients import Recipients
from tests.support.api import logs_only
from tests.support.daemon import jobtrail
from tests.support.sink_events import SAMPLE, sink

RELAY = "mailto://localhost?from=jobs@example.org"
MAIL = f"{RELAY}&to={{owner}}@example.org"


def addresses(url, owner, **table):
    services = Recipients([url], table).services(owner)
    assert not any(each.cc or each.bcc for each in services)
    return [address for each in services for _, address in each.targets]


@pytest.mark.parametrize("name", ["alice", "A.Smith-2", "a+b", "a_b", "a&cc=b"])
def test_a_name_that_can_be_in_an_address_is_there_whole(name):
    assert addresses(MAIL, name) == [f"{name}@example.org"]


@pytest.mark.parametrize(
    "name", ["a,b", "a b", "a;b", "x:y", "o'b", "a@b.org", "a@b.org,c", "<b", "a%2Cb", "a\nb", "josé", "b.org!a", ""]
)
def test_a_name_that_apprise_would_split_or_change_gets_no_address(name):
    with pytest.raises(UsageError, match="recipients"):
        addresses(MAIL, name)


def test_a_name_with_a_domain_can_be_the_whole_address():
    assert addresses(f"{RELAY}&to={{owner}}", "al@cern.ch") == ["al@cern.ch"]
    for name in ("al", "al@cern.ch,bob@cern.ch", "Bob <bob@cern.ch>"):
        with pytest.raises(UsageError):
            addresses(f"{RELAY}&to={{owner}}", name)


def test_a_name_stays_text_in_a_path_and_a_header_and_is_one_topic():
    hook = Recipients(["json://localhost/to/{owner}?+X-Owner={owner}"], {})
    for name in ("josé", "a,b", "a&+X-Other=1"):
        [service] = hook.services(name)
        assert (unquote(service.fullpath), service.headers) == (f"/to/{name}", {"X-Owner": name})
    for recipients, name in [(hook, "../admin"), (hook, ".."), (Recipients(["ntfy://localhost/{owner}"], {}), "a,b")]:
        with pytest.raises(UsageError):
            recipients.services(name)


def test_the_table_gives_an_address_a_name_or_a_url_in_place_of_the_usual():
    table = {"a": "x@example.com", "b": "bee", "c": [f"{RELAY}&to=c@example.net"], "d": []}
    assert [addresses(MAIL, owner, **table) for owner in "abcde"] == [
        ["x@example.com"],
        ["bee@example.org"],
        ["c@example.net"],
        [],
        ["e@example.org"],
    ]


def test_an_address_in_the_table_also_replaces_the_copies_to_the_owners_name():
    url = f"{MAIL}&cc={{owner}}@cern.ch,pi@example.org&bcc={{owner}}@desy.de"
    [mail] = Recipients([url], {"al": "a@example.com"}).services("al")
    assert (mail.cc, mail.bcc) == ({"pi@example.org"}, set())


@pytest.mark.parametrize(
    ("kind", "keys", "error"),
    [
        ("notify", {"url": MAIL}, 'per = "owner"'),
        ("webhook", {"url": "http://localhost/%7Bowner%7D"}, 'per = "owner"'),
        ("notify", {"url": RELAY, "recipients": {"a": "a@example.org"}}, 'needs per = "owner"'),
        ("notify", {"url": MAIL, "per": "owners"}, 'Did you mean "owner"?'),
        ("notify", {"url": [MAIL, "json://localhost"], "per": "owner"}, "URL number 2 would get everybody's"),
        ("notify", {"url": "mmost://localhost/SECRET?channel=@{owner}", "per": "owner"}, "Apprise ignores the part"),
        ("notify", {"url": f"{MAIL}&to=pi@example.org", "per": "owner"}, "Apprise ignores the part"),
        ("notify", {"url": f"{RELAY}&too={{owner}}@example.org", "per": "owner"}, "Apprise ignores the part"),
        ("notify", {"url": MAIL, "per": "owner", "recipients": {"a": "example.org/SECRET"}}, "is no URL"),
        ("notify", {"url": MAIL, "per": "owner", "recipients": {"a": "mailto:/a:SECRET@x.org"}}, "not one mail"),
        ("notify", {"url": MAIL, "per": "owner", "recipients": {"j": {"smith": "js"}}}, 'in quotes: "j.smith"'),
        ("notify", {"url": RELAY, "per": "owner", "recipients": {"a": "a@x.org, b@x.org"}}, "not one mail address"),
        ("notify", {"per": "owner", "recipients": {"a": "a@example.org"}}, 'recipients has "a", but'),
        ("notify", {"per": "owner", "recipients": {"a": "nosuch://SECRET"}}, "Apprise can't use its URL"),
    ],
)
def test_a_config_that_cannot_give_each_their_own_is_refused(folder, kind, keys, error):
    (folder / "c.toml").write_text(sink(kind, **keys))
    with pytest.raises(UsageError) as raised:
        config.load(folder / "c.toml")
    assert "[sinks.out]" in str(raised.value) and error in str(raised.value) and "SECRET" not in str(raised.value)


def test_keys_that_could_never_take_effect_are_pointed_out(folder):
    table = sink("notify", url=MAIL, per="owner", attach_report=True, on="failed")
    (folder / "c.toml").write_text(logs_only(folder / "job.log") + table)

    report, owner = find_mistakes(config.load(folder / "c.toml"))

    assert 'Add "group.finished"' in report and "poll_interval" in owner


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://example.org", "https://example.org"),
        ("https://me:SECRET@example.org:8/SECRET?a=SECRET", "https://example.org:8/***"),
        ("nats://SECRET.SECRET/SECRET@example.org", "nats://***"),
        ("slack://SECRET/SECRET", "slack://***"),
    ],
)
def test_only_the_host_of_a_url_is_shown(url, shown):
    assert url_without_secrets(url) == shown


@pytest.mark.slow
async def test_config_check_gives_filters_and_recipients_but_no_secret(folder):
    login = "mailtos://example.org?smtp=smtp.example.org&user=me&pass=SECRET-1&to="
    table = {"bob": "mmosts://chat.example.org/SECRET-2", "eve": []}
    (folder / "c.toml").write_text(
        sink("notify", "one", url=f"{login}al@example.org", owner="alcie", batch=["a*", "b"], on="failed")
        + sink("notify", "all", url=login + "{owner}@example.org", per="owner", recipients=table, attach_report=True)
        + sink("webhook", "hook", url="https://example.org/SECRET-3", owner="alcie")
    )

    result = await jobtrail("config", "check", folder / "c.toml")

    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.code == 0 and "SECRET" not in result.stdout
    assert {
        'only owner = "alcie"',
        'only batch = "a*", "b"',
        "to al@example.org through smtp.example.org",
        "with report",
        "to bob: Mattermost at mmosts://chat.example.org/***",
        "to eve: nothing",
        "to any other owner: {owner}@example.org through smtp.example.org",
        "sink hook webhook, on any event that matches",
        "to https://example.org/***",
    } <= set(lines)


@pytest.mark.slow
async def test_sink_test_sends_to_one_owner(folder, mailbox):
    (folder / "c.toml").write_text(sink("notify", url=mailbox.url, per="owner", recipients={"bob": "b@example.org"}))

    sent = await jobtrail("sink", "test", "out", "--owner", "bob", "--config", folder / "c.toml")
    unknown = await jobtrail("sink", "test", "out", "--owner", "eve", "--config", folder / "c.toml")

    assert sent.code == 0 and [mail["To"] for mail in mailbox.messages] == ["b@example.org"]
    assert unknown.code == 2 and 'no recipient for "eve"' in unknown.stderr


@pytest.mark.parametrize("topic", ["SECRET-123-{owner}", "{owner}-SECRET-123", "SECRET-123-{owner}-SECRET-456"])
async def test_a_token_beside_the_name_is_hidden_in_an_error(folder, topic):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"json://127.0.0.1:{closed.getsockname()[1]}/{topic}"
        (folder / "c.toml").write_text(sink("notify", url=url, per="owner"))
        to_alice = config.load(folder / "c.toml").sinks["out"].for_owner("alice")

        with pytest.raises(ConnectionError, match="SECRET") as raised:
            await to_alice.send([SAMPLE])

    assert "SECRET" not in to_alice.redact(raised.value)
