"""Makes other people's text safe to show, and checks a word that a user typed against the known ones."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from monitor.model.errors import UsageError

# C0 and C1 controls, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Returns the text as one line that can't steer a terminal, with escapes for its control characters."""
    if text.isprintable():
        return text
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), valid_utf8(text))


def printable_json(document: bytes) -> bytes:
    """Returns one line of JSON with its value unchanged, and \\uXXXX for each character that `printable` escapes."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", document.decode(errors="replace")).encode()


def valid_utf8(path: str) -> str:
    """Returns a file name or other text with U+FFFD for each byte that is not UTF-8, so that it can be put in JSON."""
    return path.encode(errors="surrogateescape").decode(errors="replace")


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence for an error about an unknown word: the closest known word, or else all of them."""
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, 1, 0.7):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "It takes none."


def check_choice(key: str, value: str, known: Iterable[str]) -> str:
    """Returns the config value in lower case, or raises UsageError if it is not one of the known words."""
    if (word := value.strip().lower()) not in known:
        raise UsageError(f'{key} can\'t be "{value}". {suggest(word, known)}')
    return word
