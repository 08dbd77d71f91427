"""Keeps packs and their allocations. A function that returns writes leaves the commit to its caller."""

import time
from array import array
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct, field, json
from msgspec.structs import replace

from monitor.model.control import JobDescription, SubmitContext
from monitor.model.pack_plan import PackTasks
from monitor.model.reruns import PackRerunNote
from monitor.model.status import JobStatus
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.writes import BulkInsert, Write

_ROW_TYPE, _SECONDS_TYPE = "i", "d"


class Pack(Struct, kw_only=True):
    """A submit whose rows are run as tasks in allocations."""

    # Such as "p3".
    id: str
    source: str
    # Its key is the pack's, and its folder holds the files of all the allocations.
    context: SubmitContext
    # All that was asked for, with the defaults and an allocation's request filled in.
    request: JobDescription
    # The parts of that which flags gave, and which defaults did.
    given: JobDescription = field(default_factory=JobDescription)
    defaults: JobDescription = field(default_factory=JobDescription)
    task_count: int
    # How many tasks run at once in an allocation.
    concurrency: int = 1
    # What a task runs under `--each`, with its placeholders, where the request's `command` does not say.
    command: tuple[str, ...] = ()
    # Whether the scheduler is known to have taken its first submit.
    is_accepted: bool = False
    # Why allocations that are due have not been submitted, as a sentence, and since when they have been refused.
    delay: str | None = None
    refused_since: float | None = None
    # The most allocations in one submit. A refusal halves it, and a success doubles it.
    submit_limit: int | None = None
    # How many tasks had completed when an allocation last ended early, and how many have so ended since that grew.
    completed_count: int = 0
    ends_since_success: int = 0
    # Only if its tasks are new tries of another pack's.
    rerun: PackRerunNote | None = None


class Allocation(Struct, kw_only=True, omit_defaults=True):
    """One job of the scheduler, submitted or yet to be, that runs some of a pack's tasks."""

    pack: str
    number: int
    # In the order in which to start them. They are read only when asked for, and never change.
    rows: Sequence[int] = ()
    # The first and last number of each range of allocations that it waits for, and so for their replacements.
    after: Sequence[tuple[int, int]] = ()
    # The numbers of the allocations that its tasks have been in before.
    replaces: Sequence[int] = ()
    # How many of those in a row finished no task: with none to blame, and with some cut short.
    idle_ends: int = 0
    fruitless_ends: int = 0
    # For each task that has been cut short: its starts so far, and how many allocations it may have brought to an end.
    setbacks: dict[int, tuple[int, int]] = field(default_factory=dict)
    # Of the submit that makes it. That submit's rows are the allocations with this key, in the order of their numbers.
    key: str | None = None
    # Whether it is closed, and its unended tasks have since been moved or removed.
    is_settled: bool = False
    # The rest is written by ingest alone. These three are its job's, from when that is first seen.
    job: str | None = None
    submission: str | None = None
    status: JobStatus | None = None
    # Whether its journal has been read for the last time.
    is_closed: bool = False
    # Once it is closed: the `why` of the `AllocationDone` of its last attempt, if that wrote one.
    stopped_for: str | None = None


async def new_id(db: Database, key: str) -> str:
    """Returns the id for the pack with this key. No other pack has had it, or ever will."""
    query = "INSERT INTO pack_numbers (key) SELECT ?1 WHERE ?1 NOT IN (SELECT key FROM pack_numbers)"
    await db.commit([(query, [(key,)])])
    [(number,)] = await db.rows("SELECT number FROM pack_numbers WHERE key = ?", [key])
    return f"p{number}"


def pack_writes(pack: Pack, tasks: PackTasks) -> list[Write]:
    """Returns the writes that store a new pack. Its table is then kept for as long as it is."""
    row = pack.id, pack.source, pack.context.key, pack.request.table_id, time.time(), json.encode(pack)
    arrays = _packed(tasks.estimates, _SECONDS_TYPE), _packed(tasks.blocker_rows), _packed(tasks.blocker_starts)
    return [
        ("INSERT INTO packs VALUES (?, ?, ?, ?, ?, NULL, ?)", [row]),
        ("INSERT INTO pack_arrays VALUES (?, ?, ?, ?)", [(pack.id, *arrays)]),
    ]


