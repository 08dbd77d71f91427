"""Finds the ids under which policies have run some jobs again, or may be about to."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from monitor.model.selector import IdPattern, Selector, Tries
from monitor.store import conditions
from monitor.store.conditions import EACH, Where, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.undecided import UNDECIDED


async def later_tries(db: Database, selector: Selector, after: int = 0) -> list[IdPattern]:
    """Returns the ids of all the tries that policies have made of the selected jobs, and stored after this row.

    A cluster or pack that has nothing else is given whole, which takes in its factory or its allocations too.
    """
    where, first = conditions.on_own_jobs(selector), Where()
    first.add_for_values(f"r.old_cluster IN {EACH}", [pattern.cluster for pattern in selector.ids])
    links = await db.many_rows(
        "source, new_cluster, new_id, new",
        f"""(WITH RECURSIVE later (old, new) AS (
                SELECT r.old, r.new FROM reruns r CROSS JOIN jobs j ON j.id = r.old
                    WHERE r.policy NOT NULL AND {first} AND {where}
                UNION SELECT r.old, r.new FROM later l CROSS JOIN reruns r ON r.old = l.new WHERE r.policy NOT NULL)
            SELECT r.* FROM later l CROSS JOIN reruns r ON r.old = l.old
            WHERE coalesce(r.new > ?, 1) AND NOT EXISTS (
                SELECT 1 FROM jobs j CROSS JOIN jobs n INDEXED BY jobs_by_id
                ON n.cluster = j.cluster AND n.proc = j.proc AND n.source = j.source AND n.id > j.id
                WHERE j.id = r.new))""",
        [*first.parameters, *where.parameters, after],
        Purpose.CLIENT,
    )
    ids, stored = defaultdict(list), Counter[object]()
    for source, cluster, id, row in links:
        ids[source, cluster].append(id)
        stored[source, cluster] += row is not None
    # One submit can rerun jobs of several clusters, and a cluster's id can be used again.
    sizes = await db.many_rows(
        """w.source, w.cluster, (SELECT count(*) FROM reruns WHERE new_cluster = w.cluster AND source = w.source),
           (SELECT count(*) FROM jobs INDEXED BY jobs_by_id WHERE cluster = w.cluster AND source = w.source)""",
        "(SELECT json_extract(value, '$[0]') AS source, json_extract(value, '$[1]') AS cluster FROM json_each(?)) w",
        [json_list(ids)],
        Purpose.CLIENT,
    )
    found = []
    for source, cluster, link_count, job_count in sizes:
        is_whole = (link_count, job_count) == (len(ids[source, cluster]), stored[source, cluster])
        found += [IdPattern.of(source, id) for id in ([str(cluster)] if is_whole else ids[source, cluster])]
    return found


async def as_reached(db: Database, selector: Selector) -> Selector:
    """Returns the selector for what `release` or `rerun` would reach with this one, which has no log or DAG."""
    later = await later_tries(db, Selector(ids=selector.ids, sources=selector.sources)) if selector.ids else []
    return replace(selector, ids=(*selector.ids, *later), tries=Tries.LATEST)


async def undecided_ids(db: Database, selector: Selector) -> list[IdPattern]:
    """Returns the ids of the selected jobs that a policy may be about to retry."""
    if not db.policy_news.sources:
        return []
    where = conditions.on_own_jobs(selector)
    rest = f"{UNDECIDED} u CROSS JOIN jobs j ON j.id = u.job WHERE {where}"
    return [
        IdPattern.of(*row) for row in await db.many_rows("j.source, j.name", rest, where.parameters, Purpose.CLIENT)
    ]
