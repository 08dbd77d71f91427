"""Answers as JSON, and errors as problem+json."""

from http import HTTPStatus

import structlog
from aiohttp import web
from aiohttp.typedefs import Handler
from msgspec import json

from monitor.model.errors import CursorGone, Forbidden, NoDaemon, NoMatch, SourceError, StoreDamaged, UsageError
from monitor.model.text import printable_json, valid_utf8

_STATUSES: dict[type[Exception], int] = {
    StoreDamaged: 500, UsageError: 400, Forbidden: 403, NoMatch: 404, CursorGone: 410, SourceError: 502, NoDaemon: 503,
}  # fmt: skip


def json_response(document: object, status: int = 200, content_type: str = "application/json") -> web.Response:
    return web.Response(body=printable_json(json.encode(document)) + b"\n", status=status, content_type=content_type)


@web.middleware
async def errors_as_problem_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        routes = ", ".join(dict.fromkeys(resource.canonical for resource in request.app.router.resources()))
        return _problem(404, f"There is no such route. Choose from: {routes}.")
    except web.HTTPMethodNotAllowed as error:
        response = _problem(405, f"This route takes {' or '.join(sorted(error.allowed_methods))}.")
        response.headers["Allow"] = error.headers["Allow"]
        return response
    except web.HTTPException as error:
        return _problem(error.status, error.text or error.reason)
    except Exception as error:
        for kind, status in _STATUSES.items():
            if isinstance(error, kind):
                return _problem(status, str(error))
        # A request commits nothing by itself, so the daemon can go on.
        structlog.get_logger().exception("a request failed", route=request.path)
        if request.writer.output_size:
            raise
        return _problem(500, "This request met a bug in jobtrail. The daemon's log has the details.")


def _problem(status: int, detail: str) -> web.Response:
    problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": valid_utf8(detail),
    }
    return json_response(problem, status, "application/problem+json")
