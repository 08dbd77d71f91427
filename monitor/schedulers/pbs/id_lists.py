"""Writes the ids of many jobs in lists that qdel takes safely.

OpenPBS 23.06's qdel corrupts its memory, and can crash the server, if an array's id comes before a plain job's. It also
joins the subjobs of one array into a text that it cuts at 255 characters, which can leave the index of another.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator

_RANGE_CHARACTERS = 200


def qdel_lists(ids: Iterable[str]) -> list[dict[str, list[str]]]:
    """Returns the words for each call of qdel, each with the ids that it stands for.

    One call has the plain jobs. Each of the others names an array at most once, with its subjobs as ranges.
    """
    plain, words, indices = {}, defaultdict(list), defaultdict(list)
    for id in dict.fromkeys(ids):
        number, is_of_array, rest = id.partition("[")
        index, _, server = rest.partition("]")
        if not is_of_array:
            plain[id] = [id]
        elif index:
            indices[number, server].append(int(index))
        else:
            words[number].append((id, [id]))
    for (number, server), chosen in indices.items():
        for text, covered in _ranges(sorted(chosen)):
            words[number].append((f"{number}[{text}]{server}", [f"{number}[{index}]{server}" for index in covered]))
    rounds = [dict(filter(None, each)) for each in itertools.zip_longest(*words.values())]
    return [plain, *rounds] if plain else rounds


def _ranges(indices: list[int]) -> Iterator[tuple[str, list[int]]]:
    """Yields texts such as `1-5,9` that are short enough, each with the indices that it covers."""
    text, covered = "", list[int]()
    for _, group in itertools.groupby(enumerate(indices), lambda each: each[1] - each[0]):
        run = [index for _, index in group]
        if len(text) > _RANGE_CHARACTERS:
            yield text, covered
            text, covered = "", []
        text += f"{',' * bool(text)}{run[0]}" + (f"-{run[-1]}" if len(run) > 1 else "")
        covered += run
    yield text, covered
