"""The settings in the config's `[alerts]` table."""

import math
import re
from collections.abc import Callable

from msgspec import Struct, field

from monitor.model.errors import UsageError
from monitor.model.text import check_choice
from monitor.model.times import parse_duration
from monitor.rules.verdicts.alerts import AlertThresholds
from monitor.rules.verdicts.groups import KINDS

_SWITCH = ("on", "off")


class AlertsConfig(Struct, kw_only=True):
    """When each alert is raised, and which kinds of group are announced. Any alert can be "off"."""

    held_too_long: str | float = "1h"
    idle_too_long: str | float = "12h"
    restart_loop: str | int = 5
    near_memory_limit: str | float = "90%"
    near_disk_limit: str | float = "90%"
    near_time_limit: str | float = "90%"
    no_cpu_use: str | float = "30m"
    no_gpu_use: str | float = "30m"
    dependency_never_satisfied: str = "on"
    groups: list[str] = field(default_factory=lambda: list(KINDS))

    def __post_init__(self) -> None:
        self.groups = [check_choice("groups", kind, KINDS) for kind in self.groups]
        self.thresholds()

    def thresholds(self) -> AlertThresholds:
        """Returns the settings as numbers. Raises UsageError for one that can't be read."""
        return AlertThresholds(
            held_seconds=self._threshold("held_too_long", parse_duration),
            idle_seconds=self._threshold("idle_too_long", parse_duration),
            restarts=self._threshold("restart_loop", _parse_count),
            memory=self._threshold("near_memory_limit", _parse_share),
            disk=self._threshold("near_disk_limit", _parse_share),
            time=self._threshold("near_time_limit", _parse_share),
            dependency=check_choice("dependency_never_satisfied", self.dependency_never_satisfied, _SWITCH) == "on",
            no_cpu_seconds=self._threshold("no_cpu_use", _parse_idle_time),
            no_gpu_seconds=self._threshold("no_gpu_use", _parse_idle_time),
        )

    def _threshold(self, key: str, parse: Callable[[str], float]) -> float:
        text = str(getattr(self, key)).strip().lower()
        try:
            return math.inf if text == "off" else parse(text)
        except UsageError as error:
            raise UsageError(f'{key}: {error} To switch it off, write "off".') from None


def _parse_idle_time(text: str) -> float:
    # In no time at all, every job uses nothing.
    if not (seconds := parse_duration(text)):
        raise UsageError('The time must be above zero, such as "30m".')
    return seconds


def _parse_count(text: str) -> float:
    if not re.fullmatch(r"[1-9]\d{0,8}", text, re.ASCII):
        raise UsageError(f'"{text[:40]}" is not a number of restarts. Write a whole number above zero.')
    return int(text)


def _parse_share(text: str) -> float:
    # A bare 1 could mean 1% or all, and is taken for all.
    if match := re.fullmatch(r"(\d{1,3}(?:\.\d+)?) ?(%?)", text, re.ASCII):
        share = float(match[1]) / (100 if match[2] else 1)
        if 0 < share <= 1:
            return share
    raise UsageError(f'"{text[:40]}" is not a share of the limit. Write one such as "90%", up to "100%".')
