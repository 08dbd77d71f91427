"""The report in a terminal."""

from collections.abc import Iterable

from monitor.cli.render.streams import safe_text, write
from monitor.cli.render.tables import write_table, write_with_note
from monitor.model.report import Report
from monitor.render.formatting import format_counts
from monitor.render.report_sections import CommandNote, Section, dag_statuses, period, sections


def write_report(report: Report) -> None:
    """Writes a report's counts, and then each of its tables with its notes."""
    write(safe_text(format_counts(report.counts), "bold"))
    for line in filter(None, [period(report), *dag_statuses(report)]):
        write(line)
    write_sections(sections(report))


def write_sections(tables: Iterable[Section]) -> None:
    """Writes each table under its title, and then its notes."""
    for section in tables:
        write("")
        write(safe_text(section.title, "bold cyan"))
        if section.rows:
            write_table(
                section.headings, section.rows, may_cut=["HOST", "HOSTS", "BATCH"], right=section.numeric_headings
            )
        for note in section.notes:
            if isinstance(note, CommandNote):
                write(safe_text(f"  {note.text}", "bold"))
            else:
                write_with_note(safe_text(""), safe_text(note))
