"""Prints totals of use, for `jobtrail report --by`."""

import csv
import sys

from msgspec.structs import astuple

from monitor.cli import render
from monitor.cli.render.report_text import write_sections
from monitor.model.totals import Totals, TotalsRow
from monitor.render.csv_cells import CsvDialect, csv_cell
from monitor.render.totals import period_sentence, sections


def write_tables(totals: Totals) -> None:
    """Writes the period, what may be lacking from it, and the tables."""
    for line in (period_sentence(totals), *totals.warnings):
        render.write(line)
    if totals.total.jobs or totals.rows:
        write_sections(sections(totals))
    else:
        render.write("No job ran, waited or ended in this period.")


def write_csv(totals: Totals) -> None:
    """Writes the rows, or the total if there are to be none. The warnings go to stderr."""
    print(",".join([totals.by or "name", *TotalsRow.__struct_fields__[1:]]))
    rows = totals.rows if totals.by else [totals.total]
    csv.writer(sys.stdout, CsvDialect).writerows(map(csv_cell, astuple(row)) for row in rows)
    for warning in totals.warnings:
        render.warn(warning)
