"""Refuses a submission whose table, placeholders or output files would not make the jobs that were meant."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from monitor.model.control import FullDescription, JobDescription, flag_name
from monitor.model.errors import UsageError
from monitor.model.row_jobs import column_index, placeholders, template, templates_of
from monitor.model.tables import Table

_SHELLS = frozenset({"sh", "ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "tcsh", "zsh"})
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][A-Za-z]*[oO]|--rcfile|--init-file")
_SHELL_OPTION_FOR_SCRIPT = re.compile(r"-[A-Za-z]*c[A-Za-z]*")
# Text that a shell takes as it is, whether it stands in quotes or not.
_PLAIN_VALUE = re.compile(r"[\w@%+=:,./-]+")
_COLUMNS_NAMED = 12


def check_flags(given: JobDescription) -> None:
    """Raises UsageError for flags that can't go with a table, or with each other."""
    if given.each and given.commands:
        raise UsageError("Give either --each or --commands.")
    if given.commands and (given.command or given.file):
        raise UsageError("With --commands, each line of the file is a job's whole command. Give no other.")
    if given.table_id and given.count:
        raise UsageError(f"--count can't go with {'--each' if given.each else '--commands'}, as each row is one job.")


def check_jobs(description: FullDescription) -> str:
    """Raises UsageError if some job could not run as it was meant to, and returns any warning. It reads every row."""
    table = description.table
    if not (table and description.each):
        if table:
            _check_commands(table)
        _check_fixed_outputs(description, table.row_count if table else description.count or 1)
        return ""
    # A default's variables are passed on as they are.
    texts = [*templates_of(description.given), description.stdout or "", description.stderr or ""]
    names = [name for text in texts for name in placeholders(text)]
    for name in names:
        _check_placeholder(name, table.columns)
    _check_unfilled_flags(description.given, table.columns)
    _check_program(description.command[:1], table)
    for script in _shell_scripts(description.command):
        _check_shell_script(script, table)
    _check_row_outputs(description, table)
    if names:
        return ""
    return (
        f"No placeholder such as {{{table.columns[0][:40]}}} is used, so the jobs differ only in JOBTRAIL_INDEX. "
        f"The table's columns are {_listed(table.columns)}."
    )


def _check_commands(table: Table) -> None:
    if len(table.columns) != 1:
        raise UsageError(f"A table of commands has one column, and this one has {len(table.columns)}.")
    for number, (line,) in enumerate(table.rows(), 1):
        if not line.strip():
            raise UsageError(f"Command {number:,} is empty.")


def _check_placeholder(name: str, columns: Sequence[str]) -> None:
    if column_index(name, columns) is not None:
        return
    sign, bare = ("$", name[1:80]) if name.startswith("$") else ("", name[:80])
    by_lower_case = {column.lower(): column for column in columns}
    close = [] if sign else get_close_matches(bare.lower().strip(), by_lower_case, 1, 0.7)
    hint = f'Did you mean "{by_lower_case[close[0]]}"?' if close else f"Its header names {_listed(columns)}."
    if len(columns) == 1 and re.search(r"[ |]", columns[0]):
        hint += " Columns are separated by commas, semicolons or tabs."
    raise UsageError(
        f"The table has no column for {sign}{{{bare}}}. {hint} For a brace itself, write two: {sign}{{{{{bare}}}}}."
    )


def _check_unfilled_flags(given: JobDescription, columns: Sequence[str]) -> None:
    flags = {
        name: getattr(given, name) for name in ("file", "workdir", "account", "image", "batch", "pre_run", "post_run")
    }
    for name, value in (flags | given.options | {"extra": "\n".join(given.extra)}).items():
        for placeholder in placeholders(value) if isinstance(value, str) else ():
            if column_index(placeholder, columns) is not None and not placeholder.startswith("$"):
                raise UsageError(
                    f"{'The file' if name == 'file' else flag_name(name)} is the same for all rows, so it can't have "
                    f"{{{placeholder}}}. Placeholders go in the command, its arguments, --env, --stdout and --stderr."
                )


def _check_program(program: Sequence[str], table: Table) -> None:
    for word in filter(placeholders, program):
        fill = template(word, table.columns)
        for number, row in enumerate(table.rows(), 1):
            if not fill(*row):
                raise UsageError(f"Row {number:,} has no value for {word[:80]}, which is the program to run.")


def _shell_scripts(command: Sequence[str]) -> Iterator[str]:
    """Yields each word that a shell in the command would read as its script, as in `env A=1 bash -ec WORD`."""
    for start in (index for index, word in enumerate(command) if os.path.basename(word) in _SHELLS):
        words, takes_script = iter(command[start + 1 :]), False
        for word in words:
            if not word.startswith(("-", "+")):
                if takes_script:
                    yield word
                break
            takes_script |= bool(_SHELL_OPTION_FOR_SCRIPT.fullmatch(word))
            if _SHELL_OPTION_WITH_VALUE.fullmatch(word):
                next(words, None)


def _check_shell_script(script: str, table: Table) -> None:
    for index in sorted({column_index(name, table.columns) or 0 for name in placeholders(script)}):
        for number, row in enumerate(table.rows(), 1):
            if not _PLAIN_VALUE.fullmatch(row[index]):
                placeholder = f"{{{table.columns[index][:80]}}}"
                raise UsageError(
                    f'{placeholder} is inside the script of a shell, which would not take "{row[index][:40]}" in row '
                    f"{number:,} as one word of text. Pass it as an argument: sh -c '... \"$1\"' sh {placeholder}"
                )


def _check_fixed_outputs(description: FullDescription, jobs: int) -> None:
    for name, path in _outputs(description):
        if jobs > 1 and path != os.devnull:
            raise UsageError(
                f"All {jobs:,} jobs would write {path[:200]}, and overwrite each other. Without {flag_name(name)} each "
                "has a file of its own. With --each, a placeholder can name it."
            )


def _check_row_outputs(description: FullDescription, table: Table) -> None:
    writers: dict[str, int] = {}
    for name, pattern in _outputs(description):
        fill = template(pattern, table.columns)
        for number, row in enumerate(table.rows(), 1):
            path = os.path.normpath(fill(*row))
            if path not in (os.devnull, ".") and writers.setdefault(path, number) != number:
                raise UsageError(
                    f"Rows {writers[path]:,} and {number:,} would both write {path[:200]}. Put a column that differs "
                    f"in every row into {flag_name(name)}, or leave it out to give each job a file of its own."
                )


def _outputs(description: FullDescription) -> Iterable[tuple[str, str]]:
    return [(name, path) for name, path in [("stdout", description.stdout), ("stderr", description.stderr)] if path]


def _listed(columns: Sequence[str]) -> str:
    shown = ", ".join(f'"{name[:40]}"' for name in columns[:_COLUMNS_NAMED])
    return shown + (" and more" if len(columns) > _COLUMNS_NAMED else "")
