"""Works out which tasks an action is about, without loading them as jobs."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.ids import is_pack_id
from monitor.model.selector import IdPattern, Role, Selector
from monitor.store import open_packs, packs
from monitor.store.database import Database
from monitor.store.packs import Pack


class SelectedPack(NamedTuple):
    """A pack, of which all or some of the tasks are selected."""

    pack: Pack
    # In ascending order. None means the whole pack, with its allocations.
    rows: Sequence[int] | None
    # Whether the selector has the ids of single tasks of it.
    names_tasks: bool
    # The row in the store of its first task.
    stored_row: int


async def select_packs(db: Database, selector: Selector, is_narrowed: bool, as_of: int | None) -> list[SelectedPack]:
    """Returns the packs that a resolved selector has tasks of. `is_narrowed` says that it picks among tasks."""
    named: dict[object, list[IdPattern]] = defaultdict(list)
    for pattern in selector.ids:
        if is_pack_id(pattern.cluster):
            named[pattern.cluster].append(pattern)
    if selector.logs or selector.dags or (selector.ids and not named):
        return []
    # A pack whose tasks have all ended can still have an allocation in the queue.
    roles = (Role.TASK,) if is_narrowed else (Role.TASK, Role.ALLOCATION)
    labels = replace(selector, ids=(), roles=roles, packs=tuple(each for some in named.values() for each in some))
    found = []
    for id, stored_row in (await open_packs.selected(db, labels, as_of)).items():
        if pack := await packs.with_id(db, id):
            procs = [pattern.proc for pattern in named[id] if pattern.source in (None, pack.source)]
            single = [] if None in procs else sorted({proc for proc in procs if proc is not None})
            if not (single or is_narrowed):
                found.append(SelectedPack(pack, None, False, stored_row))
            elif rows := await open_packs.selected_rows(db, id, selector, single or range(pack.task_count)):
                found.append(SelectedPack(pack, rows, bool(single), stored_row))
    return found
