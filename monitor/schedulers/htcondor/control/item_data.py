"""Writes a table as HTCondor's item data: the file for `queue ... from`, with a line of macro values for each job."""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter

from msgspec import json
from msgspec.structs import replace

from monitor.model.control import FullDescription
from monitor.model.errors import UsageError
from monitor.model.row_jobs import RowJob, row_jobs
from monitor.model.tables import Table
from monitor.schedulers.htcondor.control import quoting

# Gives some text of the job of one row, from the row's values.
RowText = Callable[[list[str]], str]

_NEEDS_ESCAPES = re.compile(r"[\x01-\x1f\x7f$]")
# HTCondor splits a line at commas and spaces, and has no quoting there, so macros stand for those two. A space is kept
# only between other text, which must not be worked out before a factory makes each job.
NO_TEXT_YET = "$(NoText$(Process))"
_DEFINITIONS = {"Comma": ",", "Space": f"{NO_TEXT_YET} {NO_TEXT_YET}"}
# It also passes over what is empty or a comment, and joins a line that ends in a backslash to the next.
_FRAGILE = re.compile(r"\A(?:#|\Z)|\\\Z")
# The most that condor_submit can send to a factory as one line.
LINE_BYTES = 65_000


def job_template(description: FullDescription, words: Sequence[str]) -> RowJob:
    """Returns what all rows' jobs have in common, with a macro of `ItemData` in the place of each value."""
    assert description.table
    columns = description.table.columns
    macros = [quoting.macro(_column_macro(index)) for index in range(len(columns))]
    return next(row_jobs(replace(description, table=Table(columns, json.encode(macros) + b"\n")), words))


class ItemData:
    """Collects the macros that a submit file uses, and writes their values for each row of a table."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._texts: dict[str, RowText] = {_column_macro(i): itemgetter(i) for i in range(len(table.columns))}
        self._values: dict[str, RowText] = {}

    def filler(self, template: str) -> RowText:
        """Returns a function that gives the template's text for a row."""
        parts = quoting.MACRO.split(template)
        pattern = "{}".join(part.replace("{", "{{").replace("}", "}}") for part in parts[::2])
        texts = [self._texts[name] for name in parts[1::2]]
        return lambda row: pattern.format(*[text(row) for text in texts])

    def add_text(self, name: str, text: RowText) -> str:
        """Adds text that can stand in `words` as a column does, and returns its macro."""
        self._texts[name] = text
        return quoting.macro(name)

    def add_value(self, name: str, value: RowText) -> str:
        """Adds a macro whose values are already in the submit language, and returns it."""
        self._values[name] = value
        return quoting.macro(name)

    def words(self, templates: Sequence[str]) -> list[str]:
        """Takes all the words of one `words_line`, and returns them with macros whose values are quoted for it."""
        line = " ".join(templates)
        texts = {name: self._texts[name] for name in quoting.MACRO.findall(line) if name in self._texts}
        if not texts:
            return list(templates)
        needs_escapes = _NEEDS_ESCAPES.search(line) or any(
            _NEEDS_ESCAPES.search(text(row)) for row in self._table.rows() for text in texts.values()
        )
        prefix, quote = (quoting.ESCAPED_PREFIX, quoting.escaped_value) if needs_escapes else ("", quoting.plain_value)
        macros = {name: self.add_value(prefix + name, _then(text, quote)) for name, text in texts.items()}
        return [quoting.MACRO.sub(lambda match: macros.get(match[1], match[0]), each) for each in templates]

    def queue_lines(self, data: bytes, path: str) -> list[str]:
        """Returns the lines that make a job for each row, given the file and its path from the work folder."""
        return queue_from(self._values, data, path) if data else [f"queue {self._table.row_count}"]

    def file(self, *, for_factory: bool) -> bytes:
        """Returns the file, which is empty if no macro is used. Raises UsageError for a row that it can't hold."""
        data, values = bytearray(), list(self._values.values())
        for number, row in enumerate(self._table.rows() if values else (), 1):
            try:
                line = ",".join([as_item(value(row)) for value in values]).encode()
                if for_factory and len(line) > LINE_BYTES:
                    raise UsageError(f"Its values take {len(line):,} bytes, and a job factory takes {LINE_BYTES:,}.")
            except UsageError as error:
                raise UsageError(f"Row {number:,}: {error}") from None
            data += line + b"\n"
        return bytes(data)

    def column_names(self, template: str) -> str:
        """Names the columns that a template uses, for a message."""
        columns = enumerate(self._table.columns)
        return " and ".join(f"{{{name}}}" for index, name in columns if quoting.macro(_column_macro(index)) in template)


def queue_from(names: Iterable[str], data: bytes, path: str) -> list[str]:
    """Returns the lines that make a job for each line of a file of items, which are the values of these macros."""
    # condor_submit warns of a macro that is not used.
    macros = [f"{name} = {value}" for name, value in _DEFINITIONS.items() if f"$({name})".encode() in data]
    return [*macros, f"queue {','.join(names)} from {path}"]


def _column_macro(index: int) -> str:
    # A column's own name could be one of HTCondor's commands, such as `input`.
    return f"Column{index + 1}"


def _then(text: RowText, quote: Callable[[str], str]) -> RowText:
    return lambda row: quote(text(row))


def as_item(value: str) -> str:
    """Returns a value that is in the submit language as one item of a line."""
    value = value.replace(",", "$(Comma)").replace(" ", "$(Space)")
    return f"$(NoText){value}$(NoText)" if _FRAGILE.search(value) else value
