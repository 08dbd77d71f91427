"""Writes values as CSV that is safe to open in a spreadsheet."""

import csv
import re
from datetime import datetime

from monitor.model.text import printable

_SIGNED_NUMBER = re.compile(r"[+-]([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


class CsvDialect(csv.excel):
    """Puts all text in quotes, so that a spreadsheet that splits at semicolons finds no formula after one."""

    quoting = csv.QUOTE_NONNUMERIC
    lineterminator = "\n"


def csv_cell(value: object) -> object:
    """Returns a value as it is to be written. Text that would be taken for a formula gets a ' in front."""
    if isinstance(value, str):
        text = printable(value)
        return f"'{text}" if text.lstrip().startswith(tuple("=+-@\uff1d\uff0b\uff0d\uff20")) else text
    if isinstance(value, datetime):
        return value.isoformat().replace("+00:00", "Z")
    return int(value) if isinstance(value, float) and value.is_integer() else value


def param_cell(value: str | None) -> object:
    """Returns a parameter's value as `csv_cell` does. A plain number is no formula, so -3 needs no mark in front."""
    return value if value and _SIGNED_NUMBER.fullmatch(value) else csv_cell(value)
