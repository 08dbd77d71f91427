"""Reads a table of parameters, or a list of commands."""

import csv
import sys
from typing import Any

from monitor.model.tables import COMMAND_COLUMN, Table


def read_table(each: Any) -> Table:
    """Reads a table from a path."""
    with sys.stdin if each == "-" else open(each, newline="") as file:
        rows = csv.reader(file)
        return Table.of(next(rows), rows)


def read_commands(commands: Any) -> Table:
    """Reads commands from a path."""
    with sys.stdin if commands == "-" else open(commands) as file:
        return Table.of([COMMAND_COLUMN], ([line.strip()] for line in file if line.strip()))
