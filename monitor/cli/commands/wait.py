"""`jobtrail wait`."""

import sys
from collections import Counter

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.cli.waiter import Waiter
from monitor.client import Client
from monitor.model.errors import Refusal
from monitor.model.selector import parse_status
from monitor.model.status import FINAL, JobStatus
from monitor.model.times import parse_duration
from monitor.rules.outcome import Goal

_TIMED_OUT = 124
_JOBS_NAMED = 20


@click.command(epilog="Example: jobtrail wait 123 --timeout 2h && ./next-step")
@with_selection
@click.option("--any", "first", is_flag=True, help="Wait only for the first job.")
@click.option("--until", metavar="STATUS", help="Wait for this status, not for the end.")
@click.option("--timeout", metavar="DURATION", help="Give up after this long.")
@click.option("--fail-on-hold", is_flag=True, help="Fail as soon as a job is held.")
@json_option
@with_client
async def wait(
    client: Client, selection: Selection, first: bool, until: str | None, timeout: str | None, fail_on_hold: bool,
    as_json: bool,
) -> None:  # fmt: skip
    """Wait for jobs to end. Exits 0 if all succeeded, 1 if some did not, and 124 on a timeout."""
    goal = Goal(any=first, until=parse_status(until) if until else None, fail_on_hold=fail_on_hold)
    if goal.until in (JobStatus.TRANSFERRING_OUTPUT, JobStatus.UNMATERIALIZED):
        raise Refusal(f"No job ever has the status {goal.until}, so there is no waiting for it.")
    seconds = None if timeout is None else parse_duration(timeout)
    with render.progress_bar() as bar:
        task = bar.add_task("Waiting", total=None)

        def report(counts: Counter[str]) -> None:
            ended = sum(counts[status] for status in FINAL)
            bar.update(task, description=render.tally(counts), total=counts.total(), completed=ended)

        waiter = Waiter(client, selection, goal, report)
        outcome = await waiter.wait(seconds)
    jobs = list(waiter.jobs.values())
    if as_json:
        for job in outcome.jobs if outcome and first else jobs:
            render.write_json(job)
    else:
        if outcome and (first or not outcome.success):
            for job in outcome.jobs[:_JOBS_NAMED]:
                render.write(
                    render.plain(f"{job.job} ") + render.coloured(job.status) + render.plain(f"  {render.detail(job)}")
                )
        render.write(render.tally(waiter.counts()))
    if outcome and not outcome.success and not outcome.jobs:
        render.warn("A job factory was removed before it had made all of its jobs.")
    if outcome is None:
        render.warn(f"Timed out after {timeout}.")
    sys.exit(_TIMED_OUT if outcome is None else 0 if outcome.success else 1)
