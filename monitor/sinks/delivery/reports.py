"""Adds the HTML reports of finished batches to a digest, for `attach_report`."""

import glob
import re
import shlex
from collections.abc import Awaitable, Callable

import structlog

from monitor.model.selector import IdPattern, Selector
from monitor.sinks.delivery.digest import BatchDigest, BatchKey, Digest
from monitor.sinks.delivery.digest_commands import selector_words

# Takes a title and a selector, and returns the page of the report on those jobs, with nothing private in it.
ReportMaker = Callable[[str, Selector], Awaitable[str]]

# Relays commonly refuse a mail of over 10 MB, and base64 adds a third.
_MAX_REPORTS = 5
_MAX_BYTES = 6_000_000


async def add_reports(digest: Digest, make_report: ReportMaker) -> None:
    """Gives the digest the reports of its first few finished batches, and for the others the command that makes one."""
    room = _MAX_BYTES
    for key, batch in digest.batches.items():
        if not (key and (finished := _finished(key, batch))):
            continue
        title, selector = finished
        page = await _page(make_report, title, selector) if len(digest.reports) < _MAX_REPORTS else None
        if page and len(page) <= room:
            room -= len(page)
            digest.reports[_file_name(title, digest)] = page
        else:
            batch.report_command = shlex.join(
                ["jobtrail", "report", *selector_words(selector), "--html", "report.html"]
            )


def _finished(key: BatchKey, batch: BatchDigest) -> tuple[str, Selector] | None:
    """Returns a title and a selector for what has finished: the batch, a DAG, or clusters and packs in no batch."""
    owners = (key.owner,) if key.owner else ()
    if key.name and "batch" in batch.finished:
        pattern = glob.escape(key.name)
        return key.name, Selector(sources=(key.source,), owners=owners, batches=(pattern,), since=batch.since)
    names = [name for kind, groups in batch.finished.items() if kind == "dag" or not key.name for name in groups.names]
    if not names:
        return None
    ids = tuple(IdPattern.of(key.source, name) for name in names)
    return key.name or f"Jobs {', '.join(names)}", Selector(ids=ids, owners=owners)


async def _page(make_report: ReportMaker, title: str, selector: Selector) -> bytes | None:
    try:
        return (await make_report(title, selector)).encode()
    except Exception as error:
        # The news matters more than its attachment.
        structlog.get_logger().warning("could not make a report to attach", batch=title, reason=repr(error))
        return None


def _file_name(batch: str, digest: Digest) -> str:
    """Returns a name that is safe in a mail header and on any disk, and that no other report of the digest has."""
    stem = re.sub(r"[^\w.-]+", "_", batch, flags=re.ASCII).strip("._-")[:60] or "report"
    return f"{stem}-{len(digest.reports) + 1}.html" if f"{stem}.html" in digest.reports else f"{stem}.html"
