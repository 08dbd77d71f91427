"""The framing of server-sent events, which the event stream, the board and a wait all use."""

from aiohttp import web
from msgspec import json

from monitor.daemon.api.json_responses import error_body
from monitor.model.text import printable_json

# A stream with nothing to say sends something this often, so that a client can tell it from a daemon that hangs.
KEEPALIVE_SECONDS = 15
KEEPALIVE = b": keepalive\n\n"


def wants_stream(request: web.Request) -> bool:
    """Returns whether the client has asked for server-sent events rather than one JSON answer."""
    return "text/event-stream" in request.headers.get("Accept", "")


def stream_response() -> web.StreamResponse:
    """Returns a response for server-sent events, which has yet to be prepared."""
    return web.StreamResponse(headers={"Content-Type": "text/event-stream", "Cache-Control": "no-store"})


def data_frame(document: object) -> bytes:
    """Returns one event whose data is the document as JSON."""
    return b"data: %s\n\n" % printable_json(json.encode(document))


def error_frame(error: Exception, route: str) -> bytes:
    """Returns the last event of a stream that fails when it is too late for an error status."""
    return b"event: error\n" + data_frame(error_body(error, route))
