"""The report as one page that needs no other file, and runs no script."""

import html
from collections.abc import Iterable, Sequence
from importlib import resources

from monitor.model.report import PlotData, Report
from monitor.model.text import printable
from monitor.render import charts
from monitor.render.report_sections import CommandNote, Section, dag_statuses, headline_figures, period, sections

_LONGEST_TEXT = 400
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,">
<title>{title}: jobtrail report</title>
<style>{style}</style>
</head>
<body>
<header><p class="brand">jobtrail report</p><h1>{title}</h1><p>{subtitle}</p></header>
<main>
{body}
</main>
</body>
</html>
"""


def page(title: str, report: Report) -> str:
    """Returns the HTML of a report that was made with its plots."""
    assert report.plots
    covered = f"{period(report)}, in {report.began_at.astimezone().tzname()}." if report.began_at else None
    drawn = {
        "Jobs by status over time": charts.statuses_chart(report.timeline),
        "Run times": charts.run_times_chart(report.plots.run_seconds),
        "Memory against the request": charts.memory_chart(report.plots.memory),
    }
    parts = [
        f'<section class="wide">{_outcomes(report)}</section>',
        *(_chart(name, chart, is_wide=not index) for index, (name, chart) in enumerate(drawn.items())),
        _series(report.plots),
        *map(section_html, sorted(sections(report), key=lambda each: each.title == "Hosts")),
    ]
    return document(title, filter(None, [covered, *dag_statuses(report)]), "\n".join(parts))


def document(title: str, sentences: Iterable[str], body: str) -> str:
    """Returns a whole page with a title, some sentences below it, and a body that is HTML already."""
    style = "".join(resources.files(__package__).joinpath(name).read_text() for name in ("report.css", "charts.css"))
    return _PAGE.format(title=_text(title), style=style, subtitle=" ".join(map(_text, sentences)), body=body)


def _text(text: str | None) -> str:
    """Returns other people's text as HTML, cut if it is long."""
    text = printable(text or "")
    return html.escape(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")


def _outcomes(report: Report) -> str:
    figures = {"job" if report.total == 1 else "jobs": f"{report.total:,}", **headline_figures(report)}
    tiles = "".join(f"<li><b>{value or 'unknown'}</b>{name}</li>" for name, value in figures.items())
    bar = key = ""
    for status in dict.fromkeys([*charts.STACKED_STATUSES, *report.counts]):
        if count := report.counts.get(status):
            bar += f'<i class="status-{_text(status)}" style="flex:{count}"></i>'
            key += f'<li><i class="status-{_text(status)}"></i><b>{count:,}</b> {_text(status)}</li>'
    return f'<ul class="tiles">{tiles}</ul><div class="bar">{bar}</div><ul class="key">{key}</ul>'


def _chart(title: str, chart: str | None, is_wide: bool) -> str:
    body = chart or "<p>Too little is known to draw this.</p>"
    return f'<section class="{"wide" if is_wide else ""}"><h2>{title}</h2>{body}</section>'


def _series(data: PlotData) -> str:
    """Returns the charts of the sampled jobs."""
    body = "".join(f"<h3>{name}</h3>{chart}" for name, chart in charts.use_charts(data.series).items())
    if not body:
        return ""
    notes = ["Time is counted from the start of each job's latest attempt with samples."]
    if data.sampled_jobs > len(data.series):
        notes.append(
            f"These are {len(data.series)} of {data.sampled_jobs:,} sampled jobs: those that used the most memory, "
            "both among the jobs with a problem and among the rest."
        )
    if any(each.partial for each in data.series):
        notes.append("A dashed line has partial samples, so the true use may be higher.")
    note = _note(" ".join(notes))
    return f'<section class="wide"><h2>Use over time</h2>{body}{note}</section>'


def section_html(section: Section) -> str:
    """Returns one table with its notes, without the columns that are empty."""
    columns = [index for index in range(len(section.headings)) if any(row[index] for row in section.rows)]
    # On a page there is room for the cause to come first.
    columns.sort(key=lambda index: section.headings[index] != "CAUSE")
    css_classes = ["figure" if heading in section.numeric_headings else heading for heading in section.headings]

    def line(cells: Sequence[str | None], tag: str) -> str:
        tags = (f'<{tag} class="{css_classes[index]}">{_text(cells[index])}</{tag}>' for index in columns)
        return f"<tr>{''.join(tags)}</tr>"

    rows = "\n".join(line(row, "td") for row in section.rows)
    table = f"<table><thead>{line(section.headings, 'th')}</thead><tbody>{rows}</tbody></table>"
    table = f'<div class="scroll">{table}</div>' if rows else ""
    notes = "".join(map(_note, section.notes))
    is_wide = section.title not in ("Times", "Time lost")
    return f'<section class="{"wide" if is_wide else ""}"><h2>{_text(section.title)}</h2>{table}{notes}</section>'


def _note(note: str | CommandNote) -> str:
    if isinstance(note, CommandNote):
        return f'<p class="note"><code>{html.escape(printable(note.text))}</code></p>'
    return f'<p class="note">{_text(note)}</p>'
