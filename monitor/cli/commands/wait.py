"""`jobtrail wait`."""

import asyncio
import sys

import click

from monitor.cli import render
from monitor.cli.options import Selection, json_option, with_client, with_selection
from monitor.client import Client
from monitor.model.times import parse_duration


@click.command(epilog="Example: jobtrail wait 123 --timeout 2h && ./next-step")
@with_selection
@click.option("--any", "first", is_flag=True, help="Wait only for the first job.")
@click.option("--until", metavar="STATUS", help="Wait for this status, not for the end.")
@click.option("--timeout", metavar="DURATION", help="Give up after this long.")
@click.option("--fail-on-hold", is_flag=True, help="Fail as soon as a job, a DAG's node or an allocation is held.")
@json_option
@with_client
async def wait(
    client: Client,
    selection: Selection,
    first: bool,
    until: str | None,
    timeout: str | None,
    fail_on_hold: bool,
    as_json: bool,
) -> None:
    """Wait for jobs to end. Exits 0 if all succeeded, 1 if some did not, 4 for an unknown id, and 124 on a timeout.

    With --log it needs no daemon, and stands in for condor_wait.
    """
    from monitor.cli.waiting import TIMED_OUT, wait_for, wait_for_logs
    from monitor.rules.verdicts.outcome import WaitGoal

    goal = WaitGoal.parse(first, until, fail_on_hold)
    deadline = None if timeout is None else asyncio.get_running_loop().time() + parse_duration(timeout)
    if logs := selection.selector.logs:
        code = await wait_for_logs(client, selection.ids, selection.filters, logs, goal, deadline, as_json)
    else:
        code = await wait_for(client, selection.ids, selection.filters, goal, deadline, as_json)
    if code == TIMED_OUT:
        render.warn(f"Timed out after {timeout}.")
    sys.exit(code)
