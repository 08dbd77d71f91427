"""Keeps each sampled job's series of samples, and reads it whole or thinned."""

from collections.abc import Sequence

from msgspec import DecodeError, msgpack

from monitor.model.ids import split_id
from monitor.model.records import Job
from monitor.model.samples import Sample
from monitor.rules.samples.thinning import MOST_KEPT, Point, thinned, to_keep
from monitor.store.conditions import EACH, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.writes import BulkInsert, Write

# Enough for a drawing that is as wide as a terminal or a page.
SAMPLES_TO_DRAW = 120
_decode = msgpack.Decoder(Sample).decode


async def job_row(db: Database, job: Job) -> int | None:
    """Returns the store's key for this job, or None if the job has been pruned."""
    rows = await db.rows(
        "SELECT id FROM jobs INDEXED BY jobs_by_id WHERE cluster = ? AND proc = ? AND source = ? AND submission = ?",
        [*split_id(job.job), job.source, job.submission],
        Purpose.CLIENT,
    )
    return int(rows[0][0]) if rows else None


async def series(db: Database, job: Job, most: int = MOST_KEPT) -> list[Sample]:
    """Returns up to `most` of the samples from the job's journal, oldest first, with both ends and the peaks."""
    if (row := await job_row(db, job)) is None:
        return []
    chosen = thinned(await _points(db, row, Purpose.CLIENT), most)
    rows = await db.many_rows(
        "number, hex(record)",
        f"samples WHERE job = ? AND number IN {EACH}",
        [row, json_list(point.number for point in chosen)],
        Purpose.CLIENT,
    )
    found = []
    for _, record in sorted(rows):
        try:
            found.append(_decode(bytes.fromhex(record)))
        except (DecodeError, UnicodeDecodeError):
            db.note_damaged(f"a sample of {job.source}/{job.job}")
    return found


async def additions(db: Database, row: int, count: int, kept: int, new: Sequence[Sample]) -> tuple[list[Write], int]:
    """Returns the writes that add samples to a job's series and thin it, and how many it will then have.

    The job has had `count` samples so far, of which `kept` are stored.
    """
    points = [Point(number, each.memory_bytes, each.cpu_cores) for number, each in enumerate(new, count)]
    writes: list[Write] = []
    kept += len(points)
    if kept > MOST_KEPT:
        staying = to_keep(await _points(db, row, Purpose.BACKGROUND) + points)
        numbers = json_list(point.number for point in staying)
        writes.append((f"DELETE FROM samples WHERE job = ? AND number NOT IN {EACH}", [(row, numbers)]))
        points, kept = [point for point in staying if point.number >= count], len(staying)
    rows = [(row, *point, msgpack.encode(new[point.number - count])) for point in points]
    return [*writes, BulkInsert.of_rows("INSERT OR REPLACE INTO samples VALUES {}", rows)], kept


async def _points(db: Database, row: int, purpose: Purpose) -> list[Point]:
    rows = await db.many_rows("number, memory_bytes, cpu_cores", "samples WHERE job = ?", [row], purpose)
    return sorted(Point(*each) for each in rows)
