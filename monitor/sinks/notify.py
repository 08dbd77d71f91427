"""The `notify` sink, which sends messages for people by mail, chat or any other service that Apprise knows."""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from apprise import Apprise, NotifyBase, NotifyType
from apprise.attachment.memory import AttachMemory
from apprise.plugins.email import NotifyEmail

from monitor.model.errors import UsageError
from monitor.model.records import ACTION, ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP, Event
from monitor.model.text import check_choice
from monitor.sinks.delivery import digest_text, requests_defaults
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.markup import message_for
from monitor.sinks.delivery.secrets import read_urls, url_secrets
from monitor.sinks.recipients import Recipients, describe_service, make_service

# A service that answers after we have hung up would get each message again and again. This can be longer than the
# sink's `timeout`, because the thread waits on, and notes the answer for the next try.
_ANSWER_SECONDS = 300
_CONNECT_SECONDS = 15
# Among the recipients that have a message, this marks that the whole service has it.
_EVERYONE = "everyone"

# Their log lines can quote a URL. What matters in them comes back with each result.
logging.getLogger("apprise").propagate = logging.getLogger("urllib3").propagate = False
# Only at this level does Apprise tell what the receiver said, in lines that start with these words.
logging.getLogger("apprise").setLevel(logging.DEBUG)
_ANSWER_PREFIXES = ("Socket Exception:", "Response Details:")
requests_defaults.install()


class NotifySink:
    """Sends the text of a digest to each of its Apprise URLs, or with `per` gives a sender for each owner."""

    default_keys: ClassVar[dict[str, object]] = {
        "on": ["failed", "held", "missing", ALERT, ACTION, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP],
        "digest": "5m",
    }
    max_events = 1

    def __init__(
        self,
        url: str | list[str] | None = None,
        url_file: Path | None = None,
        per: str | None = None,
        recipients: dict[str, str | list[str] | dict[str, Any]] | None = None,
        attach_report: bool = False,
    ) -> None:
        if per is not None:
            check_choice("per", per, ["owner"])
        elif recipients is not None:
            raise UsageError('`recipients` needs per = "owner"')
        needs_url = url or url_file or not recipients
        urls = read_urls(url, url_file, per_owner=per is not None) if needs_url else []
        self._recipients = Recipients(urls, recipients or {}) if per else None
        own_urls = self._recipients.own_urls if self._recipients else []
        self.secrets = [secret for each in (*urls, *own_urls) for secret in url_secrets(each)]
        self._services = [] if per else [make_service(each, f"URL number {n}") for n, each in enumerate(urls, 1)]
        self._sender = _Sender(lambda: self._services, self.secrets)

    def destinations(self) -> list[str]:
        """Says who gets the messages."""
        return self._recipients.describe() if self._recipients else [*map(describe_service, self._services)]

    def has_recipient(self, owner: str) -> bool:
        """Says whether this owner is to get messages of their own."""
        return bool(self._recipients and self._recipients.has(owner))

    def for_owner(self, owner: str) -> "_Sender":
        """Returns the sink for one owner's messages. Each of its tries fails if the name can't be in an address."""
        assert self._recipients
        return _Sender(partial(self._recipients.services, owner), self.secrets)

    async def send(self, events: Sequence[Event]) -> str:
        """Sends one message about these events."""
        return await self._sender.send(events)

    async def send_digest(self, digest: Digest) -> str:
        """Sends one message about a digest, and raises if any recipient did not take it."""
        return await self._sender.send_digest(digest)


