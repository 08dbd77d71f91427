"""The `notify` sink, which sends messages for people by mail, chat or any other service that Apprise knows."""

import asyncio
import logging
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from apprise import Apprise, AppriseAsset, NotifyBase, NotifyType

from monitor.model.errors import UsageError
from monitor.model.records import ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP, Event
from monitor.sinks.delivery import digest_text, requests_defaults
from monitor.sinks.delivery.digest import Digest
from monitor.sinks.delivery.markup import message_for
from monitor.sinks.delivery.secrets import read_urls, url_secrets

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
    """Sends the text of a digest to each of its Apprise URLs."""

    default_keys: ClassVar[dict[str, object]] = {
        "on": ["failed", "held", "missing", ALERT, GROUP_FINISHED, SOURCE_DOWN, SOURCE_UP],
        "digest": "5m",
    }
    max_events = 1

    def __init__(self, url: str | list[str] | None = None, url_file: Path | None = None) -> None:
        urls = read_urls(url, url_file)
        self._services = [_service(each, number) for number, each in enumerate(urls, 1)]
        self.secrets = [secret for each in urls for secret in url_secrets(each)]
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


def _service(url: str, number: int) -> NotifyBase:
    """Returns Apprise's sender for a URL. An error gives only the URL's number, as a URL can hold a secret."""
    asset = AppriseAsset(app_id="jobtrail", app_desc="jobtrail", async_mode=False, service_timeout=0)
    service = Apprise.instantiate(url, asset=asset)
    if service is None:
        raise UsageError(f"Apprise can't use URL number {number}. See why with: apprise --dry-run -v -b test URL")
    service.socket_read_timeout = max(service.socket_read_timeout, _ANSWER_SECONDS)
    # For mail, Apprise waits no longer for any of the relay's answers than for the connection.
    connect_seconds = _ANSWER_SECONDS if hasattr(service, "smtp_host") else _CONNECT_SECONDS
    service.socket_connect_timeout = max(service.socket_connect_timeout, connect_seconds)
    if service.verify_certificate:
        service.verify_certificate = requests_defaults.SYSTEM_AUTHORITIES
    if ping_payload := getattr(service, "ping_payload", None):
        # Apprise would ping, on Discord, each @name that it finds in the body, beside those that the URL asks for.
        vars(service)["ping_payload"] = lambda *_: ping_payload(" ".join(vars(service).get("ping") or ()))
    return service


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
    result = Apprise(service).notify(
        message.body,
        message.title,
        NotifyType.FAILURE if digest_text.has_problems(digest) else NotifyType.SUCCESS,
        body_format=message.body_format,
        log_level=logging.DEBUG,
    )
    lines = [
        each.message
        for each in result.logs()
        if each.level not in ("DEBUG", "INFO") or each.message.startswith(_ANSWER_PREFIXES)
    ]
    return None if result else " ".join(lines) or "it did not take the message."
