"""`jobtrail show`."""

import asyncio
import sys

import click
from msgspec.structs import asdict

from monitor.cli import complete, render
from monitor.cli.options import is_plugin_id, json_option, with_client
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.control import Analysis
from monitor.model.dags import DagResult
from monitor.model.packs import is_task
from monitor.model.responses import JobDetails
from monitor.model.selector import IdPattern
from monitor.model.status import JobStatus
from monitor.rules.advice.pack_waits import WAITING
from monitor.rules.verdicts.nodes import is_dag_job

# The rest must not wait long for a host that is down.
_STDERR_SECONDS = 5
_STDERR_LINES = 10


@click.command(epilog="Example: jobtrail show 123.4 --why")
@click.argument("id", shell_complete=complete.ids)
@click.option("--why", is_flag=True, help="Also ask the scheduler why the job is not running.")
@json_option
@with_client
async def show(client: Client, id: str, why: bool, as_json: bool) -> None:
    """Show one job in full: its problem, command, events and use, its stderr if it failed, and a DAG's failed nodes.

    For a pack, such as p3, it shows the counts of its tasks and its allocations.
    """
    if IdPattern.parse(id, is_plugin_id).is_whole_pack:
        await _show_pack(client, id, why, as_json)
        return
    job = await client.job(id)
    name = f"{job.source}/{job.job}"
    dag_result = await _dag_result(client, job)
    if as_json:
        extras: dict[str, object] = {"why": await client.why(name)} if why else {}
        if job.status is JobStatus.FAILED:
            lines = await _stderr(client, job)
            extras["stderr_lines"] = lines if isinstance(lines, list) else None
        if dag_result:
            extras["dag_result"] = dag_result
        render.write_json(asdict(job) | extras)
    else:
        render.write_job_details(job, dag_result)
        sys.stdout.flush()
        if job.status is JobStatus.FAILED or (job.status is JobStatus.HELD and job.exit_code):
            _write_stderr(await _stderr(client, job))
        if why and (analysis := await client.why(name)) != Analysis(summary=job.allocation_note or ""):
            render.write_excerpt(analysis.summary, analysis.text.splitlines())
    await warn_if_stale(client)


async def _show_pack(client: Client, id: str, why: bool, as_json: bool) -> None:
    pack, analysis = await client.pack(id), None
    waiting = (each.job for status in WAITING for each in pack.allocations if each.status == status)
    if why and (allocation := next(waiting, None)):
        analysis = await client.why(f"{pack.source}/{allocation}")
        analysis.summary = f"Allocation {allocation}: {analysis.summary}"
    elif why:
        analysis = Analysis(summary="None of its allocations waits in the queue.")
    if as_json:
        render.write_json(asdict(pack) | ({"why": analysis} if why else {}))
    else:
        render.write_pack_details(pack)
        if analysis:
            render.write_excerpt(analysis.summary, analysis.text.splitlines())
    await warn_if_stale(client)


async def _dag_result(client: Client, job: JobDetails) -> DagResult | None:
    """Returns what became of its nodes, if this is a DAG's own job."""
    name = f"{job.source}/{job.job}"
    if not is_dag_job(job):
        groups = (await client.summary(dag=name, by="dag")).groups or []
        if name not in (group.name for group in groups):
            return None
    results = (await client.report(dag=name)).dag_results
    return next((result for result in results if result.dag == job.job), None)


async def _stderr(client: Client, job: JobDetails) -> list[str] | str | None:
    """Returns its last lines, or why they can't be had. None if no such file is known, or the job never ran."""
    # A later run may have overwritten the file.
    if job.stderr_lines is not None:
        return job.stderr_lines[-_STDERR_LINES:]
    if not (job.stderr or is_task(job)) or not (job.starts or job.exit_code or job.signal):
        return None
    try:
        async with asyncio.timeout(_STDERR_SECONDS):
            return await client.last_lines(f"{job.source}/{job.job}", lines=_STDERR_LINES)
    except TimeoutError:
        return f"{job.source} did not answer in {_STDERR_SECONDS} s."
    except (OSError, LookupError, ValueError) as error:
        return str(error)


def _write_stderr(lines: list[str] | str | None) -> None:
    if isinstance(lines, str):
        render.write_excerpt("Its stderr can't be read:", [lines])
    elif lines is not None:
        render.write_excerpt("The end of its stderr:" if lines else "Its stderr is empty.", lines)
