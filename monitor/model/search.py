"""A search for text among jobs."""

import re
from typing import NamedTuple, Self

from monitor.model.errors import UsageError

MAX_TERMS = 20
MAX_LENGTH = 1000
_PHRASE_OR_WORD = re.compile(r'"([^"]*)"|(\S+)')


class Search(NamedTuple):
    """Some words and phrases, each of which a job must have somewhere."""

    terms: tuple[str, ...]
    # Whether it also looks in what a job ran and wrote to stderr, which only the daemon's own user may know.
    sees_private: bool

    @classmethod
    def parse(cls, text: str, sees_private: bool) -> Self | None:
        """Reads words, and phrases in double quotes. Returns None if there are none."""
        terms = tuple(term for found in _PHRASE_OR_WORD.findall(text) if (term := "".join(found).strip()))
        if len(terms) > MAX_TERMS or len(text) > MAX_LENGTH:
            raise UsageError(f"A search takes up to {MAX_TERMS} words and {MAX_LENGTH:,} characters.")
        return cls(terms, sees_private) if terms else None

    def __str__(self) -> str:
        return " ".join(f'"{term}"' if len(term.split()) > 1 else term for term in self.terms)
