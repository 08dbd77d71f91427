"""Real servers on loopback for sinks to send to."""

import asyncio
import contextlib
import email.policy
import json
import signal
import time
from typing import NamedTuple

import nats
from aiohttp import web
from aiosmtpd.smtp import SMTP

from tests.support.daemon import eventually
from tests.support.pool import free_port


class ReceivedRequest(NamedTuple):
    """A request that an `HttpReceiver` got, with when it was answered and with which status."""

    at: float
    headers: dict
    body: bytes
    status: int

    @property
    def json(self):
        return json.loads(self.body)


class HttpReceiver:
    """An HTTP server that records each POST. Its `answer` takes the body, and gives a status or a response."""

    def __init__(self):
        self.requests = []
        # A test can replace it, also with an async function.
        self.answer = lambda body: 200

    async def start(self, tls=None):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=tls).start()
        self.address = f"127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{'https' if tls else 'http'}://{self.address}/hook"
        return self

    async def stop(self):
        await self._runner.cleanup()

    @property
    def connections(self):
        return len(self._runner.server.connections)

    @property
    def taken(self):
        """The requests that were answered with 200."""
        return [request for request in self.requests if request.status == 200]

    @property
    def events(self):
        """The events in the CloudEvents that were taken."""
        return [request.json["data"] for request in self.taken]

    async def _handle(self, request):
        body = await request.read()
        answer = self.answer(body)
        answer = await answer if asyncio.iscoroutine(answer) else answer
        response = web.Response(status=answer) if isinstance(answer, int) else answer
        headers = {name.lower(): value for name, value in request.headers.items()}
        self.requests.append(ReceivedRequest(time.monotonic(), headers, body, response.status))
        return response


class Mailbox:
    """An SMTP server that keeps each mail."""

    def __init__(self):
        self.messages = []
        # The addresses that it refuses.
        self.unknown = set()
        # How long it takes to say that it has kept a mail.
        self.answer_seconds = 0

    async def start(self, tls=None):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(
            lambda: SMTP(self, hostname="localhost", tls_context=tls), "127.0.0.1", 0
        )
        port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'mailtos' if tls else 'mailto'}://127.0.0.1:{port}?from=jobtrail@example.org&to=me@example.org"
        return self

    async def stop(self):
        self._server.close()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address in self.unknown:
            return "550 no such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.messages.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
        await asyncio.sleep(self.answer_seconds)
        return "250 OK"

    @property
    def texts(self):
        """The plain text of each mail."""
        return [message.get_body(("plain",)).get_content().replace("\r", "").strip() for message in self.messages]

    @property
    def first_lines(self):
        """The first line of each mail, which has a batch's counts."""
        return [text.splitlines()[0] for text in self.texts]


class Broker:
    """nats-server with JetStream. It keeps its port and its streams when it is started again."""

    def __init__(self, folder):
        self._folder = folder
        self.port = free_port()
        self._process = None
        self.url = f"nats://127.0.0.1:{self.port}"

    async def start(self, *options):
        arguments = "-a", "127.0.0.1", "-p", str(self.port), "-js", "-sd", self._folder, *options
        self._process = await asyncio.create_subprocess_exec("nats-server", *arguments)
        await eventually(self._listens)
        return self

    async def stop(self, how=signal.SIGTERM):
        if self._process and self._process.returncode is None:
            self._process.send_signal(how)
            await self._process.wait()

    @contextlib.asynccontextmanager
    async def jetstream(self):
        async with await nats.connect(self.url) as client:
            yield client.jetstream(timeout=30)

    async def messages(self, stream="JOBTRAIL"):
        async with self.jetstream() as jetstream:
            state = (await jetstream.stream_info(stream)).state
            return [await jetstream.get_msg(stream, seq) for seq in range(1, state.last_seq + 1)]

    async def _listens(self):
        with contextlib.suppress(OSError):
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            with contextlib.closing(writer):
                return await reader.readline()
