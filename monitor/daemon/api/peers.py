"""Tells the daemon's own user from other clients, which may only read, and don't see what jobs ran or wrote."""

import os

from aiohttp import web
from aiohttp.typedefs import Handler

from monitor.daemon.api.sockets import peer_uid
from monitor.model.errors import Forbidden
from monitor.model.privacy import json_without_private


def is_own_user(request: web.Request) -> bool:
    """Returns whether the client runs as the same user as the daemon. One that has hung up does not."""
    connection = request.get_extra_info("socket")
    return connection is not None and peer_uid(connection) == os.geteuid()


def require_own_user(request: web.Request) -> None:
    """Raises Forbidden unless the client runs as the same user as the daemon."""
    if not is_own_user(request):
        raise Forbidden("Only the user that the daemon runs as may change what it does, or use its logins.")


def for_client(request: web.Request, documents: bytes) -> bytes:
    """Returns as much of this JSON as the client may see. Every frame of a stream must pass through it."""
    return documents if is_own_user(request) else json_without_private(documents)


@web.middleware
async def hide_private_from_others(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Passes every whole JSON answer through `for_client`, so that no route can forget to."""
    response = await handler(request)
    if isinstance(response, web.Response) and isinstance(response.body, bytes) and "json" in response.content_type:
        response.body = for_client(request, response.body)
    return response
