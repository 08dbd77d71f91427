"""Writes a digest for one Apprise service, so that other people's text in it is shown as it is.

A batch name or a hold reason must not become markup or a mention, and a command must work when it is copied.
"""

import html
import re
from email.header import Header
from typing import NamedTuple

from apprise import NotifyBase, NotifyFormat

from monitor.sinks.delivery import digest_text
from monitor.sinks.delivery.digest import Digest

_MAX_BODY_LENGTH = 6000
# A title can't be put in a code block, so where it may be read as markup, only such a batch name goes in it.
_PLAIN_NAME = re.compile(r"[^\W_]+(?:[ _.+-][^\W_]+)*")
_COMMAND = re.compile(r"^(→ .*?)( jobtrail (?:release|rerun|show|report) .*)$")
# It has no width, and keeps a service from recognising the characters on its two sides as one sequence.
_WORD_JOINER = "\u2060"

# The services here are named by their classes in Apprise. These show Markdown, though Apprise sends them plain text.
_SHOW_MARKDOWN = frozenset({"Mattermost", "Zulip", "Discord", "Fluxer", "Revolt", "NextcloudTalk", "Ryver", "HumHub"})
# These have Markdown without code blocks. Apprise escapes plain text for them with backslashes.
_LACK_CODE_BLOCKS = frozenset({"Workflows"})
# The places at which to part a sequence that a service acts on even in a code block, and has no escape for.
_IN_FENCE = r"(?<=`)(?=``)"
_IN_DISCORD_MENTION = r"(?<=@)(?=everyone|here|[!&]?\d+>)"
_IN_ANY_MENTION = r"(?<=@)(?=\w)"
_UNESCAPABLE = {
    **dict.fromkeys(["Slack", "GoogleChat", "RocketChat"], _IN_FENCE),
    **dict.fromkeys(["Discord", "Fluxer"], f"{_IN_FENCE}|{_IN_DISCORD_MENTION}"),
    **dict.fromkeys(["Mastodon", "Misskey", "Twitter", "NextcloudTalk"], _IN_ANY_MENTION),
    "Matrix": r"(?<=@)(?=room)",
}


class Message(NamedTuple):
    """A title and a body, and the format that Apprise is to take the body for."""

    title: str
    body: str
    body_format: NotifyFormat


def message_for(service: NotifyBase, digest: Digest) -> Message:
    """Returns the message about a digest for this service, within the service's limit on its length."""
    names = {each.__name__.removeprefix("Notify") for each in type(service).__mro__}
    # Slack takes some plain text for markup too, unless the URL has asked for no Markdown.
    body_format = service.resolve_format(NotifyFormat.MARKDOWN if "Slack" in names else NotifyFormat.TEXT)
    has_markup = body_format is not NotifyFormat.TEXT or bool(names & (_SHOW_MARKDOWN | _UNESCAPABLE.keys()))
    title = digest_text.title(digest, names=_PLAIN_NAME if has_markup and "Email" not in names else None)
    if "Email" in names and "=?" in title:
        # A mail program would decode what follows, unless the whole subject is encoded.
        title = Header(title, "utf-8").encode(linesep=" ")
    limit = min(service.body_maxlen, _MAX_BODY_LENGTH)
    if not service.title_maxlen or "Discord" in names:
        # The title and a line end go in the body.
        limit -= len(title) + 4
    room = limit
    while room > 0:
        message = Message(title, *_escape(digest_text.body(digest, room), body_format, names))
        if len(message.body) <= limit:
            return message
        room = room * 9 // 10
    return Message("", title, NotifyFormat.TEXT)


def _escape(text: str, body_format: NotifyFormat, names: set[str]) -> tuple[str, NotifyFormat]:
    """Returns plain text as a service with these class names must be sent it, and the format that it is then in."""
    for name in names & _UNESCAPABLE.keys():
        text = "\n".join(_part_sequences(line, _UNESCAPABLE[name]) for line in text.split("\n"))
    if body_format is NotifyFormat.HTML:
        # Apprise would write each space as &nbsp;, which a shell does not take for one.
        return f"<pre>{html.escape(text, quote=False)}</pre>", body_format
    if names & _SHOW_MARKDOWN or (body_format is NotifyFormat.MARKDOWN and not names & _LACK_CODE_BLOCKS):
        # Only a line of nothing but backticks would end the block, and every line has words of ours.
        return f"```\n{text}\n```", body_format
    return text, NotifyFormat.TEXT


def _part_sequences(line: str, places: str) -> str:
    """Puts something that changes no meaning at these places: an empty string in a command, and elsewhere no width."""
    match = _COMMAND.match(line)
    prose, command = match.groups() if match else (line, "")
    return re.sub(places, _WORD_JOINER, prose) + re.sub(places, "''", command)
