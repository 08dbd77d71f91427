"""Gets any text through HTCondor's submit language unchanged.

condor_submit expands `$(x)` and `$ENV(x)`, and the schedd later expands `$$(x)` in every attribute of the job. Where we
want a macro ourselves, the text names it between two NULs, which no user's text can have.
"""

import re
from collections.abc import Iterable

from monitor.model.errors import UsageError

MACRO = re.compile(r"\0(\w+)\0")
# How the name of a macro begins if its values come from `escaped_value`.
ESCAPED_PREFIX = "Escaped"
_BEYOND_A_LINE = re.compile(r"[\x01-\x1f\x7f]|\$\$|\$\(DOLLAR", re.IGNORECASE)
_ESCAPED = re.compile(r'[\x01-\x1f\x7f$"\\]')
# A dollar sign that would begin a macro. Two of them begin one that the schedd expands, and condor_submit passes on.
_MACRO_START = re.compile(r"(?<!\$)\$(?=\w*\()")
_BEYOND_AN_EXPRESSION = re.compile(r"(?<!\$)(\$\$)+\$\w*\(|(?<!\$)\$\(DOLLAR\)", re.IGNORECASE)


def macro(name: str) -> str:
    """Returns the text that `literal` and `words_line` write as `$(name)`."""
    return f"\0{name}\0"


def literal(text: str, what: str) -> str:
    """Escapes text as the value of a line with no quoting of its own. Raises UsageError, naming `what`, if it can't."""
    if _BEYOND_A_LINE.search(text) or text != text.strip() or text.endswith("\\"):
        raise UsageError(
            f"HTCondor can't take {text[:80]!r} as {what}. It must have no control character, $$ or $(DOLLAR), "
            "no space at either end, and no backslash at its end."
        )
    return _with_only_our_macros(text)


def remap(name: str, path: str) -> str:
    """Returns the rule of `transfer_output_remaps` that sends one of our own files to this path."""
    # After the first =, a backslash escapes only a semicolon.
    return name + "=" + literal(path.replace(";", "\\;"), "a folder")


def words_line(command: str, attribute: str, words: Iterable[str]) -> str:
    """Returns the line that sets `arguments` or `environment` to exactly these words."""
    text = " ".join(map(_word, words))
    if _BEYOND_A_LINE.search(text) or f"\0{ESCAPED_PREFIX}" in text:
        # A submit file's strings have no escapes, but those that the job's own eval() reads do.
        return f'MY.{attribute} = eval("\\"{_with_only_our_macros(_escape(text))}\\"")'
    doubled = _with_only_our_macros(text).replace('"', '""')
    return f'{command} = "{doubled}"'


def is_expression_writable(expression: str) -> bool:
    """Returns whether `expression_value` can keep a ClassAd expression as it is."""
    return "$" not in expression or not _BEYOND_AN_EXPRESSION.search(expression)


def expression_value(expression: str) -> str:
    """Escapes a ClassAd expression from an ad as the value of an attribute. It keeps its `$$(x)`, and our macros."""
    return MACRO.sub(r"$(\1)", _MACRO_START.sub("$(DOLLAR)", expression))


def plain_value(text: str) -> str:
    """Returns text with no control character and no `$` as the value of a macro in a `words_line`."""
    return text.replace("'", "''").replace('"', '""')


def escaped_value(text: str) -> str:
    """Returns any text as the value of a macro in a `words_line`. The macro's name must begin with ESCAPED_PREFIX."""
    return _escape(text.replace("'", "''"))


def _word(word: str) -> str:
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII) else "'" + word.replace("'", "''") + "'"


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"\\{ord(match[0]):03o}", text)


def _with_only_our_macros(text: str) -> str:
    text = text.replace("$", "$(DOLLAR)")
    return MACRO.sub(r"$(\1)", text) if "\0" in text else text
