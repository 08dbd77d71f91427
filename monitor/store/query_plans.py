"""Chooses the index that finds a selector's jobs. SQLite can't, as that depends on how many jobs have each value."""

from typing import NamedTuple

from msgspec.structs import replace

from monitor.model.selector import Selector, Tries
from monitor.store import conditions
from monitor.store.conditions import EACH, Where, json_list
from monitor.store.database import Database
from monitor.store.readers import Purpose
from monitor.store.undecided import UNDECIDED

# Each category or log set costs a seek. With more than this, the selected jobs are common enough to look for in order.
MOST_SEEKS = 10_000
# The log sets that hold any of some logs.
LOG_SETS = f"(SELECT DISTINCT log_set FROM log_set_members WHERE log IN {EACH})"


class QueryPart(NamedTuple):
    """Some of the selected jobs, as `j`. No job is in two parts of one plan."""

    tables: str
    # The parameters of `tables` come first in it.
    where: Where


async def plan(db: Database, selector: Selector, highest_first: bool = False) -> list[QueryPart]:
    """Returns the parts that together give the selector's jobs at the least cost, from the lowest id or the highest."""
    parts = [*await _own_parts(db, selector, highest_first), *by_reruns(selector)]
    for _, where in parts if selector.only_decided else ():
        where.add(f"j.id NOT IN {UNDECIDED}")
    return parts


def by_reruns(selector: Selector) -> list[QueryPart]:
    """Returns the part for `conditions.followed_reruns`, if there can be any. No other `by_` function gives those."""
    return [QueryPart(*conditions.followed_reruns(selector))] if selector.tries is Tries.FOLLOWED else []


async def _own_parts(db: Database, selector: Selector, highest_first: bool) -> list[QueryPart]:
    if selector.ids:
        return by_ids_and_packs(selector)
    categories = _categories(selector)
    [(category_count, in_categories, log_set_count, in_logs)] = await db.rows(
        f"""SELECT * FROM
            (SELECT count(*), total(jobs) FROM (
                SELECT jobs FROM categories c WHERE {categories} LIMIT {MOST_SEEKS + 1})),
            (SELECT count(DISTINCT log_set), total(jobs) FROM (
                SELECT log_set, jobs FROM log_set_members CROSS JOIN log_counts USING (log_set)
                WHERE log IN {EACH} LIMIT {MOST_SEEKS * 10}))""",
        [*categories.parameters, json_list(selector.logs)],
        Purpose.CLIENT,
    )
    if selector.logs and log_set_count <= MOST_SEEKS and (in_logs <= in_categories or category_count > MOST_SEEKS):
        return [_by_log(selector)]
    return [by_id(selector)] if category_count > MOST_SEEKS else by_category(selector, highest_first=highest_first)


def by_ids_and_packs(selector: Selector) -> list[QueryPart]:
    """Returns the parts for a selector with ids. A pack is large, so only its selected categories are gone through."""
    packs, others = selector.whole_packs(), selector.without_whole_packs()
    if not packs:
        return [by_id(selector)]
    return [*by_category(packs), *([by_id(others)] if others else [])]


def by_id(selector: Selector) -> QueryPart:
    """Returns the part that goes through the selector's ids, or through all jobs in the order of their ids."""
    # The ids of single jobs come as a list of rows.
    names_jobs = any(pattern.proc is not None for pattern in selector.ids)
    return QueryPart("jobs j" if names_jobs else "jobs j INDEXED BY jobs_by_id", conditions.on_own_jobs(selector))


def by_category(selector: Selector, only: str = "1", highest_first: bool = False) -> list[QueryPart]:
    """Returns the parts that go through the selected categories. `only` is a further condition on `categories c`."""
    categories, where = _categories(selector), conditions.on_time_and_logs(selector)
    where.parameters[:0] = categories.parameters
    # In this order a page is soon full, and each later category is left at its first job. The LIMIT keeps the order.
    order = "lowest_cluster DESC, hour DESC" if highest_first else "lowest_cluster"
    ordered = f"SELECT id FROM categories c WHERE {only} AND {categories} ORDER BY {order} LIMIT -1"
    parts = [QueryPart(f"({ordered}) o CROSS JOIN jobs j INDEXED BY jobs_by_category ON j.category = o.id", where)]
    if selector.dags:
        dags_own_jobs = by_id(replace(selector, dags=()))
        dags_own_jobs.where.add(*conditions.in_clusters("j", "cluster", selector.dags))
        is_node, *parameters = conditions.is_node_of(selector.dags)
        dags_own_jobs.where.add(f"NOT {is_node}", *parameters)
        parts.append(dags_own_jobs)
    return parts


def _categories(selector: Selector) -> Where:
    where = conditions.on_categories(selector)
    in_logs = f"+c.id IN (SELECT category FROM {LOG_SETS} CROSS JOIN log_counts USING (log_set))"
    where.add_for_values(in_logs, selector.logs)
    return where


def _by_log(selector: Selector) -> QueryPart:
    where = conditions.on_own_jobs(replace(selector, logs=()))
    where.parameters.insert(0, json_list(selector.logs))
    return QueryPart(f"{LOG_SETS} s CROSS JOIN jobs j INDEXED BY jobs_by_log_set ON j.log_set = s.log_set", where)
