"""The `nats` sink, which publishes events to NATS JetStream.

Each message carries its event's id, so the stream drops a repeat that comes within its duplicate window.
"""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import json

from monitor.model.errors import UsageError
from monitor.model.records import Event
from monitor.model.sink import Rejected
from monitor.sinks.delivery.secrets import is_url, read_line, read_urls, url_secrets, url_without_secrets

try:
    from nats.aio.client import Client
    from nats.js import JetStreamContext
    from nats.js.errors import APIError, NoStreamResponseError
except ImportError as error:
    raise ImportError("it needs nats-py: pip install 'jobtrail[nats]'") from error

# How long a stream that the sink makes remembers message ids.
# JetStream's default of two minutes is shorter than a reboot.
_DUPLICATE_WINDOW_SECONDS = 86400
_ANSWER_SECONDS = 10
# JetStream's code for a message over its stream's max_msg_size.
_TOO_LARGE = 10054
# More than the headers take. The server counts them, and hangs up on a message that is too large.
_HEADER_BYTES = 256


class NatsSink:
    """Publishes each event to SUBJECT.SOURCE.STATUS, and makes a stream for those subjects if there is none."""

    # The default of the config key `backfill`: whether it gets events from before the daemon began to watch.
    wants_backfill = True
    # The most events that one call of `send` is given.
    max_events = 200

    def __init__(
        self,
        url: str | list[str] | None = None,
        url_file: Path | None = None,
        subject: str = "jobtrail",
        stream: str = "JOBTRAIL",
        user: str | None = None,
        password_file: Path | None = None,
        token_file: Path | None = None,
    ) -> None:
        self._urls = read_urls(url, url_file)
        self._subject = subject
        self._stream = stream
        if not all(is_url(each, "nats", "tls") for each in self._urls):
            raise UsageError("a url must be like nats://example.org:4222, or start with tls://")
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", subject):
            raise UsageError(
                'subject must be words with dots between, such as "site.jobs". The source and status are added'
            )
        if not re.fullmatch(r"[\w-]+", stream):
            raise UsageError("stream must be one word of letters, digits, dashes and _")
        if (user is None) != (password_file is None):
            raise UsageError("user and password_file go together")
        password = read_line("password_file", password_file) if password_file else None
        token = read_line("token_file", token_file) if token_file else None
        self._login: dict[str, Any] = {"user": user, "password": password, "token": token}
        # The delivery loop hides these strings in error messages.
        self.secrets = [password or "", token or "", *(secret for each in self._urls for secret in url_secrets(each))]
        self._client: Client | None = None

    def destinations(self) -> list[str]:
        """Says which servers the events go to."""
        return [url_without_secrets(url) for url in self._urls]

    async def send(self, events: Sequence[Event]) -> str:
        """Publishes the events in order, and returns where the last was stored, for `jobtrail sink test` to print.

        Raises Rejected for an event that is too large. After any other failure, the next call makes a new connection.
        """
        try:
            if not (self._client and self._client.is_connected):
                await self.close()
                self._client = Client()
                await self._connect(self._client)
            # Each is acknowledged before the next is sent, or a refusal would let later ones overtake it.
            answers = [await self._publish(self._client, event) for event in events]
        except Rejected:
            raise
        except BaseException:
            await self.close()
            raise
        return answers[-1]

    async def close(self) -> None:
        """Closes the connection, if there is one."""
        client, self._client = self._client, None
        # Closing a client that never connected raises.
        with contextlib.suppress(Exception):
            if client:
                await client.close()

    async def _connect(self, client: Client) -> None:
        # The client raises only "no servers available", and gives the real cause to a callback.
        problems: list[Exception] = []

        async def keep_latest(problem: Exception) -> None:
            problems[:] = [problem]

        try:
            # Trying again is the delivery loop's job. The client takes 0 attempts to mean no limit.
            await client.connect(
                self._urls,
                name="jobtrail",
                error_cb=keep_latest,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=_ANSWER_SECONDS,
                **self._login,
            )
        except Exception as error:
            cause = problems[0] if problems else error
            raise ConnectionError(f"can't connect to NATS: {str(cause) or type(cause).__name__}") from None

    async def _publish(self, client: Client, event: Event) -> str:
        jetstream = client.jetstream(timeout=_ANSWER_SECONDS)
        subject = self._subject_of(event)
        payload = json.encode(event)
        if len(payload) + _HEADER_BYTES > client.max_payload:
            raise Rejected(f"the event is over the server's max_payload of {client.max_payload:,} bytes")
        headers = {"Nats-Msg-Id": event.id}
        try:
            try:
                ack = await jetstream.publish(subject, payload, headers=headers)
            except NoStreamResponseError:
                # The stream is made only once a publish finds none, so an account that may only publish still works.
                await self._make_stream(jetstream)
                ack = await jetstream.publish(subject, payload, headers=headers)
        except APIError as error:
            if error.err_code == _TOO_LARGE:
                raise Rejected(error.description) from None
            raise
        return f"stored as message {ack.seq} of the stream {ack.stream}, on {subject}"

    async def _make_stream(self, jetstream: JetStreamContext) -> None:
        try:
            await jetstream.add_stream(
                name=self._stream, subjects=[f"{self._subject}.>"], duplicate_window=_DUPLICATE_WINDOW_SECONDS
            )
        except APIError as error:
            why = error.description or "the server has no JetStream"
            raise ConnectionError(
                f"no stream takes {self._subject}.>, and {self._stream} can't be made: {why}"
            ) from None

    def _subject_of(self, event: Event) -> str:
        """Returns SUBJECT.SOURCE.STATUS. An event with no new status has the last word of its type in that place."""
        source = re.sub(r"[^\w-]", "_", event.source)
        return f"{self._subject}.{source}.{event.to or event.type.rpartition('.')[2]}"
