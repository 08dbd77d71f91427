"""Orders a pack's rows by their dependencies, with no recursion and a few bytes for each row."""

from array import array
from collections.abc import Iterator, Sequence
from itertools import chain

from monitor.model.errors import UsageError
from monitor.model.pack_plan import PackTasks
from monitor.model.tables import Table

_LEFT_OUT, _UNSEEN, _ON_PATH, _ORDERED = range(4)
_NO_ROW = -1
_NAMED_IN_CYCLE = 8


def related_rows(tasks: PackTasks, rows: Sequence[int], table: Table | None) -> Iterator[Sequence[int]]:
    """Yields each set of these rows that dependencies connect, with every row after its blockers.

    Raises UsageError for a cycle, naming its rows by the table's first column.
    """
    state = bytearray(tasks.count)
    for row in rows:
        state[row] = _UNSEEN
    leaders = array("i", range(tasks.count))
    is_blocker = bytearray(tasks.count)
    for row in rows:
        for blocker in tasks.blockers(row):
            if state[blocker] != _LEFT_OUT:
                is_blocker[blocker] = True
                one, other = _leader(leaders, row), _leader(leaders, blocker)
                leaders[max(one, other)] = min(one, other)
    # Starting from the rows that nothing waits for keeps each row close to its blockers. A cycle may have no such row.
    order = _blockers_first(tasks, chain((row for row in rows if not is_blocker[row]), rows), state, table)
    # The rows of each set are linked in a list, which starts at its leader's place in `first`.
    first, following = (array("i", [_NO_ROW]) * tasks.count for _ in range(2))
    for row in reversed(order):
        leader = _leader(leaders, row)
        following[row], first[leader] = first[leader], row
    for leader in rows:
        related, row = array("i"), first[leader]
        while row != _NO_ROW:
            related.append(row)
            row = following[row]
        if related:
            yield related


def _leader(leaders: "array[int]", row: int) -> int:
    """Returns the row that stands for this one's set, and shortens the way to it, as union-find does."""
    while (parent := leaders[row]) != row:
        leaders[row] = leaders[parent]
        row = leaders[row]
    return row


def _blockers_first(tasks: PackTasks, starts: Iterator[int], state: bytearray, table: Table | None) -> Sequence[int]:
    """Searches depth first from each of `starts`, and returns the rows in the order in which it is done with them."""
    order, path = array("i"), array("i")
    next_blocker = array("i", tasks.blocker_starts)
    for start in starts:
        if state[start] == _UNSEEN:
            state[start] = _ON_PATH
            path.append(start)
        while path:
            row = path[-1]
            if next_blocker[row] == tasks.blocker_starts[row + 1]:
                state[row] = _ORDERED
                order.append(path.pop())
                continue
            blocker = tasks.blocker_rows[next_blocker[row]]
            next_blocker[row] += 1
            if state[blocker] == _ON_PATH:
                raise _cycle_error(path[path.index(blocker) :], table)
            if state[blocker] == _UNSEEN:
                state[blocker] = _ON_PATH
                path.append(blocker)
    return order


def _cycle_error(cycle: Sequence[int], table: Table | None) -> UsageError:
    assert table
    shown = set(cycle[:_NAMED_IN_CYCLE])
    names = {row: f'"{values[0].strip()[:40]}"' for row, values in enumerate(table.rows()) if row in shown}
    first, *others = (names[row] for row in cycle[:_NAMED_IN_CYCLE])
    steps = ", which waits for ".join(others)
    end = ", which waits for" if len(cycle) == len(shown) else f", and so on through {len(cycle):,} rows, back to"
    return UsageError(
        f"The rows wait for each other in a cycle, so none could start: {first} waits for {steps}{end} {first}."
    )
