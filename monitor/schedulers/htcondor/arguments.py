"""Reads a job's program and arguments from its ad, in either of HTCondor's two syntaxes for arguments."""

import re
from collections.abc import Mapping
from typing import Any

from monitor.schedulers.htcondor.classads import text, unescape

# The program of a job that we sample. Its arguments are two words of its own, and then the job's real command.
WRAPPER = ".jobtrail-sample"
# The older syntax, in the attribute Args, has no quoting. `-n 5` is two words.
_PLAIN_WORD = re.compile(r"[^ \t\r\n]+")
# The newer syntax, in Arguments, has parts in single quotes, where a doubled quote stands for one: `'it''s here'`.
# The closing quote is optional, as a long line is cut.
_QUOTED_PART = re.compile(r"'((?:[^']|'')*+)'?")
# One word of the newer syntax. `--name='run one' -v` is two words.
_WORD = re.compile(rf"(?:[^ \t\r\n']|{_QUOTED_PART.pattern})++")
# `quoting.words_line` writes arguments that a submit file can't hold as an expression. An ad's JSON gives that as
# `/Expr(eval("\"ARGUMENTS\""))/`, with the arguments escaped twice.
_EVALUATED = re.compile(r'/Expr\(eval\("\\"(.*)\\""\)\)/', re.DOTALL)
# A job's record keeps less of its command than this, so the rest need not be split.
_CHARACTERS_READ = 10_000


def read_command(ad: Mapping[str, Any]) -> tuple[str, ...] | None:
    """Returns the program and its arguments, without our wrapper, or None if the ad names no program.

    Arguments that are an expression which can't be read are given as one word, an ellipsis.
    """
    words = _read_words(ad)
    return words[3:] or None if words and words[0].rpartition("/")[2] == WRAPPER else words


def _read_words(ad: Mapping[str, Any]) -> tuple[str, ...] | None:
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
        return (program, *_PLAIN_WORD.findall(line))
    words = [match[0] for match in _WORD.finditer(line)]
    return (program, *map(_unquote, words))


def _unquote(word: str) -> str:
    """Returns a word of the newer syntax as the program gets it: `--name='it''s'` gives `--name=it's`."""
    return _QUOTED_PART.sub(lambda part: part[1].replace("''", "'"), word)
