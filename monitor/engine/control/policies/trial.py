"""Works out what some policies would do about the stored jobs that have gone wrong. It changes nothing."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.policies import setbacks
from monitor.engine.control.policies.setbacks import Setbacks
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.model.errors import SourceError, UsageError
from monitor.model.ids import id_order
from monitor.model.policies import PolicyTrial, TriedJob
from monitor.model.selector import Selector
from monitor.rules.policies.decision import SETBACKS, Decision, Setback, picks
from monitor.rules.policies.policy import Policy
from monitor.store import queries
from monitor.store.database import Database

MAX_JOBS = 50_000


async def try_policies(
    db: Database, sources: Mapping[str, Source], tried: Sequence[Policy], selector: Selector
) -> PolicyTrial:
    """Decides on the selected jobs that are held or have ended badly, as if the policies had always been there."""
    tried = [replace(each, selector=selectors.resolve_for_events(each.selector, sources)) for each in tried]
    trial = PolicyTrial(policies={each.name: each.describe() for each in tried})
    for name, rows in (await _rows_by_source(db, selectors.resolve(selector, sources), tried)).items():
        if name not in sources:
            continue
        found = [each.setback for each in (await Setbacks(db, name, tried).read(rows)).values()]
        found.sort(key=lambda each: id_order(each.job.job))
        for each in found:
            each.policies = [policy for policy in each.policies if policy.name in trial.policies]
        trial.jobs += [
            _tried_job(each, decision)
            for each, decision in zip(found, await _decide(db, sources[name], found), strict=True)
            if decision
        ]
    return trial


async def _rows_by_source(db: Database, selector: Selector, tried: Sequence[Policy]) -> dict[str, set[int]]:
    statuses = tuple(status for status in SETBACKS if status in (selector.statuses or SETBACKS))
    kinds = {kind for each in tried for kind in each.selector.problems}
    problems = tuple(kinds.intersection(selector.problems or kinds))
    rows, count = defaultdict(set), 0
    if statuses and problems:
        async for row, job in queries.all_jobs(db, replace(selector, statuses=statuses, problems=problems)):
            rows[job.source].add(row)
            if (count := count + 1) > MAX_JOBS:
                raise UsageError(f"Policies can be tried on up to {MAX_JOBS:,} jobs. Select fewer, such as by --since.")
    return rows


async def _decide(db: Database, source: Source, found: Sequence[Setback]) -> list[Decision | None]:
    why_not = "its source is read-only"
    if not source.config.read_only:
        try:
            return await setbacks.decide(db, SourceControl(source, source.host.for_control), found)
        except SourceError as error:
            why_not = f"it would be decided when its source answers: {error}"
    first = [next((policy for policy in each.policies if picks(policy, each.job)), None) for each in found]
    return [Decision(policy, why_not=why_not) if policy else None for policy in first]


def _tried_job(setback: Setback, decision: Decision) -> TriedJob:
    job = setback.job
    return TriedJob(
        source=job.source,
        job=job.job,
        status=job.status,
        problem=job.problem.kind if job.problem else "",
        policy=decision.policy.name,
        action=decision.action,
        request=decision.request,
        why_not=decision.why_not,
    )
