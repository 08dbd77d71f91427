"""Sets up Jinja, with the filters and functions that the templates use."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import urlencode

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup, escape
from msgspec.structs import asdict

from monitor.model.records import Request
from monitor.model.status import JobStatus
from monitor.model.text import printable
from monitor.render import formatting, progress
from monitor.render.job_story import action_summary
from monitor.rules.advice import sizing
from monitor.web import links
from monitor.web.action_command import shell_line

# The order of a progress bar: what has ended, what is stuck, what runs, and what waits.
_BAR_ORDER = ("completed", "failed", "removed", "missing", "held", "suspended", "transferring_output", "running")
# One failure among thousands still gets this share of a bar.
_LEAST_SHARE = 0.01


def make_environment() -> jinja2.Environment:
    """Returns the environment, in which any text is escaped, and its control characters are spelled out."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("monitor.web"),
        autoescape=True,
        auto_reload=False,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "ago": _ago,
        "as_code": _quotes_as_code,
        "clock": _clock,
        "command": shell_line,
        "duration": formatting.format_rough_duration,
        "flags": lambda request: " ".join(sizing.flags(request)),
        "in_words": _request_in_words,
        "number": "{:,}".format,
        "plural": formatting.pluralize,
        "query": lambda selector: urlencode(selector, doseq=True),
        "rate": progress.format_rate,
        "size": formatting.format_size,
        "total_of": lambda counts, statuses: sum(counts.get(status, 0) for status in statuses),
        "words": lambda name: name.replace("_", " "),
    }
    environment.globals |= {
        "action_summary": action_summary,
        "bar_segments": _bar_segments,
        "batch_selector": links.batch_selector,
        "example_url": links.example_url,
        "format_counts": formatting.format_counts,
        "in_bar_order": _in_bar_order,
        "job_url": links.job_url,
        "row_selector": links.row_selector,
        "share_ended": progress.format_share_ended,
        "status_detail": formatting.status_detail,
        "time_left": progress.time_left,
        "url": links.url,
    }
    return environment


def _as_text(value: object) -> object:
    if value is None:
        return ""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@jinja2.pass_context
def _clock(context: Context, time: datetime) -> Markup:
    """Returns a time in the browser's zone, with its date unless that is today."""
    local, now = time.astimezone(context["zone"]), datetime.now(UTC).astimezone(context["zone"])
    day = "" if local.date() == now.date() else "%b %d, " if local.year == now.year else "%Y-%m-%d "
    element = Markup('<time datetime="{}" title="{}">{}</time>')
    return element.format(local.isoformat("T", "seconds"), f"{local:%Y-%m-%d %X %Z}", local.strftime(f"{day}%X"))


def _ago(time: datetime) -> str:
    # The access point's clock may be ahead of ours.
    return f"{formatting.format_rough_duration(max(0, (datetime.now(UTC) - time).total_seconds()))} ago"


def _quotes_as_code(text: str) -> Markup:
    """Sets as code what a message has between backquotes."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _request_in_words(request: Request | None) -> str:
    """Returns the sizes and times of a request, such as "4 GB"."""
    given = [(field, amount) for field, amount in asdict(request or Request()).items() if amount]
    return " and ".join(sizing.in_words(*each) for each in given if each[0].endswith(("_bytes", "_seconds")))


def _in_bar_order(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return [(each, counts[each]) for each in dict.fromkeys([*_BAR_ORDER, *JobStatus, *counts]) if counts.get(each)]


def _bar_segments(counts: Mapping[str, int]) -> list[tuple[str, str, str]]:
    """Returns each status of a progress bar, with where it begins and its width, in percent."""
    least = sum(counts.values()) * _LEAST_SHARE
    widths = {status: max(count, least) for status, count in _in_bar_order(counts)}
    segments, start, whole = [], 0.0, sum(widths.values())
    for status, width in widths.items():
        segments.append((status, f"{start / whole:.2%}", f"{width / whole:.2%}"))
        start += width
    return segments
