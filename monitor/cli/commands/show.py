"""`jobtrail show`."""

import asyncio
import sys

import click
from msgspec.structs import asdict

from monitor.cli import complete, render
from monitor.cli.options import is_plugin_id, json_option, with_client
from monitor.cli.staleness import warn_if_stale
from monitor.client import Client
from monitor.model.responses import JobDetails
from monitor.model.selector import IdPattern
from monitor.model.status import JobStatus

# The rest must not wait long for a host that is down.
_STDERR_SECONDS = 5


@click.command(epilog="Example: jobtrail show 123.4 --why")
@click.argument("id", shell_complete=complete.ids)
@click.option("--why", is_flag=True, help="Also ask the scheduler why the job is not running.")
@json_option
@with_client
async def show(client: Client, id: str, why: bool, as_json: bool) -> None:
    """Show one job in full: its events, attempts and use, and the end of its stderr if it failed."""
    IdPattern.parse(id, is_plugin_id)
    job = await client.job(id)
    name = f"{job.source}/{job.job}"
    if as_json:
        extras: dict[str, object] = {"why": await client.why(name)} if why else {}
        if job.status is JobStatus.FAILED:
            lines = await _stderr(client, job)
            extras["stderr_lines"] = lines if isinstance(lines, list) else None
        render.write_json(asdict(job) | extras)
    else:
        render.write_job_details(job)
        sys.stdout.flush()
        if job.status is JobStatus.FAILED or (job.status is JobStatus.HELD and job.exit_code):
            _write_stderr(await _stderr(client, job))
        if why:
            analysis = await client.why(name)
            render.write_excerpt(analysis.summary, analysis.text.splitlines())
    await warn_if_stale(client)


async def _stderr(client: Client, job: JobDetails) -> list[str] | str | None:
    """Returns its last lines, or why they can't be had. None if no such file is known, or the job never ran."""
    if not job.stderr or not (job.starts or job.exit_code or job.signal):
        return None
    try:
        async with asyncio.timeout(_STDERR_SECONDS):
            return await client.last_lines(f"{job.source}/{job.job}")
    except TimeoutError:
        return f"{job.source} did not answer in {_STDERR_SECONDS} s."
    except (OSError, LookupError, ValueError) as error:
        return str(error)


def _write_stderr(lines: list[str] | str | None) -> None:
    if isinstance(lines, str):
        render.write_excerpt("Its stderr can't be read:", [lines])
    elif lines is not None:
        render.write_excerpt("The end of its stderr:" if lines else "Its stderr is empty.", lines)
