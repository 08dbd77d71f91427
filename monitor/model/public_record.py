"""Gives the records that a client returns their `to_dict`."""

from typing import Any

from msgspec import to_builtins


class PublicRecord:
    """A base for a struct that a client returns."""

    __slots__ = ()

    def to_dict(self) -> dict[str, Any]:
        """Returns the record as its JSON has it: only dicts, lists, text, numbers, booleans and None."""
        fields: dict[str, Any] = to_builtins(self)
        return fields
