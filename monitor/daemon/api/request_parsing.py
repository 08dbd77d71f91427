"""What a request asks, and who asks it."""

import os
import socket
import struct
from typing import TypeVar

from aiohttp import web
from msgspec import DecodeError, json

from monitor.model.errors import Forbidden, UsageError
from monitor.model.selector import Selector
from monitor.schedulers.registry import is_job_id

T = TypeVar("T")


def read_selector(request: web.Request, *other_keys: str) -> Selector:
    return Selector.parse([(key, value) for key, value in request.query.items() if key not in other_keys], is_job_id)


async def read_body(request: web.Request, kind: type[T], example: str) -> T:
    try:
        return json.decode(await request.read() or b"{}", type=kind)
    except (DecodeError, UnicodeDecodeError, RecursionError, web.RequestPayloadError) as error:
        raise UsageError(f"The body must be JSON such as {example}: {error}.") from None


def require_own_user(request: web.Request) -> None:
    connection = request.get_extra_info("socket")
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    if struct.unpack("iII", credentials)[1] != os.geteuid():
        raise Forbidden("Only the user that the daemon runs as may change what it does, or use its logins.")
