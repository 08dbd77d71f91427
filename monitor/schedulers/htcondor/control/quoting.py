"""Gets any text through HTCondor's submit language unchanged.

condor_submit expands `$(x)` and `$ENV(x)`, and the schedd later expands `$$(x)` in every attribute of the job.
"""

import re
from collections.abc import Iterable

from monitor.model.errors import UsageError

_BEYOND_A_LINE = re.compile(r"[\x00-\x1f\x7f]|\$\$|\$\(DOLLAR", re.IGNORECASE)


def literal(text: str, what: str) -> str:
    """Escapes text as the value of a line with no quoting of its own. Raises UsageError, naming `what`, if it can't."""
    if _BEYOND_A_LINE.search(text) or text != text.strip() or text.endswith("\\"):
        raise UsageError(
            f"HTCondor can't take {text[:80]!r} as {what}. It must have no control character, $$ or $(DOLLAR), "
            "no space at either end, and no backslash at its end."
        )
    return _without_macros(text)


def words_line(command: str, attribute: str, words: Iterable[str]) -> str:
    """Returns the line that sets `arguments` or `environment` to exactly these words."""
    text = " ".join(map(_word, words))
    if _BEYOND_A_LINE.search(text):
        # A submit file's strings have no escapes, but those that the job's own eval() reads do.
        escaped = re.sub(r'[\x00-\x1f\x7f$"\\]', lambda match: f"\\{ord(match[0]):03o}", text)
        return f'MY.{attribute} = eval("\\"{escaped}\\"")'
    doubled = _without_macros(text).replace('"', '""')
    return f'{command} = "{doubled}"'


def _word(word: str) -> str:
    return word if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII) else "'" + word.replace("'", "''") + "'"


def _without_macros(text: str) -> str:
    return text.replace("$", "$(DOLLAR)")
