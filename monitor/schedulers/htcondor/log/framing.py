"""Finds where the events in a user log begin and end, in any format and whatever damage lies between them.

An opening is a text event's header, or the first bracket of an XML or JSON event. A boundary is an opening or a run of
NULs. Filler is what may lie between events without being damage, such as blank lines and an XML declaration.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Every branch starts with a literal, which lets the regex engine skip the bytes between. So a text event's
# three-digit code is looked behind for. An ad that is nested in an event follows its name or is indented, and
# its attributes are indented further than an event's.
_BOUNDARY = re.compile(
    rb"\((?<=(?P<code>\d{3}) \()(?P<cluster>-?\d{1,10})\.(?P<proc>-?\d{1,10})\.-?\d{1,10}\)[ \t]{1,16}"
    rb"(?P<time>(?:\d{4}-\d\d-\d\d|\d\d/\d\d)[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?)(?=\s)(?P<text>)"
    rb'|<c>(?:(?<!"><c>)|(?=\r?\n    <))[ \t\r]{0,8}\n\s{0,64}(?P<xml><a )'
    rb'|\{(?:(?<!": \{)(?<![ \t]\{)|(?=\r?\n  "))[ \t\r]{0,8}\n\s{0,64}(?P<json>")'
    rb"|\0\0*(?P<nul>)"
)
_BRACE_AT_LINE_END = re.compile(r"\{[ \t\r]{0,8}\n")
_TIME_AFTER_IDS = re.compile(r"\)[ \t]{1,16}+\d\d(?:\d\d-|/)")
_END = {"text": b"\n...", "xml": b"\n</c>", "json": b"\n}"}
# An atomic group, as `*+` after a group matches wrongly before Python 3.11.5.
_FILLER = re.compile(rb"(?>(?:\s+|\xef\xbb\xbf|\.\.\.|<\?xml[^>\n]*>|<!DOCTYPE classads[^>\n]*>|</?classads>)*)")

# No event's first line is this long.
_LINE_BYTES = 4096
_INDENT = rb"[ \t]"
_HOLD_CODES = rb"Code -?\d+ Subcode"
_TERMINATOR = rb"\.\.\."


class _FreeText(NamedTuple):
    """How a line of other people's text begins in one kind of event, and how the line after it begins."""

    line: re.Pattern[bytes]
    next_line: re.Pattern[bytes]


# A reason or a note can hold what looks like the next event's header, and must not pass for one: it could end
# someone else's job. It is only text if it is in such a line, and the next line goes on as that event would.
_FREE_TEXT = {
    code: _FreeText(re.compile(line), re.compile(next_line))
    for codes, line, next_line in [
        ((0, 35), _INDENT, _TERMINATOR + rb"|(?<=    )[^\s(]"),
        ((4,), rb"[ \t]{1,16}(?:Reason: |The |\(1\) Corefile)", _TERMINATOR + rb"|Partitionable|The "),
        ((5, 15), rb"[ \t]{1,16}\(1\) Corefile", rb"Usr \d"),
        ((7,), _INDENT, rb"\d+  -  Run Bytes"),
        ((8,), rb"008 ", _TERMINATOR),
        ((9,), _INDENT, _TERMINATOR + rb"|Job terminated by"),
        ((12,), _INDENT, _HOLD_CODES),
        ((13, 16, 34, 36, 38, 46), _INDENT, _TERMINATOR),
        ((21, 37), _INDENT, _TERMINATOR + rb"|PauseCode|HoldCode|" + _HOLD_CODES),
        ((22, 24), _INDENT, rb"Trying to reconnect|Can not reconnect"),
        ((33,), rb"033 ", _TERMINATOR),
    ]
    for code in codes
}
_ENDS_OF_STRINGS = (b'"', b'",', b"</s></a>")
_NEXT_LINE = re.compile(rb"\s{0,256}+(?P<line>[^\n]{0,64}+)(?P<more>(?s:.))?")


