"""Works out what the job of each row of a table runs, by putting the row's values in place of `{column}`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from monitor.model.control import FullDescription, JobDescription

INDEX_VARIABLE = "JOBTRAIL_INDEX"
# What runs a row of `--commands`.
LINE_SHELL = ("/bin/sh", "-c")
_PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]+)\}")


class RowJob(NamedTuple):
    """What is particular to the job of one row. Each word, value and path is plain text."""

    command: list[str]
    # All of the description's variables, without INDEX_VARIABLE.
    env: dict[str, str]
    stdout: str | None
    stderr: str | None


def row_jobs(description: FullDescription, words: Sequence[str]) -> Iterator[RowJob]:
    """Yields the job of each row of the description's table, in order. `words` are what it runs under `--each`."""
    table = description.table
    assert table
    if description.commands:
        for (line,) in table.rows():
            yield RowJob([*LINE_SHELL, line], description.env, description.stdout, description.stderr)
        return
    command = [template(word, table.columns) for word in words]
    env = {name: template(value, table.columns) for name, value in description.given.env.items()}
    stdout, stderr = (template(path or "", table.columns) for path in (description.stdout, description.stderr))
    for row in table.rows():
        yield RowJob(
            [fill(*row) for fill in command],
            description.env | {name: fill(*row) for name, fill in env.items()},
            stdout(*row) or None,
            stderr(*row) or None,
        )


def templates_of(description: JobDescription) -> list[str]:
    """Returns the texts of a description in which `--each` fills placeholders."""
    paths = filter(None, [description.stdout, description.stderr])
    return [*description.command, *description.arguments, *description.env.values(), *paths]


def placeholders(text: str) -> list[str]:
    """Returns the name in each placeholder of a text. That of `${name}` has the `$` in front."""
    return [_name(match) for match in _PLACEHOLDER.finditer(text) if match[1]]


def column_index(placeholder: str, columns: Sequence[str]) -> int | None:
    """Returns the column that a placeholder means: that with its name, or the only one that differs just in case.

    `${HOME}` is most likely meant for a shell, so it never means a column named `home`.
    """
    for name in (placeholder, placeholder.removeprefix("$")):
        if name in columns:
            return columns.index(name)
    alike = [index for index, column in enumerate(columns) if column.casefold() == placeholder.casefold()]
    return alike[0] if len(alike) == 1 else None


def template(text: str, columns: Sequence[str]) -> Callable[..., str]:
    """Returns a function that takes a row's values, and gives the text with them in place."""
    parts, end = [], 0
    for match in _PLACEHOLDER.finditer(text):
        parts.append(_doubled_braces(text[end : match.start()]))
        index = column_index(_name(match), columns) if match[1] else None
        parts.append(f"{{{index}}}" if index is not None else _doubled_braces(match[0]) if match[1] else match[0])
        end = match.end()
    return "".join([*parts, _doubled_braces(text[end:])]).format


def _name(match: re.Match[str]) -> str:
    return f"${match[1]}" if match.string.endswith("$", 0, match.start()) else match[1]


def _doubled_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
