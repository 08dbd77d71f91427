"""Reads and writes Slurm's lists of nodes, such as `gpu7,n[08-10]`, at the size of a whole cluster."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable

from monitor.schedulers.slurm import values

# Slurm's own limit on a cluster.
_MAX_NODES = 1_048_576


def expand(hostlist: str) -> set[str]:
    """Returns the names in a list."""
    return set(values.nodes(hostlist.replace(" ", ","), _MAX_NODES))


def compress(names: Iterable[str]) -> str:
    """Returns a list of these names in which consecutive numbers are ranges, so that it fits in one argument."""
    parts, numbers = [], defaultdict(list)
    for name in sorted(names):
        if match := re.fullmatch(r"(.*?)(\d{1,9})", name, re.ASCII):
            numbers[match[1], len(match[2])].append(int(match[2]))
        else:
            parts.append(name)
    for (prefix, width), ascending in numbers.items():
        spans = []
        for _, pairs in itertools.groupby(enumerate(ascending), lambda pair: pair[1] - pair[0]):
            first, *rest = (f"{number:0{width}}" for _, number in pairs)
            spans.append("-".join([first, *rest[-1:]]))
        parts.append(f"{prefix}[{','.join(spans)}]" if len(ascending) > 1 else prefix + spans[0])
    return ",".join(parts)