class Frame(NamedTuple):
    """The offsets of one event, or of one stretch of bytes that belong to no event."""

    begin: int
    end: int
    # None for bytes that belong to no event.
    opening: re.Match[bytes] | None
    # Whether it has its terminator.
    whole: bool = False


def frames(data: bytes, done: int = 0) -> Iterator[Frame]:
    """Yields the events and the damage after the offset `done`, and stops where more bytes could change the answer."""
    boundaries = _BOUNDARY.finditer(data, done)
    opening = next(boundaries, None)
    while opening:
        begin = _begin(opening)
        if begin > done and not is_filler(data, done, begin):
            yield Frame(done, begin, None)
        following = next(boundaries, None)
        if opening.lastgroup == "nul":
            frame = Frame(begin, opening.end(), None)
        else:
            terminator = _END[opening.lastgroup or ""]
            searched = opening.end()
            while (end := data.find(terminator, searched, _begin(following) if following else None)) < 0:
                # The next boundary comes before any terminator, so it cuts this event short or is only quoted in it.
                if following is None:
                    return
                is_quoted = _is_quoted(data, opening, following)
                if is_quoted is None:
                    return
                if not is_quoted:
                    frame = Frame(begin, _begin(following), opening)
                    break
                searched, following = following.end(), next(boundaries, None)
            else:
                frame = Frame(begin, end + len(terminator), opening, whole=True)
        yield frame
        opening, done = following, frame.end
    # The last line may be the first part of an opening, and so may a line before it that ends in a bracket.
    lines = data[done : data.rfind(b"\n") + 1].rstrip()
    if lines.endswith((b"{", b"<c>")):
        lines = lines[: lines.rfind(b"\n") + 1]
    if not is_filler(lines, 0, len(lines)):
        yield Frame(done, done + len(lines), None)


def is_filler(data: bytes, begin: int, end: int) -> bool:
    """Returns whether the bytes between two offsets hold no event and no damage."""
    return bool(_FILLER.fullmatch(data, begin, end))


def past_filler(data: bytes, begin: int) -> int:
    """Returns the offset past the whole lines of filler that start at `begin`."""
    filler = _FILLER.match(data, begin)
    assert filler
    return max(begin, data.rfind(b"\n", begin, filler.end()) + 1)


def may_hold_boundary(body: str) -> bool:
    """Returns False if the body of a text event surely has no NUL and no opening of another event.

    It looks for a part of each branch of `_BOUNDARY`, which takes a fraction of the time of a search for the whole.
    """
    return (
        "\0" in body
        or ("<" in body and "<c>" in body)
        or ("{" in body and _BRACE_AT_LINE_END.search(body) is not None)
        or (")" in body and _TIME_AFTER_IDS.search(body) is not None)
    )


def _begin(boundary: re.Match[bytes]) -> int:
    return boundary.start("code") if boundary.lastgroup == "text" else boundary.start()


def _is_quoted(data: bytes, outer: re.Match[bytes], inner: re.Match[bytes]) -> bool | None:
    """Returns whether `inner` is only text in the event that `outer` opens, or None if that can't be told yet."""
    begin = _begin(inner)
    if inner.lastgroup != "text" or data[begin - 1] == ord("\n"):
        return False
    line_end = data.find(b"\n", begin, begin + _LINE_BYTES)
    if line_end < 0:
        return True if len(data) >= begin + _LINE_BYTES else None
    if data[begin:line_end].rstrip().endswith(_ENDS_OF_STRINGS):
        return True
    free_text = _FREE_TEXT.get(int(outer["code"])) if outer.lastgroup == "text" else None
    if free_text is None:
        return False
    line_begin = max(_begin(outer), data.rfind(b"\n", _begin(outer), begin) + 1)
    if not free_text.line.match(data, line_begin, begin):
        return False
    following = _NEXT_LINE.match(data, line_end)
    assert following
    if free_text.next_line.match(data, *following.span("line")):
        return True
    return False if following["more"] else None
