"""Carries out an action that the daemon has decided on, so that a crash or a lost reply can't repeat or hide it."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import structlog
from msgspec.structs import replace

from monitor.engine.control.source_control import SourceControl
from monitor.model.control import ActionResult, BulkAction
from monitor.model.records import Job
from monitor.store import intents
from monitor.store.database import Database
from monitor.store.intents import Intent


async def carry_out(
    db: Database, control: SourceControl, planned: Collection[tuple[Intent, Job]], stored: Collection[Intent]
) -> Mapping[str, ActionResult]:
    """Commits the intents, acts on their jobs, and returns the results by id. `stored` are the actor's earlier intents.

    An intent that is stored keeps its first target, and one that is done is passed over. A controller lists the queue
    before it acts, so a job that has moved on is left alone. If this raises SourceError, call it again later.
    """
    earlier, groups = {each.id: each for each in stored}, defaultdict(list)
    for intent, job in planned:
        if not (intent := earlier.get(intent.id, intent)).is_done:
            groups[intent.action, intent.request, intent.reason].append((intent, job))
    results: dict[str, ActionResult] = {}
    for (action, request, reason), members in groups.items():
        await db.commit(intents.writes(intent for intent, _ in members if intent.id not in earlier))
        structlog.get_logger().info("acting on jobs", source=control.source.name, action=str(action), jobs=len(members))
        bulk = BulkAction(action=action, jobs=[job for _, job in members], request=request)
        bulk.reason = reason if "reason" in control.controller.action_fields else None
        results |= await control.controller.act(bulk)
        outcomes = [(intent, results[job.job].result) for intent, job in members]
        done = [replace(intent, is_done=True) for intent, result in outcomes if result == "done"]
        # If our first try found nothing to do, then whatever became of the job was somebody else's doing.
        void = [intent for intent, result in outcomes if result == "skipped" and intent.id not in earlier]
        await db.commit(intents.writes(done) + intents.deletions(void))
    return results
