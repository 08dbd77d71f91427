"""Works out what some policies would do about the stored jobs that have gone wrong. It changes nothing."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from monitor.engine import selectors
from monitor.engine.control.policies import setbacks
from monitor.engine.control.policies.setbacks import Setbacks
from monitor.engine.control.source_control import SourceControl
from monitor.engine.ingest.source import Source
from monitor.model.errors import SourceError, UsageError
from monitor.model.ids import id_order, split_id
from monitor.model.policies import PolicyTrial, TriedJob
from monitor.model.records import Event
from monitor.model.selector import Selector
from monitor.model.status import JobStatus
from monitor.rules.policies.decision import SETBACKS, Decision, Setback, as_in_hold, picks
from monitor.rules.policies.policy import Policy
from monitor.store import policy_actions, queries
from monitor.store.database import Database

MAX_JOBS = 50_000
_EVENTS_AT_ONCE = 2000


async def try_policies(
    db: Database, sources: Mapping[str, Source], tried: Sequence[Policy], selector: Selector
) -> PolicyTrial:
    """Decides on the selected jobs that have been held or have ended badly, as if the policies had been there then."""
    tried = [replace(each, selector=selectors.resolve_for_events(each.selector, sources)) for each in tried]
    trial = PolicyTrial(policies={each.name: each.describe() for each in tried})
    kinds = {kind for each in tried for kind in each.problems}
    problems = tuple(kinds.intersection(selector.problems or kinds))
    resolved = replace(selectors.resolve(selector, sources), problems=problems)
    for name in sorted(sources.keys() & resolved.sources) if problems else ():
        found = await _setbacks(db, name, tried, replace(resolved, sources=(name,)))
        for each in found:
            each.policies = [policy for policy in each.policies if policy.name in trial.policies]
            each.job.rerun_as = None
        decisions = await _decide(db, sources[name], found) if found else []
        trial.jobs += [_tried_job(each, made) for each, made in zip(found, decisions, strict=True) if made]
    return trial


async def _setbacks(db: Database, source: str, tried: Sequence[Policy], selector: Selector) -> list[Setback]:
    """Returns the jobs that have the selector's problems now, and as they were then those that had one in a hold."""
    statuses, rows = tuple(status for status in SETBACKS if status in (selector.statuses or SETBACKS)), set()
    if statuses:
        async for row, _ in queries.all_jobs(db, replace(selector, statuses=statuses)):
            rows.add(row)
            _check_count(len(rows))
    holds = await _first_holds(db, selector) if JobStatus.HELD in statuses else {}
    held_rows = await policy_actions.latest_rows(db, source, {split_id(job) for job, _ in holds})
    found = []
    for row, (setback, _, _) in (await Setbacks(db, source, tried).read(rows.union(held_rows))).items():
        if row in rows:
            found.append(setback)
        elif hold := holds.get((setback.job.job, setback.job.submission)):
            found.append(Setback(job=as_in_hold(setback.job, hold.problem), policies=setback.policies))
    return sorted(found, key=lambda each: id_order(each.job.job))


async def _first_holds(db: Database, selector: Selector) -> dict[tuple[str, str], Event]:
    """Returns the first hold for one of the selector's problems that each job has had, by its id and submission."""
    holds: dict[tuple[str, str], Event] = {}
    after, selector = 0, replace(selector, statuses=(JobStatus.HELD,))
    while (page := await queries.events(db, selector, after, _EVENTS_AT_ONCE)).events:
        for event in page.events:
            holds.setdefault((event.job or "", event.submission or ""), event)
        _check_count(len(holds))
        after = page.next
    return holds


def _check_count(jobs: int) -> None:
    if jobs > MAX_JOBS:
        raise UsageError(f"Policies can be tried on up to {MAX_JOBS:,} jobs. Select fewer, such as by --since.")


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