class _Sender:
    """Sends each message to the same few services, which `make_services` returns."""

    def __init__(self, make_services: Callable[[], list[NotifyBase]], secrets: list[str]) -> None:
        self._make_services, self.secrets = make_services, secrets
        self._services: list[NotifyBase] = []
        self._sending = threading.Lock()
        # The id of the last event in the message that was last tried.
        self._message_id = ""
        # For each service, the recipients that have that message, so that one's failure brings the others no repeats.
        self._delivered: list[set[str]] = []

    async def send(self, events: Sequence[Event]) -> str:
        """Sends one message about these events."""
        return await self.send_digest(Digest.of(events))

    async def send_digest(self, digest: Digest) -> str:
        """Sends one message about a digest, and raises if any recipient did not take it."""
        return await asyncio.to_thread(self._send_to_all, digest)

    def _send_to_all(self, digest: Digest) -> str:
        # The thread of an earlier call runs on after that call has timed out.
        if not self._sending.acquire(blocking=False):
            raise ConnectionError("timed out: an earlier message has had no answer yet")
        try:
            self._services = self._services or [*map(_adjust, self._make_services())]
            if self._message_id != digest.last_event_id:
                self._message_id = digest.last_event_id
                self._delivered = [set() for _ in self._services]
            problems = []
            for service, delivered in zip(self._services, self._delivered, strict=True):
                if _EVERYONE not in delivered and (problem := _send(service, digest, delivered)):
                    problems.append(f"{service.service_name}: {problem}")
                else:
                    delivered.add(_EVERYONE)
        finally:
            self._sending.release()
        if problems:
            raise ConnectionError(" ".join(problems))
        return f"accepted by {', '.join(str(service.service_name) for service in self._services)}"


def _adjust(service: NotifyBase) -> NotifyBase:
    """Gives one of Apprise's senders our timeouts and certificates, and returns it."""
    service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
    # For mail, Apprise waits no longer for any of the relay's answers than for the connection.
    connect_seconds = _ANSWER_SECONDS if hasattr(service, "smtp_host") else _CONNECT_SECONDS
    service.socket_connect_timeout = max(service.socket_connect_timeout, connect_seconds)
    if service.verify_certificate:
        service.verify_certificate = requests_defaults.SYSTEM_AUTHORITIES
    if isinstance(service, NotifyEmail):
        _send_copies_apart(service)
    if ping_payload := getattr(service, "ping_payload", None):
        # Apprise would ping, on Discord, each @name that it finds in the body, beside those that the URL asks for.
        vars(service)["ping_payload"] = lambda *_: ping_payload(" ".join(vars(service).get("ping") or ()))
    return service


def _send_copies_apart(mail: NotifyEmail) -> None:
    """Gives each `cc` and `bcc` address a mail of its own.

    If the relay refused one address of a shared mail, the others would get it again at every try.
    """
    if mail.cc:
        mail.headers["Cc"] = ", ".join(sorted(mail.cc))
    others = (mail.cc | mail.bcc) - {address for _, address in mail.targets}
    vars(mail).update(targets=[*mail.targets, *((False, each) for each in sorted(others))], cc=set(), bcc=set())


def _send(service: NotifyBase, digest: Digest, delivered: set[str]) -> str | None:
    """Sends a digest to one service, and returns what went wrong, if anything did.

    `delivered` has the addresses or channels to leave out, and gains those that take the message.
    """
    earlier = frozenset(delivered)
    # A service asks these of each recipient. Apprise's own remember nothing from one call to the next.
    vars(service).update(
        is_delivered=lambda key, per_message=False: repr(key) in earlier,
        mark_delivered=lambda key, per_message=False: delivered.add(repr(key)),
    )
    message = message_for(service, digest)
    reports = digest.reports if service.attachment_support else {}
    files = [AttachMemory(page, name, "text/html") for name, page in reports.items()]  # type: ignore[no-untyped-call]
    result = Apprise(service).notify(
        message.body,
        message.title,
        NotifyType.FAILURE if digest_text.has_problems(digest) else NotifyType.SUCCESS,
        body_format=message.body_format,
        attach=[*files] or None,
        log_level=logging.DEBUG,
    )
    lines = [
        each.message
        for each in result.logs()
        if each.level not in ("DEBUG", "INFO") or each.message.startswith(_ANSWER_PREFIXES)
    ]
    return None if result else " ".join(lines) or "it did not take the message."
