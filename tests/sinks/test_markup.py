"""Other people's text reaches each service unchanged, and as no markup or mention."""

import html
import json
import re
import shlex

import pytest
from aiohttp import web
from apprise import Apprise
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace
from requests import Session

from monitor import JobStatus
from monitor.model.records import Problem
from monitor.model.text import printable
from monitor.sinks.delivery import digest_text
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.markup import message_for
from monitor.sinks.notify import NotifySink
from tests.support.sink_events import SAMPLE

NAME = "@all #1 [a](b.example) _c_ *d* `e` <!here> <b> &lt; =?utf-8?q?f?="
DISCORD = f"discord://{'1' * 24}/{'t' * 64}"


def digest_of(name):
    """Returns the digest of a hold in a batch of this name, with a command that names the batch."""
    problem = Problem(kind="other", summary=name, heading="stuck", advice="Mend it.")
    digest = Digest.of([replace(SAMPLE, to=JobStatus.HELD, batch=name, problem=problem)])
    [counted] = [counted for batch in digest.batches.values() for counted in batch.causes.values()]
    counted.selector_command = shlex.join(["jobtrail", "release", "--batch", name])
    return digest


TEXT = digest_text.body(digest_of(NAME), 6000)


def code_in(markdown):
    """Returns the one code block of a document, having checked that nothing else in it is markup or a mention."""
    tokens = MarkdownIt().parse(markdown)
    assert not any(re.search(r"[@#<\[*_`]", token.content) for token in tokens if token.type != "fence")
    [code] = [token.content for token in tokens if token.type == "fence"]
    return code.removesuffix("\n")


async def test_a_mail_has_every_character_in_its_subject_and_its_text(mailbox):
    await NotifySink(mailbox.url).send_digest(digest_of(NAME))

    [message] = mailbox.messages
    assert message["Subject"] == f"jobtrail: {NAME}: 1 held" and message.get_content_type() == "text/plain"
    assert mailbox.texts == [TEXT] and TEXT.count(NAME) == 3


async def test_a_line_end_adds_no_header_to_a_mail(mailbox):
    await NotifySink(mailbox.url).send_digest(digest_of("é =?\r\nBcc: b@example.org"))

    [message] = mailbox.messages
    assert message["Subject"] == r"jobtrail: é =?\r\nBcc: b@example.org: 1 held" and "Bcc" not in message


async def test_a_mail_in_html_has_no_tag_of_a_jobs_and_keeps_its_spaces(mailbox):
    await NotifySink(f"{mailbox.url}&format=html").send_digest(digest_of(NAME))

    page = mailbox.messages[0].get_body(("html",)).get_content().replace("\r", "")
    assert re.findall(r"<.*?>", page) == ["<pre>", "</pre>"]
    assert html.unescape(re.sub(r"</?pre>", "", page)) == TEXT == mailbox.texts[0]


@pytest.mark.parametrize("url", ["ntfy://{}/topic?mode=private", "json://{}/"])
async def test_a_service_that_shows_plain_text_gets_it_as_it_is(receiver, url):
    await NotifySink(url.format(receiver.address)).send_digest(digest_of(NAME))

    [request] = receiver.requests
    assert (request.json["title"], request.json["message"]) == (f"jobtrail: {NAME}: 1 held", TEXT)


@pytest.mark.parametrize("url", ["mmost://{}/token", "ntfy://{}/topic?mode=private&format=markdown"])
async def test_a_service_that_shows_markdown_gets_a_code_block(receiver, url):
    await NotifySink(url.format(receiver.address)).send_digest(digest_of(NAME))

    [request] = receiver.requests
    assert code_in(request.json.get("text") or f"{request.json['title']}\n{request.json['message']}") == TEXT


@given(st.text("`~@#<>[]*_\\\r\n a", min_size=1))
def test_no_text_ends_a_code_block(name):
    message = message_for(Apprise.instantiate("mmost://localhost/token"), digest_of(name))
    assert printable(name) in code_in(f"{message.title}\n{message.body}")


@pytest.fixture
def post_to(receiver, monkeypatch):
    """Sends a digest to a service whose address is fixed, but by way of the test's receiver. Returns the document."""
    request = Session.request
    monkeypatch.setattr(
        Session, "request", lambda self, method, url, **more: request(self, method, receiver.url, **more)
    )

    async def post(url, name):
        await NotifySink(url).send_digest(digest_of(name))
        return receiver.requests[-1].json

    return post


async def test_slack_gets_entities_in_a_code_block(receiver, post_to):
    receiver.answer = lambda _: web.Response(text="ok")

    [attachment] = (await post_to("slack://T000/B000/TOKEN", NAME))["attachments"]

    assert attachment["title"] == "jobtrail: 1 held" and "<" not in attachment["text"]
    assert html.unescape(attachment["text"]) == f"```\n{TEXT}\n```"


async def test_teams_gets_backslashes_as_it_has_no_code_blocks(post_to):
    name = f"{NAME} <at>me</at>"

    card = (await post_to("workflows://localhost:443/flow/signature", name))["attachments"][0]["content"]

    [_, inline, _] = MarkdownIt().parse(card["body"][-1]["text"])
    assert {token.type for token in inline.children} == {"text", "softbreak"} and "entities" not in card["msteams"]
    assert "".join(token.content or "\n" for token in inline.children) == digest_text.body(digest_of(name), 1000)


@pytest.mark.parametrize("url", [DISCORD, f"{DISCORD}?format=markdown"])
async def test_discord_pings_nobody_and_its_command_still_means_the_batch(post_to, url):
    name = "@everyone <@123> @bob ```"

    document = await post_to(url, name)

    text = document["embeds"][0]["description"] if "embeds" in document else document["content"]
    assert not re.search(r"@everyone|<@\d|mentions", json.dumps(document)) and text.count("```") == 2
    assert shlex.split(re.search(r"jobtrail release .*", text)[0])[-1] == name


def test_a_message_fits_its_service_after_escaping():
    events = [replace(SAMPLE, job=f"{n}.0", batch=f"{n}{'<' * 70}") for n in range(200)]
    service = Apprise.instantiate("tgram://123456789:token/100")

    message = message_for(service, Digest.of(events))

    assert len(message.title + message.body) < service.body_maxlen and message.body.endswith("failed</pre>")
