import math
import re

from monitor.model.errors import UsageError


def parse_size(text: str) -> int:
    """In bytes. As for HTCondor and Slurm, a unit is a power of 1024, and a bare number is of MiB."""
    match = re.fullmatch(r"(\d{1,15}(?:\.\d*)?|\.\d+) ?(?:([kmgt])(?:i?b)?)?", text.strip().lower(), re.ASCII)
    if not match:
        raise UsageError(f'"{text[:80]}" is not a size. Write 512M, 4G or 1.5T.')
    return math.ceil(float(match[1]) * (1 << 10 * " kmgt".index(match[2] or "m")))
