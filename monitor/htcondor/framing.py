"""Where the events in a user log begin and end, whatever damage lies between them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# Every branch starts with a literal, which lets the regex engine skip the bytes between. So a text event's
# three-digit code is looked behind for. The other look-behinds pass over ads that are nested in an event.
_BOUNDARY = re.compile(
    rb"\((?<=(?P<code>\d{3}) \()(?P<cluster>-?\d{1,10})\.(?P<proc>-?\d{1,10})\.-?\d{1,10}\)[ \t]+"
    rb"(?P<time>(?:\d{4}-\d\d-\d\d|\d\d/\d\d)[ T]\d\d:\d\d:\d\d(?:\.\d{1,9})?Z?)(?P<text>[ \t])"
    rb'|<c>(?<!"><c>)\s{1,64}(?P<xml><a )'
    rb'|\{(?<!": \{)(?<!  \{)[ \r]{0,8}\n\s{0,64}(?P<json>")'
    rb"|\0\0*(?P<nul>)"
)
_END = {
    "text": re.compile(rb"\n\.\.\.[ \t\r]*(?:\n|\Z)"),
    "xml": re.compile(rb"\n</c>"),
    "json": re.compile(rb"\n\}"),
}
_FILLER = re.compile(rb"(?:\s|\xef\xbb\xbf|\.\.\.|<\?xml[^>\n]*>|<!DOCTYPE classads[^>\n]*>|</?classads>)*+")

# A reason or a note can hold what looks like the next event's header. It is only text if the event that it
# is in goes on as that kind of event does. These are the lines that can follow free text, by event code.
_HOLD_CODES = rb"Code -?\d+ Subcode"
_AFTER_FREE_TEXT = {
    code: re.compile(rb"[^\n]*\n\s*(?:%s)" % following)
    for codes, following in [
        ((0, 35), rb"\.\.\.|(?<=    )[^\s(]"),
        ((4,), rb"\.\.\.|Partitionable Resources"),
        ((7,), rb"\d+\s+-\s+Run Bytes"),
        ((8, 13, 33, 36, 38, 46), rb"\.\.\."),
        ((9,), rb"\.\.\.|Job terminated by"),
        ((12,), _HOLD_CODES),
        ((21, 37), rb"\.\.\.|PauseCode|" + _HOLD_CODES),
        ((22, 24), rb"Trying to reconnect|Can not reconnect"),
        ((28,), rb"\.\.\.|\w+ = "),
    ]
    for code in codes
}
_FREE_TEXT_IN_HEADER = (8, 33)
_END_OF_STRING = re.compile(rb'[^\n]*(?:",?|</s></a>)[ \r]*\n')
_NEXT_LINE = re.compile(rb"[^\n]*\n\s*+[^\n]+\n")


class Frame(NamedTuple):
    begin: int
    end: int
    # None for bytes that belong to no event.
    opening: re.Match[bytes] | None
    # Whether it has its terminator.
    whole: bool = False


def frames(data: bytes) -> Iterator[Frame]:
    """The events and the junk in `data`, up to the point where more bytes could change the answer."""
    boundaries = _BOUNDARY.finditer(data)
    opening, done = next(boundaries, None), 0
    while opening:
        begin = _begin(opening)
        if begin > done and not is_filler(data, done, begin):
            yield Frame(done, begin, None)
        following = next(boundaries, None)
        if opening.lastgroup == "nul":
            frame = Frame(begin, opening.end(), None)
        else:
            searched = opening.end() - 1
            while not (end := _END[opening.lastgroup or ""].search(data, searched, _limit(data, following))):
                if following is None:
                    return
                is_text = _is_quoted(data, opening, following)
                if is_text is None:
                    return
                if not is_text:
                    break
                searched, following = following.end(), next(boundaries, None)
            frame = Frame(begin, end.end() if end else _limit(data, following), opening, bool(end))
        yield frame
        opening, done = following, frame.end
    # The last line may be the first part of an opening, and so may a bracket before it.
    lines = data[done : data.rfind(b"\n") + 1].rstrip().removesuffix(b"{").removesuffix(b"<c>")
    if not is_filler(lines, 0, len(lines)):
        yield Frame(done, done + len(lines), None)


def is_filler(data: bytes, begin: int, end: int) -> bool:
    return bool(_FILLER.fullmatch(data, begin, end))


def _begin(boundary: re.Match[bytes]) -> int:
    return boundary.start("code") if boundary.lastgroup == "text" else boundary.start()


def _limit(data: bytes, boundary: re.Match[bytes] | None) -> int:
    return _begin(boundary) if boundary else len(data)


def _is_quoted(data: bytes, outer: re.Match[bytes], inner: re.Match[bytes]) -> bool | None:
    """Whether `inner` is only text in the event that `outer` opens. None if that can't be told yet."""
    if inner.lastgroup != "text" or data[_begin(inner) - 1] == ord("\n"):
        return False
    if outer.lastgroup != "text":
        goes_on = _END_OF_STRING
    else:
        code, in_header = int(outer["code"]), data.find(b"\n", outer.end(), inner.start()) < 0
        if code not in _AFTER_FREE_TEXT or (in_header and code not in _FREE_TEXT_IN_HEADER):
            return False
        goes_on = _AFTER_FREE_TEXT[code]
    if goes_on.match(data, inner.end()):
        return True
    return False if _NEXT_LINE.match(data, inner.end()) else None
