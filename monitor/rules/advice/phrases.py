"""Makes short phrases from a scheduler's reasons, which can be long and differ for each job."""

import re
from functools import lru_cache

MAX_PHRASE = 160
_MAX_REASON = 2000

# A size with its unit. The groups are the number and the unit's first letter.
SIZE = r"(?<![\w.])(\d{1,15}(?:\.\d{1,9})?) ?([kmgt])(?:i?b|[a-z]{3}bytes?)?\b"
_SIZE = re.compile(SIZE, re.I)
_NAMED_HOST = re.compile(r"\b((?:on|at|from|to) (?:host|node|machine|server|execution point|access point)) [^\s:,;]+")
_QUOTED_PATH = re.compile(r"""(['"])[/~][^'"]*\1""")
# A word with a digit, a slash, an @ or an inner dot is a number, a path or a host.
_WORD = re.compile(r"""[^\s'"()<>\[\],;=]*[^\s'"()<>\[\],;=.:]""")
_PARTICULAR = re.compile(r"[\d/\\@]|\w\.\w")


def one_line(reason: str) -> str:
    """Returns as much of a reason as is worth reading, with single spaces between its words."""
    return " ".join(reason[:_MAX_REASON].split())


@lru_cache(maxsize=256)
def generalize(text: str) -> str:
    """Replaces the hosts, paths and numbers in a reason with an ellipsis."""
    text = _QUOTED_PATH.sub(r"\1…\1", _NAMED_HOST.sub(r"\1 …", _SIZE.sub("0", text)))
    return _WORD.sub(lambda word: "…" if _PARTICULAR.search(word[0]) else word[0], text)


def shorten(phrase: str) -> str:
    """Cuts a phrase that is too long for a line of a table."""
    return phrase if len(phrase) <= MAX_PHRASE else f"{phrase[: MAX_PHRASE - 1]}…"


def remedy_sentence(remedy: str, needs_release: bool, *, has_ended: bool) -> str:
    """Returns the advice to carry out a remedy, with the step that follows it. It fits one job or several."""
    if needs_release:
        return f"{remedy}, and then release."
    return f"{remedy}, and then submit again." if has_ended else f"{remedy}."
