"""Works out what the job of each row of a table runs, by putting the row's values in place of `{column}`."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from monitor.model.control import FullDescription

INDEX_VARIABLE = "JOBTRAIL_INDEX"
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
            yield RowJob(["/bin/sh", "-c", line], description.env, description.stdout, description.stderr)
        return
    command = [_template(word, table.columns) for word in words]
    env = {name: _template(value, table.columns) for name, value in description.given.env.items()}
    stdout, stderr = (_template(path or "", table.columns) for path in (description.stdout, description.stderr))
    for row in table.rows():
        yield RowJob(
            [fill(*row) for fill in command],
            description.env | {name: fill(*row) for name, fill in env.items()},
            stdout(*row) or None,
            stderr(*row) or None,
        )


def _template(text: str, columns: Sequence[str]) -> Callable[..., str]:
    """Returns a function that takes a row's values, and gives the text with them in place."""
    parts, end = [], 0
    for match in _PLACEHOLDER.finditer(text):
        parts.append(text[end : match.start()].replace("{", "{{").replace("}", "}}"))
        parts.append(f"{{{columns.index(match[1])}}}" if match[1] else match[0])
        end = match.end()
    return "".join([*parts, text[end:].replace("{", "{{").replace("}", "}}")]).format
