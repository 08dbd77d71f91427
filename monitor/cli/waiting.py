"""Shows a wait to people: its progress, its warnings, the jobs that decided it, and its exit code."""

import asyncio
import contextlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict

from monitor.cli import logfiles, render
from monitor.cli.options import is_plugin_id
from monitor.client import Client
from monitor.client.query import Filters, query_pairs
from monitor.model.errors import NoDaemon, NoMatch
from monitor.model.packs import is_allocation
from monitor.model.selector import Selector
from monitor.model.status import FINAL
from monitor.model.waits import CONFIRM_SECONDS, WaitResult, WaitUpdate
from monitor.rules.jobs.dags import DAG_JOB_LOG, NODES_LOG
from monitor.rules.verdicts.outcome import WaitGoal

TIMED_OUT = 124
_FINDING_SECONDS = 1


async def wait_for(
    client: Client, ids: Sequence[str], filters: Filters, goal: WaitGoal, deadline: float | None, as_json: bool
) -> int:
    """Waits through the daemon, and returns the exit code. `deadline` is by the event loop's clock."""
    with _showing_updates() as show:
        wait = client._remote_wait(ids, {**filters, **asdict(goal), "jobs": as_json}, show)
        result = await wait.result(_seconds_until(deadline))
    for job in wait.jobs:
        render.write_json(job)
    return _finish(result, as_json)


async def wait_for_logs(
    client: Client,
    ids: Sequence[str],
    filters: Filters,
    logs: Sequence[str],
    goal: WaitGoal,
    deadline: float | None,
    as_json: bool,
) -> int:
    """Waits for the jobs in some logs: through the daemon if it follows them all, and otherwise by reading them."""
    selected = list(logs)
    if not (ids or goal.any or goal.until):
        # A DAG's nodes.log has failed tries in it, and looks finished between any two nodes. DAGMan's own log decides.
        dagman_logs = [_with_ending(log, NODES_LOG, DAG_JOB_LOG) for log in logs]
        logs = [dagman if os.path.exists(dagman) else log for log, dagman in zip(logs, dagman_logs, strict=True)]
        selected += dagman_logs
        if goal.fail_on_hold:
            selected += [_with_ending(log, DAG_JOB_LOG, NODES_LOG) for log in logs]
    filters = filters | Filters(log=list(dict.fromkeys(selected)))
    try:
        async with asyncio.timeout_at(deadline and deadline + CONFIRM_SECONDS):
            unknown = await _unknown_to_daemon(client, logs)
            if unknown:
                await _let_daemon_find(client, ids, unknown, goal)
                unknown = await _unknown_to_daemon(client, unknown)
    except NoDaemon:
        pass
    except TimeoutError:
        return TIMED_OUT
    else:
        if not any(map(os.path.exists, unknown)):
            if 0 < len(unknown) < len(logs):
                raise NoMatch(f"No job matches --log {unknown[0]}. `jobtrail status` shows what is followed.")
            return await wait_for(client, ids, filters, goal, deadline, as_json)
    selector = Selector.parse(query_pairs(ids, filters), is_plugin_id)
    return await _wait_without_daemon(selector, logs, goal, deadline, as_json)


async def _let_daemon_find(client: Client, ids: Sequence[str], logs: Sequence[str], goal: WaitGoal) -> None:
    """Has the daemon poll, as that shows it new logs. If they can be read here instead, it gets only a moment."""
    # Only a poll shows that a job was submitted on hold.
    can_do_without = all(map(os.path.exists, logs)) and not (goal.fail_on_hold or goal.until)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_FINDING_SECONDS if can_do_without else None):
            await client.refresh(ids=ids)


async def _wait_without_daemon(
    selector: Selector, logs: Sequence[str], goal: WaitGoal, deadline: float | None, as_json: bool
) -> int:
    from monitor.cli import standalone
    from monitor.engine.views.wait import Wait

    for log in logs:
        logfiles.size(Path(log))
    async with standalone.following(selector) as scope:
        await standalone.require_readable(scope, logs)
        try:
            await standalone.wait_for_first_jobs(scope, logs, deadline)
            with _showing_updates() as show:

                async def send(update: WaitUpdate) -> None:
                    show(update)

                wait = Wait(scope, goal, send)
                # A timeout is for the jobs. However long a log takes to read, one that is finished has an outcome.
                result = await wait.run(_seconds_until(deadline), grace=math.inf)
        except TimeoutError:
            result = WaitResult(success=None, counts={})
        except NoMatch:
            raise NoMatch(f"No job matches {selector}. `jobtrail replay` lists a log's jobs.") from None
        if as_json and result.counts:
            await wait.send_records()
    return _finish(result, as_json)


@contextlib.contextmanager
def _showing_updates() -> Iterator[Callable[[WaitUpdate], None]]:
    """Gives a function that shows one update of a wait. A terminal has a progress bar until the block ends."""
    with render.progress_bar() as bar:
        task = bar.add_task("Waiting", total=None)

        def show(update: WaitUpdate) -> None:
            if counts := update.counts:
                ended = sum(counts.get(status, 0) for status in FINAL)
                description = render.format_counts(counts)
                if update.allocations:
                    description += f" ({render.format_counts(update.allocations, 'allocation')})"
                bar.update(task, description=description, total=sum(counts.values()), completed=ended)
            if update.warning:
                render.warn(update.warning)
            for job in update.jobs or ():
                render.write_json(job)

        yield show


def _finish(result: WaitResult, as_json: bool) -> int:
    """Prints the jobs that decided a wait and the counts, unless JSON was asked for, and returns the exit code."""
    if not as_json and (result.counts or result.success is not None):
        for job in result.jobs:
            name = f"{job.source}/{job.job}" if len(result.sources) > 1 else job.job
            node = f" (node {job.node})" if job.node else f" (allocation of {job.pack})" if is_allocation(job) else ""
            node += f" (try {job.try_number})" if job.rerun_of else ""
            detail = render.safe_text(f"  {render.problem_and_detail(job)}")
            render.write(render.safe_text(f"{name}{node} ") + render.coloured(job.status) + detail)
        if result.more_jobs:
            render.write(f"and {result.more_jobs:,} more")
        render.write(render.format_counts(result.counts))
    if result.success is None:
        return TIMED_OUT
    return 0 if result.success else 1


def _seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else deadline - asyncio.get_running_loop().time()


def _with_ending(log: str, ending: str, other_ending: str) -> str:
    return log.removesuffix(ending) + other_ending if log.endswith(ending) else log


async def _unknown_to_daemon(client: Client, logs: Sequence[str]) -> list[str]:
    """Returns the logs that the daemon has no job of, and those on this machine that it no longer follows."""
    followed = await client.followed(*logs)
    return [
        log for log in logs if (log not in followed and os.path.exists(log)) or (await client.summary(log=log)).is_empty
    ]
