"""The `webhook` sink, which posts events as CloudEvents over HTTP, signed as Standard Webhooks says."""

import asyncio
import base64
import contextlib
import hmac
import re
import time
from collections.abc import Sequence
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from msgspec import json

from monitor.model.errors import UsageError
from monitor.model.records import Event
from monitor.model.sink import Busy, Rejected
from monitor.model.text import printable
from monitor.sinks.delivery.secrets import is_url, read_line, read_lines, read_urls, url_secrets, url_without_secrets

# These statuses are about the event. Any other, such as 401, 410 or 415, would meet every event and can be mended.
_REJECTIONS = (400, 409, 413, 422)
_OUR_HEADERS = re.compile(r"webhook-(id|timestamp|signature)|content-length|transfer-encoding", re.I)
_ANSWER_BYTES = 64 * 1024


class WebhookSink:
    """Posts each event, or all the events of a digest, to one URL."""

    max_events = 1

    def __init__(
        self,
        url: str | None = None,
        url_file: Path | None = None,
        secret_file: Path | None = None,
        headers: dict[str, str] | None = None,
        header_files: dict[str, Path] | None = None,
    ) -> None:
        self._url, *more = read_urls(url, url_file)
        if more or not is_url(self._url, "http", "https"):
            raise UsageError("the url must be one URL, such as https://example.org/hook")
        signing = read_lines("secret_file", secret_file) if secret_file else []
        self._keys = [_signing_key(secret, secret_file) for secret in signing]
        from_files = {name: read_line("header file", path) for name, path in (header_files or {}).items()}
        self._headers = {name.lower(): value for name, value in ((headers or {}) | from_files).items()}
        for name, value in self._headers.items():
            if _OUR_HEADERS.fullmatch(name):
                raise UsageError(f'the header "{name}" is set by the sink itself')
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or not value.isprintable():
                raise UsageError("a header's name must be one word, and its value one line of text")
        # Of "Bearer TOKEN", a receiver may quote the token alone.
        values = [
            part for value in self._headers.values() for part in (value, value.rpartition(" ")[2]) if len(part) > 3
        ]
        self.secrets = [*url_secrets(self._url), *values, *(each.removeprefix("whsec_") for each in signing)]
        self._proxy = _proxy_for(self._url)
        if self._proxy and "@" in self._proxy:
            self.secrets += url_secrets(self._proxy)
        self._session: aiohttp.ClientSession | None = None

    def destinations(self) -> list[str]:
        """Says where the requests go."""
        return [url_without_secrets(self._url)]

    async def send(self, events: Sequence[Event]) -> str:
        """Posts each event in a request of its own."""
        answers = [await self._post(each.id, "cloudevents", _cloud_event(each)) for each in events]
        return answers[-1]

    async def send_batch(self, events: Sequence[Event]) -> str:
        """Posts all the events of a digest as one CloudEvents batch."""
        batch = list(map(_cloud_event, events))
        return await self._post(f"{events[0].id}-{events[-1].seq}", "cloudevents-batch", batch)

    async def close(self) -> None:
        """Closes the connection, if there is one."""
        session, self._session = self._session, None
        if session:
            await session.close()

    async def _post(self, message_id: str, media_type: str, document: object) -> str:
        """Posts one signed document and returns the receiver's answer, or raises it if the status is not 2xx."""
        body = json.encode(document)
        now = str(int(time.time()))
        headers = {"content-type": f"application/{media_type}+json", "user-agent": "jobtrail", **self._headers}
        headers |= {"webhook-id": message_id, "webhook-timestamp": now}
        if self._keys:
            signatures = (hmac.digest(key, f"{message_id}.{now}.".encode() + body, "sha256") for key in self._keys)
            headers["webhook-signature"] = " ".join(f"v1,{base64.b64encode(each).decode()}" for each in signatures)
        # With `trust_env`, aiohttp would find the proxy itself, but also send the receiver a login from ~/.netrc.
        self._session = self._session or aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), proxy=self._proxy)
        # A redirect would turn the POST into a GET, or take the headers to another host.
        async with self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as response:
            text = b""
            # The body is only shown, so a body that is slow or cut does not fail the request.
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                async with asyncio.timeout(1):
                    while len(text) < _ANSWER_BYTES and (more := await response.content.readany()):
                        text += more
        answer = f"HTTP {response.status} {response.reason or ''}: {text.decode(errors='replace')}".rstrip(": ")
        if 200 <= response.status < 300:
            return answer
        if (seconds := _retry_after_seconds(response.headers.get("Retry-After", "").strip())) is not None:
            raise Busy(answer, seconds)
        raise Rejected(answer) if response.status in _REJECTIONS else ConnectionError(answer)


def _proxy_for(url: str) -> str | None:
    """Returns the proxy that the variables HTTP_PROXY, HTTPS_PROXY and NO_PROXY give for a URL, if any."""
    parts = urlsplit(url)
    proxy = getproxies().get(parts.scheme)
    if not proxy or proxy_bypass(parts.hostname or "") or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _cloud_event(event: Event) -> dict[str, object]:
    """Returns the CloudEvents 1.0 envelope that has this event as its data."""
    subject = event.job or event.name
    return {
        "specversion": "1.0",
        "id": event.id,
        "source": f"/jobtrail/{quote(event.source)}",
        "type": event.type,
        "time": event.time,
        **({"subject": printable(subject)} if subject else {}),
        "datacontenttype": "application/json",
        "data": event,
    }


def _signing_key(secret: str, path: Path | None) -> bytes:
    """Decodes a secret of the form whsec_BASE64, with or without its prefix and its padding."""
    text = secret.removeprefix("whsec_").rstrip("=")
    with contextlib.suppress(ValueError):
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    raise UsageError(
        f"the secret_file {path} must hold whsec_ and then base64. Make one: echo whsec_$(openssl rand -base64 32)"
    )


def _retry_after_seconds(retry_after: str) -> float | None:
    """Returns how long a Retry-After header asks us to wait. The header has a number of seconds, or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]*)?", retry_after):
        return float(retry_after)
    date = parsedate_tz(retry_after)
    return mktime_tz(date) - time.time() if date else None
