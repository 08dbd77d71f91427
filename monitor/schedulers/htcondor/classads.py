"""Parses ClassAds as HTCondor writes them in JSON and XML, and reads their attributes by type."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, ParseError, fromstring

KIB = 1024
MIB = 1024 * 1024
# Beyond these a value is damage, and would not fit the store or a date.
_LARGEST = 2**62
_LAST_TIME = 2**35
# In any other attribute a negative number means "unknown", or is a user's mistake.
_SIGNED = frozenset(
    {"ExitCode", "JobSuccessExitCode", "ReturnValue", "HoldReasonCode", "HoldReasonSubCode", "LastHoldReasonSubCode"}
)
# HTCondor writes control characters into XML as they are, which XML does not allow.
_NOT_XML = re.compile("[\x01-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_SINFUL = re.compile(r"<(\[[^\]]*\]|[^:?>]*):(\d+)")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPED = {b"n": b"\n", b"t": b"\t", b"r": b"\r", b"a": b"\a", b"b": b"\b", b"f": b"\f", b"v": b"\v"}
_PRODUCT = re.compile(r"/Expr\((\d{1,9}(?: ?\* ?\d{1,9}){1,5})\)/", re.ASCII)


def from_json(data: bytes) -> Any:
    """Parses JSON as HTCondor writes it. Raises ValueError for damage."""
    try:
        return json.loads(data.decode(errors="replace"), strict=False)
    except RecursionError:
        raise ValueError("JSON is nested too deeply") from None


def from_xml(data: bytes) -> Any:
    """Parses an ad in HTCondor's XML into a dict. Raises ValueError for damage."""
    try:
        return _xml_value(fromstring(_NOT_XML.sub("\ufffd", data.decode(errors="replace"))))
    except (ParseError, RecursionError) as error:
        raise ValueError(f"bad XML: {error}") from None


def _xml_value(element: Element) -> Any:
    match element.tag:
        case "c":
            return {attribute.get("n"): _xml_value(attribute[0]) for attribute in element if len(attribute)}
        case "s":
            return element.text or ""
        case "i" | "r":
            return float(element.text or "")
        case "b":
            return element.get("v") == "t"
    return None


def number(ad: Mapping[str, Any], name: str, unit: int = 1) -> int | None:
    """Returns an attribute times `unit`, or None if it is absent, out of range or an expression not evaluated."""
    value = ad.get(name)
    if value is None or isinstance(value, bool) or not isinstance(value, int | float):
        return None
    if value < 0 and name not in _SIGNED:
        return None
    return round(value * unit) if abs(value * unit) < _LARGEST else None


def amount(ad: Mapping[str, Any], name: str, unit: int = 1) -> int | None:
    """Returns what `number` does, and also works out a product such as `8 * 3600`, which an ad keeps as written."""
    value = ad.get(name)
    if isinstance(value, str) and (product := _PRODUCT.fullmatch(value)):
        return number({name: math.prod(map(int, product[1].split("*")))}, name, unit)
    return number(ad, name, unit)


def fraction(ad: Mapping[str, Any], name: str) -> float | None:
    """Returns an attribute to three decimal places, or None as `number` does."""
    thousandths = number(ad, name, 1000)
    return None if thousandths is None else thousandths / 1000


def timestamp(ad: Mapping[str, Any], name: str) -> int | None:
    """Returns an attribute that is a time in seconds since the epoch, or None if it is zero or no such time."""
    value = number(ad, name)
    return value if value and value < _LAST_TIME else None


def text(ad: Mapping[str, Any], name: str) -> str | None:
    """Returns a string attribute, or None if it is absent, empty or an expression not evaluated."""
    value = ad.get(name)
    if not isinstance(value, str) or (value.startswith("/Expr(") and value.endswith(")/")):
        return None
    # JSON can spell half a character, which can't be written back.
    return value.encode(errors="replace").decode() or None


def unescape(value: str) -> str:
    """Undoes the escapes in a ClassAd string. An octal escape is one byte of UTF-8."""

    def unescaped(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 8)]) if len(escape[1]) == 3 else _ESCAPED.get(escape[1], escape[1])

    return _ESCAPE.sub(unescaped, value.encode()).decode(errors="replace")


def host_name(slot: str | None, address: str | None = None) -> str | None:
    """Returns the host in a slot's name, such as `slot1_3@node7`, or else in a daemon's address."""
    if slot:
        return slot.rpartition("@")[2]
    if address and (alias := re.search(r"[?&]alias=([^&>]+)", address)):
        return alias[1]
    return match[1] if address and (match := _SINFUL.match(address)) else None


def schedd_identity(address: str | None) -> str | None:
    """Returns the part of a schedd's address that outlasts its restarts."""
    if not address or not (match := _SINFUL.match(address)):
        return None
    # The socket's name is the daemon's, and then numbers that change at each start.
    name = re.search(r"[?&]sock=([A-Za-z](?:[^_&>]|_(?!\d))*)", address)
    return f"{match[1]}:{match[2]}/{name[1] if name else ''}"
