"""Other people's text, made safe to show."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

from monitor.model.errors import UsageError

# C0 and C1 controls, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """One line that can't steer a terminal."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), valid_utf8(text))


def printable_json(document: bytes) -> bytes:
    """The same one line of JSON, with escapes for what `printable` would escape."""
    if document.isascii() and b"\x7f" not in document:
        return document
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", document.decode(errors="replace")).encode()


def valid_utf8(path: str) -> str:
    """A file name need not be UTF-8, and JSON must be."""
    return path.encode(errors="surrogateescape").decode(errors="replace")


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    if close := get_close_matches(word.lower(), choices, 1, 0.7):
        return f'Did you mean "{close[0]}"?'
    return f"Choose from: {', '.join(choices)}." if choices else "It takes none."


def choice(key: str, value: str, known: Iterable[str]) -> str:
    """Returns the config value in lower case, or raises UsageError if it is not one of the known words."""
    if (word := value.strip().lower()) not in known:
        raise UsageError(f'{key} can\'t be "{value}". {suggest(word, known)}')
    return word
