"""Turns a search into SQL conditions. It has no index, as one would slow every commit and grow the store."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec import DecodeError, Raw, defstruct, msgpack
from msgspec.structs import fields

from monitor.model.privacy import reason_without_command
from monitor.model.search import Search
from monitor.rules.jobs.tracked import TrackedJob

_IN_ID = "instr(lower(j.name), ?)"
_IN_SOURCE_AND_ID = "instr(lower(j.source || '/' || j.name), ?)"
_IN_LABELS = """+j.category IN (SELECT id FROM categories
    WHERE instr(lower(batch), ?) OR instr(lower(owner), ?) OR instr(status, ?) OR instr(problem, ?))"""
_IN_STDERR = "+j.id IN (SELECT job FROM stderr_tails WHERE instr(lower(line), ?))"
_MAY_BE_IN_RECORD = "instr(CAST(lower(j.record) AS BLOB), ?)"
_SEARCHED_FIELDS = ("reason", "hosts", "node", "problem", "command", "params")


def clauses(search: Search) -> Iterator[tuple[Any, ...]]:
    """Yields a condition on `jobs j` for each term, with its parameters. They need the SQL function `record_has`."""
    for term in search.terms:
        # As in SQLite's lower(), only A to Z have a lower case.
        wanted = term.encode().lower()
        in_columns = f"{_IN_SOURCE_AND_ID if '/' in term else _IN_ID} OR {_IN_LABELS}"
        texts = [wanted.decode()] * 5
        if not search.sees_private:
            # The shortcut below would give away, by the time that it takes, what a private field holds.
            yield f"{in_columns} OR record_has(j.record, ?, 0)", *texts, wanted
            continue
        # Few records are unpacked if their bytes must have the term first. The arguments of a command are apart
        # there, and so are a parameter's name and value.
        pieces = sorted(re.split(b"[ =]", wanted), key=len, reverse=True)[:2]
        in_record = " AND ".join([*[_MAY_BE_IN_RECORD] * len(pieces), "record_has(j.record, ?, 1)"])
        yield f"{in_columns} OR {_IN_STDERR} OR {in_record}", *texts, texts[0], *pieces, wanted


def record_has(record: bytes, wanted: bytes, sees_private: bool) -> bool:
    """Returns whether a searched field of a job's packed record has this text, which is UTF-8 in lower case."""
    try:
        job: Any = _unpack(record)
    except (DecodeError, UnicodeDecodeError):
        return False
    texts = [job.reason, job.node, job.problem and job.problem.summary, *(job.hosts or ())]
    if sees_private:
        texts += " ".join(job.command or ()), *map("=".join, (job.params or {}).items())
    else:
        texts = [text and reason_without_command(text) for text in texts]
    return any(text and wanted in text.encode().lower() for text in texts)


_unpack = msgpack.Decoder(
    defstruct(
        "SearchedJob",
        [
            (each.name, each.type if each.name in _SEARCHED_FIELDS else Raw, None)
            for each in fields(TrackedJob)[TrackedJob.__struct_fields__.index("id") :]
        ],
        array_like=True,
        gc=False,
    )
).decode
