"""Lets one batch script serve every row of a table: each job reads its own row from a file, into shell variables.

In the script's words a row's value is marked by its column's number between two NULs, which no other text can hold.
"""

import re
from collections.abc import Sequence
from io import BytesIO
from shlex import quote

from msgspec import json
from msgspec.structs import replace

from monitor.model.control import FullDescription
from monitor.model.row_jobs import INDEX_VARIABLE, RowJob, row_jobs
from monitor.model.tables import Table

ROWS_NAME = "rows"
_MARK = re.compile("\0(\\d+)\0")
# The file of rows starts with one of these for each row, which has the place and the length of its line.
_ENTRY = b"%11d %7d\n"
_ENTRY_BYTES = len(_ENTRY % (0, 0))


def marked_job(description: FullDescription, words: Sequence[str]) -> RowJob:
    """Returns the job that runs these words, with a mark wherever a row's value goes. With no table there is none."""
    if not (table := description.table):
        return RowJob(list(words), description.env, description.stdout, description.stderr)
    marks = [f"\0{column}\0" for column in range(len(table.columns))]
    return next(row_jobs(replace(description, table=Table(table.columns, json.encode(marks))), words))


def has_marks(text: str) -> bool:
    """Returns whether a text of a marked job differs from row to row."""
    return "\0" in text


def shell_word(text: str) -> str:
    """Quotes a text as one word for the shell, in which each mark becomes the variable that has its value."""
    parts = enumerate(_MARK.split(text))
    return "".join(f'"$jobtrail_{part}"' if index % 2 else quote(part) for index, part in parts if part) or "''"


def rows_file(table: Table, job: RowJob) -> bytes:
    """Returns the file that `read_row_lines` reads. It has only the columns that the job uses."""
    columns, entries, lines = used_columns(job), BytesIO(), BytesIO()
    start = table.row_count * _ENTRY_BYTES
    for row in table.rows():
        line = " ".join([quote(row[column]) for column in columns]).encode() + b"\n"
        entries.write(_ENTRY % (start + lines.tell(), len(line)))
        lines.write(line)
    entries.write(lines.getbuffer())
    return entries.getvalue()


def read_row_lines(path: str, job: RowJob, place: str | None = None) -> list[str]:
    """Returns the shell lines that read the job's row, in two short reads, or else end the job.

    `place` is shell text for the row's place in the file, if that is not the job's index.
    """
    # With -p the shell finds the program whatever the job's PATH is.
    read = f"command -p dd status=none if={quote(path)}"
    lines = [
        f'set -- $({read} bs={_ENTRY_BYTES} count=1 skip="{place or f"${INDEX_VARIABLE}"}")',
        f'jobtrail_row=$({read} iflag=skip_bytes,count_bytes skip="$1" count="$2") && [ "$jobtrail_row" ] ||',
        f'    {{ echo "jobtrail: can\'t read row ${INDEX_VARIABLE} of the table" >&2; exit 1; }}',
        'eval "set -- $jobtrail_row"',
        " ".join(f"jobtrail_{column}=${{{place}}}" for place, column in enumerate(used_columns(job), 1)),
        "set --",
    ]
    return lines if used_columns(job) else []


def used_columns(job: RowJob) -> list[int]:
    """Returns the numbers of the columns whose values a marked job uses, in order."""
    texts = [*job.command, *job.env.values(), job.stdout or "", job.stderr or ""]
    return sorted({int(column) for text in texts for column in _MARK.findall(text)})
