"""Fetches what a report is made from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from monitor.client.nodes import Nodes
from monitor.client.query import Filters, Id, as_cli_args, frozen, without_status_and_time
from monitor.model.errors import NoMatch
from monitor.model.status import JobStatus
from monitor.rules.advice.report.builder import ReportBuilder

if TYPE_CHECKING:
    from monitor.client import Client


async def gather(client: "Client", ids: Sequence[Id], filters: Filters, with_events: bool = True) -> ReportBuilder:
    campaign, filters = ReportBuilder(), frozen(filters)
    asked = as_cli_args(ids, filters)
    ids, filters = await Nodes(client).included(ids, filters)
    # Before the jobs, so that no event is newer than its job's record.
    if with_events:
        async for event in client.events(*ids, **without_status_and_time(filters)):
            campaign.note(event)
    campaign.jobs = [job async for job in client.jobs(*ids, **filters)]
    campaign.unmade = (await client.summary(*ids, **filters)).counts.get(JobStatus.UNMATERIALIZED, 0)
    if not (campaign.jobs or campaign.unmade):
        raise NoMatch(f"No job matches {asked}. `jobtrail jobs` lists them all." if asked else "There are no jobs.")
    return campaign
