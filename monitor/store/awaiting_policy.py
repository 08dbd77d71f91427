"""Finds the ended and held jobs that a policy may be about to retry, on which no verdict should be given yet.

A job is among them from the very commit of its end or hold. It leaves them when the policies pass it over or give up,
and otherwise only after the commit that links it to its next try, or that takes it out of its hold.
"""

from collections.abc import Collection

from monitor.model.status import JobStatus
from monitor.store.conditions import EACH, json_list, sql_list
from monitor.store.database import Database
from monitor.store.readers import Purpose

SETBACKS = sql_list([JobStatus.HELD, JobStatus.FAILED, JobStatus.REMOVED])
# A subquery, without parameters, for their rows in `jobs`.
AWAITING_POLICY = f"""(SELECT job FROM pending_retries
    UNION ALL SELECT pe.job FROM policy_cursors pc CROSS JOIN events pe ON pe.seq > pc.seq
    CROSS JOIN event_templates pt ON pt.id = pe.template WHERE pt.source = pc.source AND pt.status IN {SETBACKS})"""


async def awaiting_policy(
    db: Database, sources: Collection[str] = (), purpose: Purpose = Purpose.BACKGROUND
) -> set[int]:
    """Returns their rows, on these sources or on all. `db.policy_news` tells when some may have left."""
    if not db.policy_news.sources:
        return set()
    query = f"{AWAITING_POLICY} a CROSS JOIN jobs j ON j.id = a.job WHERE j.source IN {EACH}"
    return {
        row for (row,) in await db.many_rows("j.id", query, [json_list(sources or db.policy_news.sources)], purpose)
    }
