"""The `[alerts]` table."""

import math
import re

from msgspec import Struct, field

from monitor.model.errors import UsageError
from monitor.model.text import choice
from monitor.model.times import parse_duration
from monitor.rules.verdicts.alerts import AlertThresholds
from monitor.rules.verdicts.groups import KINDS


class AlertsConfig(Struct, kw_only=True):
    """Each threshold has the name of its alert, and can be "off"."""

    held_too_long: str | float = "1h"
    idle_too_long: str | float = "12h"
    restart_loop: str | int = 5
    near_memory_limit: str | float = "90%"
    near_disk_limit: str | float = "90%"
    near_time_limit: str | float = "90%"
    groups: list[str] = field(default_factory=lambda: list(KINDS))

    def __post_init__(self) -> None:
        self.groups = [choice("groups", kind, KINDS) for kind in self.groups]
        self.thresholds()

    def thresholds(self) -> AlertThresholds:
        figures = []
        for key, read in zip(self.__struct_fields__, [parse_duration] * 2 + [_count] + [_share] * 3, strict=False):
            text = str(getattr(self, key)).strip().lower()
            try:
                figures.append(math.inf if text == "off" else read(text))
            except UsageError as error:
                raise UsageError(f'{key}: {error} To switch it off, write "off".') from None
        return AlertThresholds(*figures)


def _count(text: str) -> float:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise UsageError(f'"{text[:40]}" is not a number of restarts. Write a whole number above zero.')
    return int(text)


def _share(text: str) -> float:
    """A bare 1 could mean 1% or all, and is taken for all."""
    if match := re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?(%?)", text, re.ASCII):
        share = float(match[1]) / (100 if match[2] else 1)
        if 0 < share <= 1:
            return share
    raise UsageError(f'"{text[:40]}" is not a share of the limit. Write one such as "90%", up to "100%".')
