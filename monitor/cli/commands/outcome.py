"""`jobtrail outcome`."""

import contextlib

import click

from monitor.cli import complete, render
from monitor.cli.options import is_plugin_id, with_client
from monitor.client import Client
from monitor.client.control import retry_while_restarting
from monitor.model.errors import NoMatch
from monitor.model.ids import is_pack_id
from monitor.model.packs import is_allocation
from monitor.model.problems import ProblemKind
from monitor.model.selector import IdPattern, ambiguous_id
from monitor.model.status import JobStatus
from monitor.model.times import parse_duration
from monitor.rules.advice.pack_waits import needs_a_person
from monitor.rules.verdicts.holds import counts_as_held
from monitor.rules.verdicts.outcome import summary_verdict

_MAY_BE_STUCK = (JobStatus.HELD, JobStatus.BLOCKED)


@click.command(epilog="Example: snakemake --executor cluster-generic --cluster-generic-status-cmd 'jobtrail outcome'")
@click.argument("id", shell_complete=complete.ids)
@click.option("--fail-on-hold", is_flag=True, help="Count a held job as failed.")
@click.option("--retry", metavar="DURATION", default="10s", show_default=True, help="Wait this long for the daemon.")
@with_client
async def outcome(client: Client, id: str, fail_on_hold: bool, retry: str) -> None:
    """Print running, success or failed for a job, cluster or pack, as Snakemake asks. A known id costs no poll."""
    pattern = IdPattern.parse(id, is_plugin_id)
    render.write(await retry_while_restarting(lambda: _ask(client, pattern, fail_on_hold), parse_duration(retry)))


async def _ask(client: Client, pattern: IdPattern, fail_on_hold: bool) -> str:
    id = str(pattern)
    summary = await client.summary(id, by="source")
    if summary.is_empty:
        health = await client.refresh(ids=[id])
        summary = await client.summary(id, by="source")
        if summary.is_empty:
            down = "".join(f" {each.name} is down: {each.reason}" for each in health.sources if each.status == "down")
            raise NoMatch(f"No job matches {id}.{down}")
    if summary.groups and len(summary.groups) > 1:
        raise ambiguous_id(id, [str(group.name) for group in summary.groups])
    if fail_on_hold and summary.counts.keys() & _MAY_BE_STUCK:
        async with contextlib.aclosing(client.jobs(id, status=_MAY_BE_STUCK, tries="decided")) as jobs:
            async for job in jobs:
                if counts_as_held(job):
                    return "failed"
    success = summary_verdict(summary)
    if success is None:
        is_stuck = is_pack_id(pattern.cluster) and (
            await _is_stalled(client, pattern) or (fail_on_hold and await _has_held_allocation(client, pattern))
        )
        return "failed" if is_stuck else "running"
    if (
        pattern.is_whole_pack
        and JobStatus.RUNNING in (summary.allocations or {})
        and (await client.pack(id)).awaits_post_run
    ):
        return "running"
    if success and (await client.summary(id, problem=ProblemKind.SCRIPT_FAILED)).total:
        return "failed"
    return "success" if success else "failed"


async def _is_stalled(client: Client, pattern: IdPattern) -> bool:
    """Returns whether all that is left of a pack waits for missing allocations."""
    pack = str(pattern.whole_cluster())
    return (
        JobStatus.MISSING in ((await client.summary(pack)).allocations or {}) and (await client.pack(pack)).is_stalled
    )


async def _has_held_allocation(client: Client, pattern: IdPattern) -> bool:
    """Returns whether a pack, or one task, waits for an allocation that is held until somebody acts."""
    id = str(pattern)
    if JobStatus.HELD not in ((await client.summary(str(pattern.whole_cluster()))).allocations or {}):
        return False
    # A policy reruns tasks in a pack of their own.
    if pattern.is_whole_pack:
        awaited = {each.pack for each in (await client.board(id)).packs}
    else:
        awaited = {task.allocation or "" async for task in client.jobs(id, tries="latest")}
    async with contextlib.aclosing(client.jobs(status=JobStatus.HELD)) as jobs:
        async for job in jobs:
            if is_allocation(job) and awaited & {job.pack, job.job} and needs_a_person(job):
                return True
    return False
