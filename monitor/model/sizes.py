"""Reads a size of memory or disk as a user typed it, such as 512M or 4G."""

import math
import re

from monitor.model.errors import UsageError

_UNIT_BYTES = {"k": 1024, "m": 1024**2, "g": 1024**3, "t": 1024**4}


def parse_size(text: str) -> int:
    """Returns a size in bytes. As for HTCondor and Slurm, a unit is a power of 1024, and a bare number is of MiB."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(?:([kmgt])(?:i?b)?)?", text.strip().lower(), re.ASCII)
    if not match:
        raise UsageError(f'"{text[:80]}" is not a size. Write 512M, 4G or 1.5T.')
    return math.ceil(float(match[1]) * _UNIT_BYTES[match[2] or "m"])


def parse_factor(text: str) -> float | None:
    """Returns the number of a factor such as 2x or 1.5x, or None if the text is not one."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)x", text.strip().lower(), re.ASCII)
    return float(match[1]) if match else None
