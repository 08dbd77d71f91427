"""Finds the causes of a burst of holds or failures without running the patterns of `causes` on every reason.

The reasons of a burst are one sentence, with another slot and other figures each time. Most of those figures, such as
a job's peak usage, have no effect on its cause or its advice. This module finds out which ones do, by changing each
in turn, and then looks the answers up by those figures alone.
"""

import re
from collections import Counter
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from monitor.model.records import Event
from monitor.rules.advice.causes import advice, cause_of, describe

T = TypeVar("T")

_MAX_TEMPLATES = 1000
_MAX_ANSWERS = 50
# Trying each figure costs as much as reading some tens of reasons, so only a short and frequent reason is worth it.
_MAX_REASON_LENGTH = 1000
_MAX_FIGURES = 30
_USES_BEFORE_CACHING = 20
# `causes` drops this prefix. A slot's name can be random letters, which would make every reason a template of its own.
_SLOT_PREFIX = re.compile(rb"Error from (?:starter on )?[!-~]+: (?!Error)(?=\w)")
_FIGURE = re.compile(rb"\d+(?:\.\d+)?")
_DIGITS_TO_ZEROS = bytes.maketrans(b"0123456789", b"0" * 10)
_DIGITS_TO_NINES = bytes.maketrans(b"0123456789", b"9" * 10)


class CauseDetails(NamedTuple):
    """What is said of one job beyond its general cause."""

    # The cause with this job's own figures and paths, such as "over memory limit of 2 GB".
    description: str
    # It has a placeholder for the jobs in its command, so that the advice for two jobs can be compared.
    advice: str | None


class CauseCache:
    """Gives the same answers as `causes`, and gives them quickly for a reason that is like many before it."""

    def __init__(self) -> None:
        # Both are keyed by template: a reason with zeros for its digits, and the other fields that `causes` reads.
        self._uses: Counter[Hashable] = Counter()
        self._readers: dict[Hashable, ReasonReader] = {}

    def reader_for(self, event: Event) -> tuple["ReasonReader", bytes]:
        """Returns what finds this event's cause and details, and the text to give it along with the event."""
        if not event.reason or len(event.reason) > _MAX_REASON_LENGTH:
            return _UNCACHED, b""
        text = event.reason.encode()
        if slot := _SLOT_PREFIX.match(text):
            text = text[slot.end() :]
        template = text.translate(_DIGITS_TO_ZEROS), event.to, event.hold_code
        return self._readers.get(template) or self._count_use(template, event, text), text

    def _count_use(self, template: Hashable, event: Event, text: bytes) -> "ReasonReader":
        """Counts a use of a template that has no reader yet, and makes one once the template has proved frequent."""
        if len(self._uses) >= _MAX_TEMPLATES:
            self._uses.clear()
            self._readers.clear()
        self._uses[template] += 1
        if self._uses[template] != _USES_BEFORE_CACHING or len(_FIGURE.findall(text)) > _MAX_FIGURES:
            return _UNCACHED
        reader = ReasonReader(_cached(cause_of, event, text), _cached(_details_of, event, text))
        self._readers[template] = reader
        return reader


class ReasonReader(NamedTuple):
    """Two functions of an event and its reason's text. The details are apart because they are not always needed."""

    # Returns the general cause, such as "over memory limit".
    cause: Callable[[Event, bytes], str]
    details: Callable[[Event, bytes], CauseDetails]


def _details_of(event: Event) -> CauseDetails:
    return CauseDetails(describe(event), advice(event, "JOBS"))


_UNCACHED = ReasonReader(lambda event, _: cause_of(event), lambda event, _: _details_of(event))


def _cached(read: Callable[[Event], T], example: Event, example_text: bytes) -> Callable[[Event, bytes], T]:
    """Returns `read` for the events of the example's template, with a cache keyed by the figures that affect it."""
    usual = read(example)

    def affects_answer(figure: re.Match[bytes]) -> bool:
        # A figure is either copied or scaled. So if its least and greatest values change nothing, no value does.
        before, after = example_text[: figure.start()], example_text[figure.end() :]
        extremes = (before + figure[0].translate(table) + after for table in (_DIGITS_TO_ZEROS, _DIGITS_TO_NINES))
        return any(read(replace(example, reason=text.decode())) != usual for text in extremes)

    places = [slice(*figure.span()) for figure in _FIGURE.finditer(example_text) if affects_answer(figure)]
    if not places:
        return lambda _event, _text: usual
    figures_in = itemgetter(*places)
    answers: dict[Hashable, T] = {}

    def read_cached(event: Event, text: bytes) -> T:
        figures = figures_in(text)
        if figures not in answers:
            if len(answers) >= _MAX_ANSWERS:
                answers.clear()
            answers[figures] = read(event)
        return answers[figures]

    return read_cached
