"""`jobtrail outcome`."""

import click

from monitor.cli import complete, render
from monitor.cli.options import is_plugin_id, with_client
from monitor.client import Client
from monitor.client.control import retry_while_restarting
from monitor.model.errors import NoMatch, UsageError
from monitor.model.responses import Summary
from monitor.model.selector import IdPattern
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import parse_duration


@click.command(epilog="Example: snakemake --executor cluster-generic --cluster-generic-status-cmd 'jobtrail outcome'")
@click.argument("id", shell_complete=complete.ids)
@click.option("--fail-on-hold", is_flag=True, help="Count a held job as failed.")
@click.option("--retry", metavar="DURATION", default="10s", show_default=True, help="Wait this long for the daemon.")
@with_client
async def outcome(client: Client, id: str, fail_on_hold: bool, retry: str) -> None:
    """Print running, success or failed for a job or cluster, as Snakemake asks. A known id costs no poll."""
    IdPattern.parse(id, is_plugin_id)
    render.write(await retry_while_restarting(lambda: _ask(client, id, fail_on_hold), parse_duration(retry)))


async def _ask(client: Client, id: str, fail_on_hold: bool) -> str:
    summary = await client.summary(id, by="source")
    if not _exists(summary):
        health = await client.refresh()
        summary = await client.summary(id, by="source")
        if not _exists(summary):
            down = "".join(f" {each.name} is down: {each.reason}" for each in health.sources if each.status == "down")
            raise NoMatch(f"No job matches {id}.{down}")
    if summary.groups and len(summary.groups) > 1:
        raise UsageError(f"{id} is an id on several sources. Write {summary.groups[0].name}/{id}.")
    if fail_on_hold and JobStatus.HELD in summary.counts:
        return "failed"
    if summary.open_factories or summary.counts.keys() - FINAL - {JobStatus.MISSING}:
        return "running"
    return "success" if summary.counts.keys() == {JobStatus.COMPLETED} and not summary.abandoned_factories else "failed"


def _exists(summary: Summary) -> bool:
    return bool(summary.total or summary.open_factories or summary.abandoned_factories)
