"""What the address of the Jobs page says: which jobs, in what order, and from where on."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

from monitor.model.selector import KEYS
from monitor.model.text import check_choice
from monitor.web.links import url

SELECTOR_KEYS = ("search", *KEYS)
_HIGHEST_ID_FIRST = "-id"
_OTHER_KEYS = ("tries", "sort", "cursor")


class JobFilters(NamedTuple):
    """The keys and values of the address, apart from empty ones. They mean what those of `/v1/jobs` do."""

    pairs: tuple[tuple[str, str], ...]

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, str]]) -> Self:
        known = (*SELECTOR_KEYS, *_OTHER_KEYS)
        # A batch's name can be all blanks.
        given = ((key, value) for key, value in pairs if (value.strip() if key == "search" else value))
        return cls(tuple((check_choice("A filter", key, known), value) for key, value in given))

    def values(self, key: str) -> list[str]:
        return [value for each, value in self.pairs if each == key]

    def first(self, key: str) -> str | None:
        return next(iter(self.values(key)), None)

    @property
    def selector(self) -> dict[str, Any]:
        return {key: values for key in SELECTOR_KEYS if (values := self.values(key))}

    @property
    def sort(self) -> str:
        return self.first("sort") or _HIGHEST_ID_FIRST

    @property
    def tries(self) -> str:
        return self.first("tries") or "all"

    def address(self, path: str = "/jobs", **changes: object) -> str:
        """Returns the address with these keys changed. It is of the first page, unless one of them is `cursor`."""
        return url(path, **{key: self.values(key) for key, _ in self.pairs if key != "cursor"} | changes)

    def address_without(self, key: str, value: str) -> str:
        return self.address("/jobs", **{key: [each for each in self.values(key) if each != value] or None})
