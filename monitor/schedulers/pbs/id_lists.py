"""Writes the ids of many jobs in lists that qdel takes safely.

OpenPBS 23.06's qdel corrupts its memory, and can crash the server, if an array's id comes before a plain job's. Given
several ranges of one array, it drops most of them and reports no error.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator


def qdel_lists(ids: Iterable[str]) -> list[dict[str, list[str]]]:
    """Returns the words for each call of qdel, each with the ids that it stands for.

    One call has the plain jobs. Each of the others names an array at most once: all of it, or one range of subjobs.
    """
    plain, indices = dict[str, list[str]](), defaultdict(list)
    calls = defaultdict[int, dict[str, list[str]]](dict)
    for id in ids:
        number, is_of_array, rest = id.partition("[")
        index, _, server = rest.partition("]")
        if index:
            indices[number, server].append(int(index))
        else:
            (calls[0] if is_of_array else plain)[id] = [id]
    for (number, server), chosen in indices.items():
        for call, run in enumerate(_runs(chosen)):
            text = f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])
            calls[call][f"{number}[{text}]{server}"] = [f"{number}[{index}]{server}" for index in run]
    return [call for call in (plain, *calls.values()) if call]


def _runs(indices: list[int]) -> Iterator[list[int]]:
    """Yields each run of consecutive indices."""
    for _, run in itertools.groupby(enumerate(sorted(indices)), lambda each: each[1] - each[0]):
        yield [index for _, index in run]