def pack_update(pack: Pack) -> Write:
    """Returns the write that stores a change to a pack's record."""
    return "UPDATE packs SET record = ? WHERE id = ?", [(json.encode(pack), pack.id)]


def pack_deletion(id: str) -> Write:
    """Returns the write that deletes a pack that has no jobs, with its allocations, and so frees its key."""
    return "DELETE FROM packs WHERE id = ?", [(id,)]


def allocation_writes(source: str, allocations: Collection[Allocation]) -> list[Write]:
    """Returns the writes that store new allocations, or changes to the fields from `after` to `is_settled`."""
    records = [(each.pack, each.number, source, each.key, each.is_settled, _record(each)) for each in allocations]
    rows = [(each.pack, each.number, _packed(each.rows)) for each in allocations if each.rows]
    upsert = """INSERT INTO allocations (pack, number, source, key, is_settled, record) VALUES {}
        ON CONFLICT (pack, number) DO UPDATE
        SET key = excluded.key, is_settled = excluded.is_settled, record = excluded.record"""
    return [
        BulkInsert.of_rows(upsert, records),
        BulkInsert.of_rows("INSERT OR IGNORE INTO allocation_rows VALUES {}", rows),
    ]


async def with_id(db: Database, id: str) -> Pack | None:
    """Returns the pack with this id, if there is one."""
    return next(iter(await _packs(db, "id = ?", id)), None)


async def with_key(db: Database, key: str) -> Pack | None:
    """Returns the pack that was submitted with this key, if there is one."""
    return next(iter(await _packs(db, "key = ?", key)), None)


async def load_tasks(db: Database, pack: Pack) -> PackTasks:
    """Returns the estimates and the blockers that the pack was planned with."""
    query = "SELECT estimates, blocker_rows, blocker_starts FROM pack_arrays WHERE pack = ?"
    [(estimates, rows, starts)] = await db.rows(query, [pack.id])
    return PackTasks(
        count=pack.task_count,
        estimates=array(_SECONDS_TYPE, estimates),
        blocker_rows=array(_ROW_TYPE, rows),
        blocker_starts=array(_ROW_TYPE, starts),
    )


async def allocations(
    db: Database, pack: str, numbers: Iterable[int] | None = None, *, with_rows: bool = False
) -> list[Allocation]:
    """Returns all of a pack's allocations, or those with these numbers, in the order of their numbers."""
    chosen = [pack] if numbers is None else [pack, json_list(numbers)]
    condition = "a.pack = ?" if numbers is None else f"a.pack = ? AND a.number IN {EACH}"
    found = await db.many_rows(
        "a.number, hex(a.record), a.job, a.submission, c.status, a.is_closed, a.stopped_for",
        f"""allocations a LEFT JOIN jobs j ON j.id = a.job_row LEFT JOIN categories c ON c.id = j.category
            WHERE {condition}""",
        chosen,
    )
    query = f"SELECT number, rows FROM allocation_rows a WHERE {condition}"
    rows = dict(await db.rows(query, chosen)) if with_rows else {}
    return [
        replace(
            db.decode(bytes.fromhex(record), Allocation),
            rows=array(_ROW_TYPE, rows.get(number, b"")),
            job=job,
            submission=submission,
            status=status and JobStatus(status),
            is_closed=bool(is_closed),
            stopped_for=stopped_for,
        )
        for number, record, job, submission, status, is_closed, stopped_for in sorted(found)
    ]


async def _packs(db: Database, condition: str, *parameters: str) -> list[Pack]:
    rows = await db.rows(f"SELECT record FROM packs WHERE {condition} ORDER BY rowid", parameters)
    return [db.decode(record, Pack) for (record,) in rows]


def _record(allocation: Allocation) -> bytes:
    own = replace(allocation, rows=(), job=None, submission=None, status=None)
    return json.encode(replace(own, is_closed=False, stopped_for=None))


def _packed(numbers: Iterable[float], type: str = _ROW_TYPE) -> bytes:
    return array(type, numbers).tobytes()
