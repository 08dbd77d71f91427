"""Serves the texts that a job's page loads apart: its stdout and stderr, and why it is not running."""

import codecs
import re
from datetime import UTC, datetime

from aiohttp import web

from monitor.model.control import OutputStream
from monitor.model.errors import NoMatch, SourceDown, UsageError
from monitor.model.text import printable
from monitor.web.site import Site, zone_of

# How much of the end is shown at first, and when the job writes faster than a page can show.
_TAIL_BYTES = 64 * 1024
_PATH = "/job/{source}/{job}/{stream:stdout|stderr}"


def routes(site: Site) -> list[web.RouteDef]:
    return [
        site.route(_PATH, output_piece),
        site.route(f"{_PATH}.txt", whole_output),
        site.route("/job/{source}/{job}/why", analysis),
    ]


async def output_piece(site: Site, request: web.Request) -> web.Response:
    """Answers with the text from `offset` on, or else with the end of the output, which replaces what is shown."""
    asked = request.query.get("offset", str(-_TAIL_BYTES))
    try:
        chunk = await site.client._output_at(*_job_and_stream(request), asked)
        if len(chunk.data) > 4 * _TAIL_BYTES:
            chunk = await site.client._output_at(*_job_and_stream(request), -_TAIL_BYTES)
    except (NoMatch, UsageError, PermissionError, SourceDown) as error:
        return web.json_response({"text": "", "note": printable(str(error)), "live": isinstance(error, SourceDown)})
    # A character can be split between two pieces, and so can a line's end. Its first part is read again next time.
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    data = chunk.data.removesuffix(b"\r") if chunk.live else chunk.data
    text = re.sub(r"\r\n?", "\n", decoder.decode(data, final=not chunk.live))
    return web.json_response(
        {
            "text": _as_text(text),
            "replaces": chunk.offset != int(asked),
            "is_cut": bool(chunk.offset) or len(chunk.data) >= _TAIL_BYTES,
            # What is read from the machine that runs the job has no offset.
            "next": None if chunk.offset is None else chunk.offset + len(data) - len(decoder.getstate()[0]),
            "note": chunk.warning and printable(chunk.warning),
            "live": chunk.live,
        }
    )


async def whole_output(site: Site, request: web.Request) -> web.StreamResponse:
    """Answers with the exact bytes of the output, as a file to save."""
    job, stream = _job_and_stream(request)
    pieces = site.client.output(job, stream)
    # An error must come before the headers do.
    first = await anext(pieces, b"")
    file_name = re.sub(r"[^\w.-]", "_", f"{job}.{stream}.txt", flags=re.ASCII)
    headers = {"Content-Type": "text/plain", "Content-Disposition": f'attachment; filename="{file_name}"'}
    response = web.StreamResponse(headers=headers)
    await response.prepare(request)
    await response.write(first)
    async for piece in pieces:
        await response.write(piece)
    return response


async def analysis(site: Site, request: web.Request) -> web.Response:
    """Answers with why the job is not running, in the form of a last piece of output."""
    try:
        why = await site.client.why("{source}/{job}".format_map(request.match_info))
    except (NoMatch, UsageError, PermissionError, SourceDown) as error:
        return web.json_response({"text": "", "note": printable(str(error)), "live": False})
    # Unlike the rest of the page, this is not kept up to date.
    note = f"As of {datetime.now(UTC).astimezone(zone_of(request)):%X}: {printable(why.summary)}"
    return web.json_response({"text": _as_text(why.text), "note": note, "live": False})


def _as_text(lines: str) -> str:
    return re.sub(r"[^\t\n]+", lambda run: printable(run[0]), lines)


def _job_and_stream(request: web.Request) -> tuple[str, OutputStream]:
    parts = request.match_info
    return f"{parts['source']}/{parts['job']}", "stdout" if parts["stream"] == "stdout" else "stderr"
