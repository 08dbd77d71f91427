"""A wait as people see it: its progress, what went wrong, and its exit code."""

import asyncio
import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from monitor.cli import logfiles, render
from monitor.client import Client
from monitor.client.query import Filters, as_cli_args, query_pairs
from monitor.client.waiter import CONFIRM_SECONDS, Waiter
from monitor.model.errors import NoDaemon, NoMatch
from monitor.model.records import Job
from monitor.model.selector import Selector
from monitor.model.status import FINAL
from monitor.rules.verdicts.outcome import DAGMAN_LOG, NODES_LOG, WaitGoal

TIMED_OUT = 124
_JOBS_NAMED = 20
_LOOK_SECONDS = 0.2


async def wait_for(
    client: Client, ids: Sequence[str], filters: Filters, goal: WaitGoal, deadline: float | None, as_json: bool,
    grace: float = CONFIRM_SECONDS,
) -> int:  # fmt: skip
    """Returns the exit code. `deadline` is by the event loop's clock."""
    with render.progress_bar() as bar:
        task = bar.add_task("Waiting", total=None)

        def progress(counts: Counter[str]) -> None:
            ended = sum(counts[status] for status in FINAL)
            bar.update(task, description=render.format_counts(counts), total=counts.total(), completed=ended)

        waiter = Waiter(client, ids, filters, goal, progress, render.warn)
        outcome = await waiter.wait(deadline and deadline - asyncio.get_running_loop().time(), grace)
    jobs = waiter.jobs()
    if as_json:
        for job in outcome.jobs if outcome and goal.any else jobs:
            render.write_json(job)
    elif jobs or outcome:
        if outcome and (goal.any or not outcome.success):
            _name(outcome.jobs, with_source=len({job.source for job in jobs}) > 1)
        render.write(render.format_counts(Counter(job.status for job in jobs)))
    if outcome and outcome.success and not (goal.any or goal.until) and any(job.status != "completed" for job in jobs):
        render.warn("The DAG succeeded, though some of its nodes' tries did not.")
    if outcome and not outcome.success and not outcome.jobs:
        render.warn("A job factory was removed before it had made all of its jobs.")
    return TIMED_OUT if outcome is None else 0 if outcome.success else 1


def _name(jobs: Sequence[Job], with_source: bool) -> None:
    for job in jobs[:_JOBS_NAMED]:
        name = f"{job.source}/{job.job}" if with_source else job.job
        node = f" (node {job.node})" if job.node else ""
        render.write(
            render.plain(f"{name}{node} ")
            + render.coloured(job.status)
            + render.plain(f"  {render.status_detail(job)}")
        )
    if len(jobs) > _JOBS_NAMED:
        render.write(f"and {len(jobs) - _JOBS_NAMED:,} more")


async def wait_for_logs(
    client: Client, ids: Sequence[str], filters: Filters, logs: Sequence[str], goal: WaitGoal, deadline: float | None,
    as_json: bool,
) -> int:  # fmt: skip
    """By the daemon if it follows them all, and otherwise by reading them here."""
    selected = list(logs)
    if not (ids or goal.any or goal.until):
        # A DAG's nodes.log has failed tries in it, and looks finished between any two nodes. DAGMan's own log decides.
        dagmen = [_beside(log, NODES_LOG, DAGMAN_LOG) for log in logs]
        logs = [dagman if os.path.exists(dagman) else log for log, dagman in zip(logs, dagmen, strict=True)]
        selected += dagmen + [_beside(log, DAGMAN_LOG, NODES_LOG) for log in logs if goal.fail_on_hold]
    filters = filters | Filters(log=list(dict.fromkeys(selected)))
    try:
        async with asyncio.timeout_at(deadline and deadline + CONFIRM_SECONDS):
            unknown = await _uncovered(client, logs)
            if unknown:
                await client.refresh()
                unknown = await _uncovered(client, unknown)
    except NoDaemon:
        pass
    except TimeoutError:
        return TIMED_OUT
    else:
        if not unknown or not any(map(os.path.exists, unknown)):
            if 0 < len(unknown) < len(logs):
                raise NoMatch(f"No job matches --log {unknown[0]}. `jobtrail status` shows what is followed.")
            return await wait_for(client, ids, filters, goal, deadline, as_json)
    return await _wait_alone(ids, filters, logs, goal, deadline, as_json)


async def _wait_alone(
    ids: Sequence[str], filters: Filters, logs: Sequence[str], goal: WaitGoal, deadline: float | None, as_json: bool
) -> int:
    from monitor.cli import standalone

    for log in logs:
        logfiles.size(Path(log))
    async with standalone.following(Selector.parse(query_pairs(ids, {**filters})).logs) as client:
        try:
            await standalone.check_logs(client, logs)
            if empty := await _unknown(client, logs):
                render.warn(f"{empty[0]} has no job yet. Waiting for one.")
            async with asyncio.timeout_at(deadline if empty else None):
                while empty := await _unknown(client, empty):
                    await asyncio.sleep(_LOOK_SECONDS)
            # A timeout is for the jobs. However long a log takes to read, one that is finished has an outcome.
            return await wait_for(client, ids, filters, goal, deadline, as_json, grace=math.inf)
        except TimeoutError:
            return TIMED_OUT
        except NoMatch:
            raise NoMatch(
                f"No job matches {as_cli_args(ids, filters)}. `jobtrail replay` lists a log's jobs."
            ) from None


def _beside(log: str, ending: str, other: str) -> str:
    return log.removesuffix(ending) + other if log.endswith(ending) else log


async def _uncovered(client: Client, logs: Sequence[str]) -> list[str]:
    """What the daemon knows of a log that it no longer follows may be out of date, so a file that is here wins."""
    unknown, followed = await _unknown(client, logs), await client.followed(*logs)
    return [log for log in logs if log in unknown or (log not in followed and os.path.exists(log))]


async def _unknown(client: Client, logs: Sequence[str]) -> list[str]:
    found = {log: await client.summary(log=log) for log in logs}
    return [log for log, each in found.items() if not (each.total or each.open_factories or each.abandoned_factories)]
