"""Finds the jobs that have ended badly or are held, but that a policy may yet retry, so that they decide nothing."""

from collections.abc import Sequence

from monitor.model.records import Job
from monitor.store.awaiting_policy import AWAITING_POLICY, SETBACKS
from monitor.store.conditions import json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose

# A subquery, without parameters, for their rows. A job stays among them until the commit that stores its new try.
UNDECIDED = f"""(SELECT u.job FROM (
        SELECT job FROM {AWAITING_POLICY} UNION SELECT old FROM reruns WHERE new IS NULL AND policy IS NOT NULL) u
    CROSS JOIN jobs uj ON uj.id = u.job CROSS JOIN categories uc ON uc.id = uj.category
    WHERE uc.status IN {SETBACKS} AND uc.rerun_by IS NULL)"""


async def among(db: Database, jobs: Sequence[tuple[int, Job]]) -> set[int]:
    """Returns the rows of those of these jobs that are undecided, or that have been retried since they were read."""
    rows = await db.many_rows(
        "j.id",
        f"""json_each(?) w CROSS JOIN jobs j ON j.id = json_extract(w.value, '$[0]')
            CROSS JOIN categories c ON c.id = j.category
            WHERE j.id IN {UNDECIDED} OR c.rerun_by = 'policy'
            OR c.status != json_extract(w.value, '$[1]') AND j.source IN (SELECT source FROM policy_cursors)""",
        [json_list((row, job.status) for row, job in jobs)],
        Purpose.CLIENT,
    )
    return {row for (row,) in rows}
