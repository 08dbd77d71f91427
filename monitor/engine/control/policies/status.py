"""Says what each policy has done, and whether it is paused."""

from monitor.model.policies import PolicyStatus
from monitor.model.times import to_datetime
from monitor.store import pending_retries, policies, policy_actions
from monitor.store.database import Database


async def policy_statuses(db: Database) -> list[PolicyStatus]:
    """Returns the config's policies, and then those of the submits that have jobs left or have had one retried."""
    pending, active, statuses = await pending_retries.count_by_policy(db), await policies.with_unended_jobs(db), []
    active |= pending.keys() | await policy_actions.policies_that_acted(db)
    for each in await policies.read(db):
        if not each.name or (each.source and each.id not in active):
            continue
        totals = await policy_actions.totals(db, each.id)
        statuses.append(
            PolicyStatus(
                name=each.name,
                description=each.description,
                since=to_datetime(int(each.since)),
                paused=each.paused,
                paused_at=to_datetime(int(each.paused_at)) if each.paused_at else None,
                released=totals.actions.get("release", 0),
                rerun=totals.actions.get("rerun", 0),
                raised=totals.actions.get("raise", 0),
                failed_actions=totals.actions.get("failed", 0),
                succeeded=totals.succeeded,
                gave_up=totals.gave_up,
                pending=pending.get(each.id, 0),
                last_action_at=to_datetime(int(totals.last_at)) if totals.last_at else None,
            )
        )
    return statuses
