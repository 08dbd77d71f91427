"""Writes answers as JSON, and errors as problem+json."""

from collections.abc import Awaitable, Callable, Sequence
from http import HTTPStatus
from typing import TypeVar

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import json

from monitor.model.errors import CursorGone, Forbidden, NoDaemon, NoMatch, SourceError, StoreDamaged, UsageError
from monitor.model.responses import NO_SUCH_ROUTE, ErrorBody
from monitor.model.text import printable_json, valid_utf8

Cursor = TypeVar("Cursor")

# Reading and encoding this many records keeps the daemon from other work for a few milliseconds.
_RECORDS_AT_ONCE = 500
# The first that fits is taken, so a subclass comes before its base.
_STATUSES: dict[type[Exception], int] = {
    StoreDamaged: 500,
    UsageError: 400,
    Forbidden: 403,
    NoMatch: 404,
    CursorGone: 410,
    SourceError: 502,
    NoDaemon: 503,
}


def json_response(document: object, status: int = 200, content_type: str = "application/json") -> web.Response:
    """Returns a response whose body is the document as one line of JSON, which is safe to print in a terminal."""
    return web.Response(body=printable_json(json.encode(document)) + b"\n", status=status, content_type=content_type)


async def page_response(
    key: str, read: Callable[[Cursor, int], Awaitable[tuple[Sequence[object], Cursor]]], cursor: Cursor, limit: int
) -> web.Response:
    """Returns a response with up to `limit` records under `key`, and with the cursor after them under "next".

    `read` gives up to so many records after a cursor, and the next cursor. A long page is read in several parts.
    """
    parts = []
    for start in range(0, limit, _RECORDS_AT_ONCE):
        records, cursor = await read(cursor, min(_RECORDS_AT_ONCE, limit - start))
        if records:
            parts.append(printable_json(json.encode(records))[1:-1])
        if cursor is None or len(records) < _RECORDS_AT_ONCE:
            break
    body = b'{"%b":[%b],"next":%b}\n' % (key.encode(), b",".join(parts), printable_json(json.encode(cursor)))
    return web.Response(body=body, content_type="application/json")


@web.middleware
async def errors_as_problem_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Turns whatever a route raises into an error status with a sentence for people."""
    try:
        return await handler(request)
    except web.HTTPNotFound:
        routes = ", ".join(dict.fromkeys(resource.canonical for resource in request.app.router.resources()))
        return _problem_response(_problem(404, f"{NO_SUCH_ROUTE} Choose from: {routes}."))
    except web.HTTPMethodNotAllowed as error:
        response = _problem_response(_problem(405, f"This route takes {' or '.join(sorted(error.allowed_methods))}."))
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPException as error:
        return _problem_response(_problem(error.status, error.text or error.reason))
    except Exception as error:
        problem = error_body(error, request.path)
        if request.writer.output_size:
            raise
        return _problem_response(problem)


def error_body(error: Exception, route: str) -> ErrorBody:
    """Returns what to tell a client of an error. One that is not meant for people is a bug, and is logged."""
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return _problem(status, str(error))
    # A request commits nothing by itself, so the daemon can go on.
    structlog.get_logger().error("a request failed", route=route, exc_info=error)
    return _problem(500, "This request met a bug in jobtrail. The daemon's log has the details.")


def _problem(status: int, detail: str) -> ErrorBody:
    return ErrorBody(title=HTTPStatus(status).phrase, status=status, detail=valid_utf8(detail))


def _problem_response(problem: ErrorBody) -> web.Response:
    return json_response(problem, problem.status, "application/problem+json")
