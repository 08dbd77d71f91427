"""Converts TOML tables to structs, with errors that name the key."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from monitor.model import locations
from monitor.model.errors import UsageError
from monitor.model.text import suggest

_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_IN_CREDENTIALS = re.compile(r"\$(?:CREDENTIALS_DIRECTORY|\{CREDENTIALS_DIRECTORY\})/(.+)")
# msgspec names types as Python does.
_WORD = re.compile(r"`([a-z |]+)`")
_TOML_WORDS = {
    "str": "text in quotes",
    "array": "a list in [brackets]",
    "object": "a table",
    "bool": "true or false",
    "int": "a number",
    "float": "a number",
    "int | str": "a whole number or text in quotes",
    "float | str": 'a duration such as "90s"',
}

T = TypeVar("T")


def named_tables(document: dict[str, Any], section: str) -> Iterable[tuple[str, dict[str, Any]]]:
    """Returns the name and the table of each `[section.NAME]`."""
    tables = document.get(section, {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise UsageError(f"each of the {section} needs a table with a name, such as [{section}.main].")
    for name in tables:
        if not _NAME.fullmatch(name):
            raise UsageError(f'[{section}] can\'t have the name "{name}". Use letters, digits, dots, dashes and _.')
    return tables.items()


def convert(where: str, table: Any, kind: type[T], folder: Path) -> T:
    """Converts a table to the struct `kind`. Relative paths start at `folder`, and errors begin with `where`."""

    def to_path(_: type, value: Any) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("Expected a path")
        return _credential(value, folder) or folder / os.path.expanduser(value)

    if isinstance(table, dict):
        check_keys(where, table, [entry.encode_name for entry in msgspec.structs.fields(kind)])  # type: ignore[arg-type]
    try:
        return msgspec.convert(table, kind, dec_hook=to_path)
    except msgspec.ValidationError as error:
        problem, _, key = str(error).partition(" - at `$.")
        problem = _WORD.sub(lambda match: _TOML_WORDS.get(match[1], match[0]), problem.replace(" | null`", "`"))
        problem = problem.replace("Object missing required field", "needs the key").rstrip(".")
        raise UsageError(f"{where} {key.rstrip('`')}".rstrip() + f": {problem}.") from None


def _credential(text: str, folder: Path) -> Path | None:
    """Returns where systemd has put its copy of a file that only root can read, or None if the path is no such file."""
    copies = os.environ.get("CREDENTIALS_DIRECTORY")
    if named := _IN_CREDENTIALS.fullmatch(text):
        # Outside the service, the copies that it has while it runs.
        return Path(copies or locations.SYSTEM_CREDENTIALS, named[1])
    path = folder / text
    # LoadCredential=credentials:FOLDER puts that name in front of each file's.
    if copies and path.parent == folder / "credentials":
        copy = Path(copies, f"credentials_{path.name}")
        return copy if os.path.exists(copy) else None
    return None


def check_keys(where: str, table: dict[str, Any], known: Iterable[str]) -> None:
    """Raises UsageError for the first key that is not known, with the one that may have been meant."""
    for key in sorted(table.keys() - set(known)):
        raise UsageError(f'{where} has no key "{key}". {suggest(key, known)}')
