"""Writes the ids of many jobs in lists that qdel takes safely.

OpenPBS 23.06 is safe only with an array's id alone in a call. Beside another array's or a plain job's, it can crash the
server. Of several ranges of one array, it drops most and reports no error.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator


def qdel_lists(ids: Iterable[str]) -> list[dict[str, list[str]]]:
    """Returns the words for each call of qdel, each with the ids that it stands for.

    One call has the plain jobs. Each of the others has one whole array, or one range of subjobs.
    """
    plain, indices, calls = dict[str, list[str]](), defaultdict(list), []
    for id in ids:
        number, is_of_array, rest = id.partition("[")
        index, _, server = rest.partition("]")
        if index:
            indices[number, server].append(int(index))
        elif is_of_array:
            calls.append({id: [id]})
        else:
            plain[id] = [id]
    for (number, server), chosen in indices.items():
        for run in _runs(chosen):
            text = f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0])
            calls.append({f"{number}[{text}]{server}": [f"{number}[{index}]{server}" for index in run]})
    return [plain, *calls] if plain else calls


def _runs(indices: list[int]) -> Iterator[list[int]]:
    """Yields each run of consecutive indices."""
    for _, run in itertools.groupby(enumerate(sorted(indices)), lambda each: each[1] - each[0]):
        yield [index for _, index in run]
