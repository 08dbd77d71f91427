"""Reads a job's program and arguments from its ad, in either of HTCondor's two syntaxes for arguments."""

import re
from collections.abc import Mapping
from typing import Any

from monitor.schedulers.htcondor.classads import text, unescape

# In the newer syntax a word can have quoted parts, and within those a doubled quote stands for one.
_QUOTED = r"'((?:[^']|'')*+)'?"
_WORD = re.compile(rf"(?:[^ \t\r\n']|{_QUOTED})++")
_QUOTED_PART = re.compile(_QUOTED)
# How `quoting.words_line` writes the arguments that a submit file can't hold as they are.
_EVALUATED = re.compile(r'/Expr\(eval\("\\"(.*)\\""\)\)/', re.DOTALL)
# More than this is never kept, so it need not be split.
_CHARACTERS_READ = 10_000


def read_command(ad: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Returns the program and its arguments, or None if the ad names no program. An ellipsis stands for the unknown."""
    program = text(ad, "Cmd")
    if program is None:
        return None
    # An ad can have both attributes, and HTCondor then goes by the newer one.
    name = "Arguments" if isinstance(ad.get("Arguments"), str) else "Args"
    line = text(ad, name)
    if line is None and ad.get(name):
        evaluated = _EVALUATED.fullmatch(str(ad[name]).encode(errors="replace").decode())
        line = unescape(unescape(evaluated[1])) if evaluated else "…"
    line = (line or "")[:_CHARACTERS_READ]
    if name == "Args" or "'" not in line:
        return (program, *re.findall(r"[^ \t\r\n]+", line))
    return (program, *(_QUOTED_PART.sub(_unquoted, word[0]) for word in _WORD.finditer(line)))


def _unquoted(part: re.Match[str]) -> str:
    return part[1].replace("''", "'")
